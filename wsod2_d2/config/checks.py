"""What a config's values must satisfy."""

from collections.abc import Collection
from typing import Any

from wsod2_d2.errors import UserError
from wsod2_d2.objectness.evidence import CUES
from wsod2_d2.proposals.files import MAX_PROPOSALS
from wsod2_d2.proposals.from_tokens import TOKEN_METHODS
from wsod2_d2.proposals.methods import VERSIONS

_CHOICES: dict[str, Any] = {
    "INPUT.RANDOM_FLIP": ("horizontal", "none"),
    "INPUT.MIN_SIZE_TRAIN_SAMPLING": ("choice",),
    "SOLVER.OPTIMIZER": ("sgd", "adamw"),
    "SOLVER.LR_SCHEDULER_NAME": ("WarmupMultiStepLR", "WarmupCosineLR"),
    "SOLVER.AMP.DTYPE": ("auto", "bfloat16", "float16"),
    "TEST.TILES": ("auto", "always", "never"),
    "WSOD.RECIPE": ("end-to-end", "zigzag", "retrain", "fast"),
    "WSOD.CACHE_FROZEN": ("none", "maps"),
    "WSOD.REGIONS.FEATURES": ("pooled", "tokens"),
    "WSOD.ZLDN.DIFFICULTY": ("meas", "top-score"),
    "WSOD.PROPOSALS.METHOD": (*VERSIONS, *TOKEN_METHODS),
    "WSOD.REFINE.TOP_DOWN": ("seed", "own"),
    "WSOD.REFINE.SEEDS": ("top", "confident", "top-percent"),
    "WSOD.CUES": CUES,
    "WSOD.ALPHA.CURVE": ("polynomial", "cosine", "constant"),
}
_POSITIVE = (
    "INPUT.MIN_SIZE_TRAIN",
    "INPUT.MAX_SIZE_TRAIN",
    "INPUT.MIN_SIZE_TEST",
    "INPUT.MAX_SIZE_TEST",
    "SOLVER.BASE_LR",
    "SOLVER.MAX_ITER",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.IMS_PER_PASS",
    "SOLVER.CHECKPOINT_PERIOD",
    "TEST.DETECTIONS_PER_IMAGE",
    "WSOD.PROPOSALS.COUNT",
    "WSOD.REFINE.BRANCHES",
    "WSOD.REFINE.LR_FACTOR",
    "WSOD.WSDDN.TEMPERATURE",
    "WSOD.ALPHA.GAMMA",
    "WSOD.ZLDN.FOLDS",
)
_NOT_NEGATIVE = (
    "WSOD.REGIONS.SCORE_GAIN",
    "WSOD.WSDDN.SPATIAL_WEIGHT",
    "WSOD.FAST.BORDER_WEIGHT",
    "WSOD.FAST.AREA_WEIGHT",
    "WSOD.FAST.CROWDS",
    "WSOD.FAST.DIFFUSIONS",
    "WSOD.FAST.EDGE_FACTOR",
    "WSOD.FAST.SPLIT_DISTANCE",
)
_FRACTIONS = (
    "MODEL.ROI_HEADS.NMS_THRESH_TEST",
    "SOLVER.WARMUP_SHARE",
    "TEST.VOTING.IOU",
    "TEST.NESTED_FACTOR",
    "WSOD.NETWORK.DROPOUT",
    "WSOD.NETWORK.SMOOTHING",
    "WSOD.REGIONS.FEATURE_PRIOR",
    "WSOD.REGIONS.SCORE_PRIOR",
    "WSOD.REFINE.SEED_SCORE",
    "WSOD.REFINE.SEED_NMS",
    "WSOD.REFINE.POSITIVE_IOU",
    "WSOD.ALPHA.VALUE",
    "WSOD.REFINE.TOP_SHARE",
    "WSOD.REFINE.TOP_SHARE_IOU",
    "WSOD.ZLDN.HEAT_THRESHOLD",
    "WSOD.ZLDN.MASK_RATIO",
    "WSOD.ZLDN.NEGATIVE_IOU",
    "WSOD.LABEL_SCORE_SHARE",
    "WSOD.MIN_SCORE",
    "WSOD.FAST.SEED_THRESHOLD",
    "WSOD.FAST.SEED_SHARE",
    "WSOD.FAST.PASTE",
)
# Attention's memory grows with the fourth power of the side.
_LIMITS = {"INPUT.LONG_SIDE": 2048, "WSOD.PROPOSALS.COUNT": MAX_PROPOSALS}
_FAST_HEADS = ("HeatMapHeads", "LightROIHeads")
SCHEDULE_IN_EPOCHS = (
    "This config's schedule is in epochs, and SOLVER.MAX_ITER only sets the scale of STEPS. "
    "Change SOLVER.EPOCHS (and STEP_LIMITS, if set) instead."
)


