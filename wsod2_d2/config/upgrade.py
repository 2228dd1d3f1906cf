"""What an older release stored, in today's terms. No other code knows the older forms."""

from typing import Any

from detectron2.config import get_cfg

RUN_FORMAT = 4  # docs/reference.md says what a run holds

# An older config may lack these keys, and then ran as if it had these values.
_BEFORE_THEIR_KEYS = {
    "WSOD.FAST.DRAFT_SHARE": 0.0,
    "WSOD.FAST.DROPOUT": 0.0,
    "WSOD.FAST.EDGE_FACTOR": 0.0,
    "WSOD.FAST.HEAD_WEIGHTS": "random",
    "WSOD.FAST.SIDES": [],
    "WSOD.FAST.SIMILARITY": False,
    "WSOD.FAST.SKIP_MISTAGGED": False,
    "WSOD.FAST.SPLIT_DISTANCE": 0.0,
    "WSOD.FAST.VOTES": False,
    "WSOD.FAST.WHOLE_OBJECTS": False,
    "WSOD.REFINE.LR_FACTOR": 1.0,
}
_FORMAT_1_AUGMENTED_SIZES = [336, 448]  # the fast recipe's, whatever its INPUT.LONG_SIDE


def upgraded_config(values: dict[str, Any], run_format: int) -> dict[str, Any]:
    """`values` are those of a run's config.yaml, by dotted key."""
    if run_format >= RUN_FORMAT:
        return values
    # ONNX Runtime was off by default then, and turning it on also chose float32.
    if values.get("WSOD.NETWORK.ONNX_RUNTIME") and values.get("MODEL.DEVICE") == "cpu":
        values = values | {"SOLVER.AMP.ENABLED": False}
    values = _BEFORE_THEIR_KEYS | values | {"WSOD.NETWORK.ONNX_RUNTIME": True}
    return _from_format_1(values) if run_format == 1 else values


def _from_format_1(values: dict[str, Any]) -> dict[str, Any]:
    for key, value in values.items():
        if key.endswith("WSOD.CACHE_FROZEN") and value == "regions":
            values[key] = "maps"
    if values.get("SOLVER.EPOCHS"):  # WARMUP_ITERS was then measured against MAX_ITER
        solver = get_cfg().SOLVER
        warmup = values.get("SOLVER.WARMUP_ITERS", solver.WARMUP_ITERS)
        share = warmup / values.get("SOLVER.MAX_ITER", solver.MAX_ITER)
        values |= {"SOLVER.WARMUP_SHARE": share, "SOLVER.WARMUP_ITERS": 0}
    unused_sizes = not values.get("TEST.AUG.ENABLED") and values.get("INPUT.LONG_SIDE")
    if unused_sizes and values.get("TEST.AUG.MIN_SIZES") == _FORMAT_1_AUGMENTED_SIZES:
        values |= {"TEST.AUG.MIN_SIZES": [], "TEST.AUG.MAX_SIZE": 2048}
    return values


def upgraded_weights(state: dict[str, Any]) -> dict[str, Any]:
    return {key.replace(".head.voter.", ".head.dense."): value for key, value in state.items()}
