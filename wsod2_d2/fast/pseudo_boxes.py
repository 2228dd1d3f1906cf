"""The second stage: from the heat head's maps to pseudo-boxes, with a mask for each."""

from collections.abc import Iterable, Sequence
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
from wsod2_d2.fast.whole_objects import TRUSTED_FROM, ObjectVotes, without_groups
from wsod2_d2.modeling.meta_arch import WeakRCNN
from wsod2_d2.ops.boxes import Size, rescale
from wsod2_d2.structures import FrozenView, Sample

# Of the split distance, for a class with whole boxes: the head's boxes then undo most wrong cuts.
_FINER_SPLIT = 0.8


@torch.no_grad()
def locate(
    model: WeakRCNN, finder: LightROIHeads | None, tags: list[int], sample: Sample
) -> Arrays:
    """All that the networks say of a photo's tags: `heats`, and what `finder` makes of each."""
    assert isinstance(model.roi_heads, HeatMapHeads)
    features = model.encode(sample).features
    with model.encoder.autocast():
        heats = model.roi_heads.heat_maps(features, tags).cpu().numpy()
        votes = ObjectVotes.of(finder, features) if finder and tags else None
    heats = np.array(list(map(_with_peak_of_1, heats))).reshape(heats.shape)
    found = {"heats": heats.astype(np.float16)}
    if votes is None:
        return found
    flat = heats.reshape(len(tags), -1)
    boxes, masks, scores = zip(*map(votes.objects, flat), strict=True)
    grown = [_with_peak_of_1(votes.grown(heat)) for heat in flat]
    return found | {
        "evidence": np.array(list(map(votes.evidence, flat))),
        "grown": np.array(grown, np.float16).reshape(heats.shape),
        "boxes": np.vstack(boxes),
        "scores": np.concatenate(scores),
        "masks": np.vstack(masks).reshape(-1, *heats.shape[1:]),
        "tag_places": np.repeat(np.arange(len(tags)), list(map(len, boxes))),
    }


def _with_peak_of_1(heat: np.ndarray) -> np.ndarray:
    return heat / heat.max() if heat.max() > 0 else np.ones_like(heat)


def trusted_classes(located: Iterable[tuple[list[int], Arrays]], classes: int) -> np.ndarray:
    """[C]: which classes take the pretrained head's boxes, from each photo's tags and `locate`."""
    margins = np.zeros((classes, len(TRUSTED_FROM)))
    for tags, found in located:
        if "evidence" in found:
            margins[tags] += found["evidence"] - TRUSTED_FROM
    return (margins > 0).all(axis=1)


class PhotoHeat(NamedTuple):
    """One photo's tokens, and a heat map for each of its tags."""

    tokens: np.ndarray  # [H, W, D]
    tags: list[int]
    heats: list[np.ndarray]  # snapped to the photo's edges, with peaks of 1
    heat_size: Size
    located: Arrays

    @classmethod
    def of(
        cls, frozen: FrozenView, tags: list[int], located: Arrays, trusted: np.ndarray
    ) -> "PhotoHeat":
        assert frozen.guide is not None
        heats = [located["grown" if trusted[tag] else "heats"][i] for i, tag in enumerate(tags)]
        snapped = snap_to_edges(np.array(heats, np.float32), frozen.guide)
        tokens = torch.from_numpy(frozen.features).float().numpy()  # numpy's own cast is slower
        return cls(
            tokens, tags, list(map(_with_peak_of_1, snapped)), frozen.guide.shape[:2], located
        )


@dataclass(frozen=True)
class HeatMapCutter:
    """Cuts each heat map at its class's threshold, and splits touching objects."""

    thresholds: np.ndarray  # [C]
    trusted: np.ndarray  # [C]
    directions: np.ndarray  # [D, K]: from tokens to instance embeddings
    split_distance: float  # 0 splits nothing
    min_share: float  # of the largest component's area

    @classmethod
    def fitted(
        cls, photos: Iterable[PhotoHeat], options: CfgNode, trusted: np.ndarray, channels: int
    ) -> "HeatMapCutter":
        """`options` are the keys under WSOD.FAST."""
        scatter, contrasts = ComponentScatter(channels), EdgeContrasts(len(trusted))
        for photo in photos:
            contrasts.add(photo.tokens, photo.heats, photo.tags)
            for tag, heat in zip(photo.tags, photo.heats, strict=True):
                hot, grid = heat >= options.SEED_THRESHOLD, photo.tokens.shape[:2]
                scatter.add(photo.tokens, hot_components(hot, grid, options.SEED_SHARE).masks, tag)
        thresholds = np.full(len(trusted), options.SEED_THRESHOLD)
        if options.EDGE_FACTOR:
            thresholds = np.minimum(thresholds, options.EDGE_FACTOR * contrasts.sharpest())
        directions = scatter.directions()
        return cls(thresholds, trusted, directions, options.SPLIT_DISTANCE, options.SEED_SHARE)

    def __call__(self, photo: PhotoHeat, size: Size) -> Arrays:
        """`boxes` in a photo of this `size`, their `masks`, and each one's place among the tags."""
        embeddings, grid = photo.tokens @ self.directions, photo.tokens.shape[:2]
        by_tag = [self._objects(photo, place, embeddings) for place in range(len(photo.tags))]
        boxes = _stacked([boxes for boxes, _ in by_tag], (4,))
        counts = np.array([len(boxes) for boxes, _ in by_tag], int)
        return {
            "boxes": rescale(boxes, grid, size),
            "masks": _stacked([masks for _, masks in by_tag], grid).astype(bool),
            "tag_places": np.repeat(np.arange(len(by_tag)), counts),
        }

    def _objects(
        self, photo: PhotoHeat, place: int, embeddings: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One tag's boxes in patches, and their masks."""
        tag, located = photo.tags[place], photo.located
        distance = self.split_distance * (_FINER_SPLIT if self.trusted[tag] else 1)
        cut = self._components(photo.heats[place] >= self.thresholds[tag], embeddings, distance)
        boxes = rescale(cut.boxes, photo.heat_size, embeddings.shape[:2])
        if not self.trusted[tag]:
            return boxes, cut.masks
        own = located["tag_places"] == place
        wholes, masks, scores = (located[key][own] for key in ("boxes", "masks", "scores"))
        kept = without_groups(wholes, scores, boxes)
        return np.vstack([wholes, boxes])[kept], np.vstack([masks, cut.masks])[kept]

    def _components(self, hot: np.ndarray, embeddings: np.ndarray, distance: float) -> Components:
        if distance and self.directions.any():
            return hot_instances(hot, embeddings, distance, self.min_share)
        return hot_components(hot, embeddings.shape[:2], self.min_share)


def _stacked(arrays: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Also of no arrays, which a photo without tags has."""
    return np.reshape([row for array in arrays for row in array], (-1, *shape))
