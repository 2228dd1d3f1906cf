"""Training the heat head, and cutting its maps into pseudo-boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec

from wsod2_d2.config.loading import changed, stage_config
from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.records import Record
from wsod2_d2.fast.detector_head import LightROIHeads
from wsod2_d2.fast.pretrained import classes_of, load_with_classes, starting_weights
from wsod2_d2.fast.pseudo_boxes import HeatMapCutter, PhotoHeat, locate
from wsod2_d2.fast.whole_objects import trusted_classes
from wsod2_d2.loading.loaders import samples_in_order
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.modeling.meta_arch import WeakRCNN
from wsod2_d2.ops.boxes import rescale
from wsod2_d2.ops.sampling import at_most
from wsod2_d2.progress import progress
from wsod2_d2.structures import Sample

_PRIOR_PHOTOS = 4000  # past this many, tags say more and the area prior fades
_SURVEYED_PHOTOS = 2500  # are enough to set the thresholds and the splitting


def heat_config(cfg: CfgNode, photos: int) -> CfgNode:
    cfg = stage_config(cfg, "HEAT")
    area_weight = cfg.WSOD.FAST.AREA_WEIGHT * min(_PRIOR_PHOTOS / photos, 1)
    return changed(cfg, {"WSOD.FAST.AREA_WEIGHT": area_weight, "TEST.AUG.ENABLED": False})


class MiningRules(NamedTuple):
    trusted: np.ndarray  # [C]: the classes that take the pretrained head's boxes
    cutter: HeatMapCutter  # for the others


class HeatMiner:
    """`locate` each photo; add that to its record as `located`; `fit` to those; `cut` each."""

    def __init__(self, cfg: CfgNode, model: WeakRCNN) -> None:
        """From the heat stage's config and model."""
        self.cfg, self.model = cfg, model.for_inference()
        self.mapper = build_mapper(cfg, [model], is_train=False)
        self.workers = cfg.DATALOADER.NUM_WORKERS
        self._shapes = model.backbone.output_shape()
        finder = _object_finder(cfg, self._shapes)
        self._finder = finder and finder.to(model.device).eval()

    def locate(self, record: Record, sample: Sample) -> Arrays:
        return locate(self.model, self._finder, record["tags"], sample)

    def fit(self, records: Sequence[Record]) -> MiningRules:
        classes = self.cfg.MODEL.ROI_HEADS.NUM_CLASSES
        trusted = trusted_classes(((r["tags"], r["located"]) for r in records), classes)
        surveyed = [] if trusted.all() else at_most(list(records), _SURVEYED_PHOTOS)
        samples = samples_in_order(surveyed, self.mapper, self.workers)
        photos = map(self._photo, surveyed, progress(samples, "survey", len(surveyed), delay=1))
        channels = self._shapes[self.model.roi_heads.in_feature].channels
        cutter = HeatMapCutter.fitted(photos, self.cfg.WSOD.FAST, classes, channels)
        return MiningRules(trusted, cutter)

    def cut(self, rules: MiningRules, record: Record, sample: Sample) -> Arrays:
        """`boxes` in the photo's pixels, their `masks`, and each one's place among the tags."""
        located, is_whole, parts = record["located"], rules.trusted[record["tags"]], []
        if is_whole.any():
            parts.append((located, is_whole))
        if not (is_whole.any() and is_whole.all()):
            parts.append((rules.cutter(self._photo(record, sample)), ~is_whole))
        found = {
            key: np.concatenate([own[key][used[own["tag_places"]]] for own, used in parts])
            for key in ("boxes", "masks", "tag_places")
        }
        grid = located["heats"].shape[1:]
        return found | {"boxes": rescale(found["boxes"], grid, sample["view"].original)}

    def _photo(self, record: Record, sample: Sample) -> PhotoHeat:
        assert self.model.frozen
        return PhotoHeat.of(
            self.model.frozen.of(sample), record["tags"], record["located"]["heats"]
        )


def _object_finder(cfg: CfgNode, shapes: dict[str, ShapeSpec]) -> LightROIHeads | None:
    """The pretrained head, with the classes that it learned."""
    path = starting_weights(cfg)
    if path is None or not (cfg.WSOD.FAST.WHOLE_OBJECTS and cfg.WSOD.FAST.VOTES):
        return None
    own = changed(cfg, {"MODEL.ROI_HEADS.NUM_CLASSES": classes_of(path)})
    finder = LightROIHeads(own, shapes)
    load_with_classes(finder.head, path)
    return finder