def check_choice(key: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"{key} is {value!r}. Choose from: {', '.join(choices)}.")


def check_values(values: dict[str, Any]) -> None:
    """`values` are by dotted key."""

    def each(key: str) -> list[Any]:
        return values[key] if isinstance(values[key], list) else [values[key]]

    for key, choices in _CHOICES.items():
        for value in each(key):
            check_choice(key, value, choices)
    method = values["WSOD.PROPOSALS.METHOD"]
    need_frozen_tokens = {
        "The fast recipe": values["WSOD.RECIPE"] == "fast",
        f"WSOD.PROPOSALS.METHOD {method}": method in TOKEN_METHODS,
    }
    for name, in_use in need_frozen_tokens.items():
        if in_use and not (values["INPUT.LONG_SIDE"] and values["WSOD.CACHE_FROZEN"] == "maps"):
            raise UserError(f"{name} needs INPUT.LONG_SIDE, and WSOD.CACHE_FROZEN maps.")
    marks = [*values["SOLVER.STEPS"], values["SOLVER.WARMUP_ITERS"]]
    if not all(type(n) is int and n >= 0 for n in [*marks, values["DATALOADER.NUM_WORKERS"]]):
        raise UserError("SOLVER.STEPS, WARMUP_ITERS and NUM_WORKERS take whole numbers from 0.")
    if values["SOLVER.STEPS"] != sorted(set(values["SOLVER.STEPS"])):
        raise UserError(f"SOLVER.STEPS must rise, and {values['SOLVER.STEPS']} does not.")
    if (
        values["SOLVER.EPOCHS"]
        and max(values["SOLVER.STEPS"], default=0) >= values["SOLVER.MAX_ITER"]
    ):
        raise UserError(SCHEDULE_IN_EPOCHS)
    if values["MODEL.ROI_HEADS.NAME"] in _FAST_HEADS and values["WSOD.RECIPE"] != "fast":
        raise UserError(f"{values['MODEL.ROI_HEADS.NAME']} serve the fast recipe alone.")
    if values["WSOD.BOXES"] and values["WSOD.RECIPE"] != "fast":
        raise UserError("Only the fast recipe learns from drawn boxes (--boxes, WSOD.BOXES).")
    sized_by_long_side = values["INPUT.LONG_SIDE"] and not values["TEST.AUG.MIN_SIZES"]
    for key in _POSITIVE if sized_by_long_side else (*_POSITIVE, "TEST.AUG.MIN_SIZES"):
        if not each(key) or not all(type(v) in (int, float) and v > 0 for v in each(key)):
            raise UserError(f"{key} must be above 0, not {values[key]}.")
    for key in _NOT_NEGATIVE:
        if values[key] < 0:
            raise UserError(f"{key} must be 0 or more, not {values[key]}.")
    for key, limit in _LIMITS.items():
        if not 0 <= values[key] <= limit:
            raise UserError(f"{key} is {values[key]:,}, and the limit is {limit:,}.")
    if values["WSOD.FAST.CROWDS"] and not (
        values["WSOD.FAST.DRAFT_SHARE"] and values["WSOD.FAST.VOTES"]
    ):
        raise UserError("WSOD.FAST.CROWDS needs WSOD.FAST.DRAFT_SHARE and WSOD.FAST.VOTES.")
    sides, longest = values["WSOD.FAST.SIDES"], _LIMITS["INPUT.LONG_SIDE"]
    if not all(type(side) is int and 0 < side <= longest for side in sides):
        raise UserError(f"WSOD.FAST.SIDES takes whole numbers from 1 to {longest:,}.")
    for key in ("WSOD.FAST.DROPOUT", "WSOD.FAST.DRAFT_SHARE"):
        if not 0 <= values[key] < 1:
            raise UserError(f"{key} must be 0 or more, and under 1.")
    for key in _FRACTIONS:
        if not 0 <= values[key] <= 1:
            raise UserError(f"{key} must be from 0 to 1, not {values[key]}.")
