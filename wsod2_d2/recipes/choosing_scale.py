"""Choosing how closely a fast run looks at its photos, from the sizes of their objects."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from wsod2_d2.config.loading import changed
from wsod2_d2.data.drawn_boxes import boxed_tags
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import Record
from wsod2_d2.engine.stages import from_first_rank
from wsod2_d2.loading.loaders import samples_in_order
from wsod2_d2.mining.pseudo_boxes import mined_classes
from wsod2_d2.ops.boxes import areas
from wsod2_d2.ops.sampling import evenly_spaced
from wsod2_d2.recipes.heat_mining import HeatMiner, heat_config
from wsod2_d2.recipes.training import trained_model

_SAMPLED_PHOTOS, _TRIAL_STEPS = 200, 200
_SPARE_PIXELS = 1.5  # a closer look needs photos this many times the usual side
_SMALL = 3.5  # patches across, of a class's median object
_FEWEST_PHOTOS = 5  # of a class, to know that by
_SMALL_CLASSES = 0.1  # the share of the classes that makes it worth the time
logger = logging.getLogger(__name__)

Boxed = tuple[Record, np.ndarray, np.ndarray]  # a photo, its boxes, and their classes


def chooses_side(cfg: CfgNode) -> bool:
    sides = cfg.WSOD.FAST.SIDES
    return cfg.WSOD.RECIPE == "fast" and bool(sides) and min(sides) == cfg.INPUT.LONG_SIDE


def chosen_side(cfg: CfgNode, records: Sequence[Record]) -> int:
    """For INPUT.LONG_SIDE. Called on every rank."""
    usual, stride = cfg.INPUT.LONG_SIDE, cfg.WSOD.NETWORK.STRIDE
    sampled = evenly_spaced(list(records), _SAMPLED_PHOTOS)
    pixels = int(np.median([max(Photo(record["file_name"]).size) for record in sampled]))
    if pixels < _SPARE_PIXELS * usual:
        return usual
    drawn = [(r, r["drawn"].boxes, r["drawn"].classes) for r in records if boxed_tags(r)]
    if drawn:
        sizes = _median_sizes(drawn, fewest_photos=1)
    else:
        logger.info("Measuring the objects in %d photos.", len(sampled))
        miner = _trial_miner(cfg, sampled)
        sizes = from_first_rank(lambda: _median_sizes(_mined(miner, sampled), _FEWEST_PHOTOS))
    if not sizes or np.quantile(sizes, _SMALL_CLASSES, method="lower") * usual / stride >= _SMALL:
        return usual
    side = min(max(cfg.WSOD.FAST.SIDES), pixels // stride * stride)
    logger.info("Some classes are small, so photos are seen at %d pixels, not %d.", side, usual)
    return side


def _median_sizes(photos: Sequence[Boxed], fewest_photos: int) -> list[float]:
    """Of each class's objects, in shares of the photo's long side. Each photo counts once."""
    by_class = defaultdict(list)
    for record, boxes, classes in photos:
        sizes = np.sqrt(areas(boxes)) / max(Photo(record["file_name"]).size)
        for label in set(classes.tolist()):
            by_class[label].append(np.median(sizes[classes == label]))
    return [float(np.median(own)) for own in by_class.values() if len(own) >= fewest_photos]


def _trial_miner(cfg: CfgNode, records: Sequence[Record]) -> HeatMiner:
    cfg = heat_config(cfg, len(records))
    steps = min(_TRIAL_STEPS, *cfg.SOLVER.STEP_LIMITS, cfg.SOLVER.MAX_ITER)
    cfg = changed(cfg, {"SOLVER.STEP_LIMITS": (steps, steps)})
    with tempfile.TemporaryDirectory() as folder:
        return HeatMiner(cfg, trained_model(cfg, records, Path(folder, "trial")))


def _mined(miner: HeatMiner, records: Sequence[Record]) -> list[Boxed]:
    def with_samples(own: Sequence[Record]) -> Iterator:
        return zip(own, samples_in_order(own, miner.mapper, miner.workers), strict=True)

    located = [r | {"located": miner.locate(r, sample)} for r, sample in with_samples(records)]
    rules = miner.fit(located)
    found = ((r, miner.cut(rules, r, sample)) for r, sample in with_samples(located))
    return [(record, own["boxes"], mined_classes(record, own)) for record, own in found]
