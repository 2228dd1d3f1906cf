"""Pictures of more than 8 bits a channel, brought to 8."""

import numpy as np

# Part of a deep photo's key in the cache. Raise it whenever `to_eight_bits` gives other pixels.
LEVELS_VERSION = 2
# Fractions, then 8, 10, 12, 14 and 16 bits. Files seldom say how many of their bits are used.
_USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_OUTLIERS = 0.1  # percent at each end: hot pixels, and marks for missing data
_LEAST_SPAN = 0.2  # of black to white. A narrower picture, as from a thermal camera, is stretched
_SAMPLED_SIDE = 512
_NO_DATA = 1e30  # rasters mark a gap with the largest float


def to_eight_bits(levels: np.ndarray) -> np.ndarray:
    """[H, W] or [H, W, 3] of any number type -> uint8."""
    black, white = _black_and_white(levels)
    with np.errstate(over="ignore", invalid="ignore"):
        shares = (levels.astype(np.float32) - black) / (white - black)
    return np.rint(np.nan_to_num(shares).clip(0, 1) * 255).astype(np.uint8)


def _black_and_white(levels: np.ndarray) -> tuple[float, float]:
    step = max(max(levels.shape) // _SAMPLED_SIDE, 1)
    sample = levels[::step, ::step].astype(np.float64)
    sample = sample[np.abs(sample) < _NO_DATA]
    if not sample.size:
        return 0, 1
    low, high = np.percentile(sample, [_OUTLIERS, 100 - _OUTLIERS]).tolist()
    if low == high:  # a few specks on a plain ground
        low, high = float(sample.min()), float(sample.max())
    white = next((white for white in _USUAL_WHITES if high <= white), high)
    if low == high or (low >= 0 and high - low >= _LEAST_SPAN * white):
        return 0, white
    return low, high
