"""The second stage: from the heat head's maps to pseudo-boxes, with a mask for each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode

from wsod2_d2.data.cache import Arrays
from wsod2_d2.fast.components import Components, hot_components, hot_instances, snap_to_edges
from wsod2_d2.fast.detector_head import LightROIHeads
from wsod2_d2.fast.heat_head import HeatMapHeads
from wsod2_d2.fast.splitting import ComponentScatter
from wsod2_d2.fast.thresholds import EdgeContrasts
from wsod2_d2.fast.whole_objects import hot_objects
from wsod2_d2.modeling.meta_arch import WeakRCNN
from wsod2_d2.ops.boxes import Size, rescale
from wsod2_d2.structures import FrozenView, Sample


@torch.no_grad()
def locate(
    model: WeakRCNN, finder: LightROIHeads | None, tags: list[int], sample: Sample
) -> Arrays:
    """All that the networks say of a photo's tags: `heats`, and `finder`'s objects under them."""
    assert isinstance(model.roi_heads, HeatMapHeads)
    features = model.encode(sample).features
    with model.encoder.autocast():
        heats = model.roi_heads.heat_maps(features, tags).cpu().numpy()
        predicted = finder.in_patches(features, torch.zeros(0, 4)) if finder and tags else None
    heats = np.reshape(list(map(_with_peak_of_1, heats)), heats.shape)
    return {"heats": heats.astype(np.float16)} | (
        hot_objects(predicted, heats) if predicted else {}
    )


def _with_peak_of_1(heat: np.ndarray) -> np.ndarray:
    return heat / heat.max() if heat.max() > 0 else np.ones_like(heat)


class PhotoHeat(NamedTuple):
    """One photo's tokens, and a heat map for each of its tags."""

    tokens: np.ndarray  # [H, W, D]
    tags: list[int]
    heats: list[np.ndarray]  # snapped to the photo's edges, with peaks of 1
    heat_size: Size

    @classmethod
    def of(cls, frozen: FrozenView, tags: list[int], heats: np.ndarray) -> "PhotoHeat":
        assert frozen.guide is not None
        snapped = snap_to_edges(heats.astype(np.float32), frozen.guide)
        tokens = torch.from_numpy(frozen.features).float().numpy()  # numpy's own cast is slower
        return cls(tokens, tags, list(map(_with_peak_of_1, snapped)), frozen.guide.shape[:2])


@dataclass(frozen=True)
class HeatMapCutter:
    """Cuts each heat map at its class's threshold, and splits touching objects."""

    thresholds: np.ndarray  # [C]
    directions: np.ndarray  # [D, K]: from tokens to instance embeddings
    split_distance: float  # 0 splits nothing
    min_share: float  # of the largest component's area

    @classmethod
    def fitted(
        cls, photos: Iterable[PhotoHeat], options: CfgNode, classes: int, channels: int
    ) -> "HeatMapCutter":
        """`options` are the keys under WSOD.FAST."""
        scatter, contrasts = ComponentScatter(channels), EdgeContrasts(classes)
        for photo in photos:
            contrasts.add(photo.tokens, photo.heats, photo.tags)
            for tag, heat in zip(photo.tags, photo.heats, strict=True):
                hot, grid = heat >= options.SEED_THRESHOLD, photo.tokens.shape[:2]
                scatter.add(photo.tokens, hot_components(hot, grid, options.SEED_SHARE).masks, tag)
        thresholds = np.full(classes, options.SEED_THRESHOLD)
        if options.EDGE_FACTOR:
            thresholds = np.minimum(thresholds, options.EDGE_FACTOR * contrasts.sharpest())
        return cls(thresholds, scatter.directions(), options.SPLIT_DISTANCE, options.SEED_SHARE)

    def __call__(self, photo: PhotoHeat) -> Arrays:
        """`boxes` in patches, their `masks`, and each one's place among the tags."""
        embeddings, grid = photo.tokens @ self.directions, photo.tokens.shape[:2]
        by_tag = [
            self._objects(heat >= self.thresholds[tag], embeddings)
            for tag, heat in zip(photo.tags, photo.heats, strict=True)
        ]
        boxes = np.reshape([box for found in by_tag for box in found.boxes], (-1, 4))
        masks = np.array([mask for found in by_tag for mask in found.masks], bool)
        counts = np.array([len(found.boxes) for found in by_tag], int)
        return {
            "boxes": rescale(boxes, photo.heat_size, grid),
            "masks": masks.reshape(-1, *grid),
            "tag_places": np.repeat(np.arange(len(by_tag)), counts),
        }

    def _objects(self, hot: np.ndarray, embeddings: np.ndarray) -> Components:
        if self.split_distance and self.directions.any():
            return hot_instances(hot, embeddings, self.split_distance, self.min_share)
        return hot_components(hot, embeddings.shape[:2], self.min_share)
