"""One record -> an image, its proposals and its tags. No box passes unless it is `mined`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Boxes, Instances

from wsod2_d2.data.cache import Arrays, Entry
from wsod2_d2.data.images import Photo, scaled
from wsod2_d2.data.records import Record, tags_of
from wsod2_d2.loading.precomputed import Precomputed
from wsod2_d2.modeling.meta_arch import WeakRCNN, shared_frozen
from wsod2_d2.objectness.evidence import Evidence
from wsod2_d2.ops.boxes import Size, View
from wsod2_d2.structures import FrozenView, Sample, Tags, as_proposals

SMALLEST_SIDE = 32  # leaves a feature map of two cells, however thin the photo
# Test-time augmentation sees a photo at these multiples of INPUT.LONG_SIDE, unless given MIN_SIZES.
_AUGMENTED_SIDES = (1, 4 / 3)


class Scale(NamedTuple):
    """A photo is made as large as fits within both."""

    short_side: int
    long_side: int


def _training_views(cfg: CfgNode) -> tuple[list[Scale], bool]:
    """The scales, and whether each is also mirrored."""
    size, flip = cfg.INPUT, cfg.INPUT.RANDOM_FLIP == "horizontal"
    if size.LONG_SIDE:
        return [Scale(size.LONG_SIDE, size.LONG_SIDE)], flip
    return [Scale(side, size.MAX_SIZE_TRAIN) for side in size.MIN_SIZE_TRAIN], flip


def _test_views(cfg: CfgNode) -> tuple[list[Scale], bool]:
    size, augmentation = cfg.INPUT, cfg.TEST.AUG
    if not augmentation.ENABLED:
        if size.LONG_SIDE:
            return [Scale(size.LONG_SIDE, size.LONG_SIDE)], False
        return [Scale(size.MIN_SIZE_TEST, size.MAX_SIZE_TEST)], False
    if augmentation.MIN_SIZES:
        scales = [Scale(side, augmentation.MAX_SIZE) for side in augmentation.MIN_SIZES]
    else:
        sides = [min(round(size.LONG_SIDE * x), augmentation.MAX_SIZE) for x in _AUGMENTED_SIDES]
        scales = [Scale(side, side) for side in sides]
    return scales, augmentation.FLIP


class WeakDatasetMapper:
    """In training, gives one random view of a photo. In testing, gives every view.

    A record's `seed`, where the loader sets one, decides the random view. A record with `mined`
    pseudo-boxes gives those in place of its tags.
    """

    @configurable
    def __init__(
        self,
        is_train: bool,
        *,
        precomputed: Precomputed,
        scales: Sequence[Scale],
        flip: bool,
        size_multiple: int = 1,
        image_format: str = "RGB",
        frozen_digest: str = "",
    ) -> None:
        """With the digest of the model's `FrozenFeatures`, a sample holds their output in place
        of its image if the cache has it."""
        self.is_train, self.precomputed = is_train, precomputed
        self.scales, self.flip, self.size_multiple = scales, flip, size_multiple
        self.image_format, self.frozen_digest = image_format, frozen_digest

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        scales, flip = _training_views(cfg) if is_train else _test_views(cfg)
        return {
            "is_train": is_train,
            "precomputed": Precomputed.from_config(cfg),
            "scales": scales,
            "flip": flip,
            "size_multiple": cfg.WSOD.NETWORK.STRIDE if cfg.INPUT.LONG_SIDE else 1,
            "image_format": cfg.INPUT.FORMAT,
        }

    def __call__(self, record: Record) -> Sample:
        names: Sample = {"file_name": record["file_name"], "image_id": record.get("image_id")}
        if not self.is_train:
            return names | self.all_views_of(record)
        photo = Photo(record["file_name"])
        rng = np.random.default_rng(
            record["seed"] if "seed" in record else np.random.randint(2**31)
        )
        views = self.views(photo.size)
        view, proposals = views[rng.integers(len(views))], self.precomputed.proposals(photo)
        sample = names | self._sample(photo, view, proposals)
        return sample | {"instances": self._target(record, photo, view)}

    def views(self, size: Size) -> list[View]:
        views = []
        for short_side, long_side in self.scales:
            factor = min(short_side / min(size), long_side / max(size))
            cells = scaled(size, factor / self.size_multiple)
            least = math.ceil(SMALLEST_SIDE / self.size_multiple)
            height, width = (max(side, least) * self.size_multiple for side in cells)
            views.append(View(size, (height, width)))
            if self.flip:
                views.append(View(size, (height, width), flipped=True))
        return views

    def all_views(self, photo: Photo) -> Sample:
        """The first view's sample. If there are more, its `views` lists them all."""
        proposals = self.precomputed.proposals(photo)
        samples = [self._sample(photo, view, proposals) for view in self.views(photo.size)]
        return samples[0] | {"views": samples} if len(samples) > 1 else samples[0]

    def all_views_of(self, record: Record) -> Sample:
        return self.all_views(Photo(record["file_name"]))

    def is_cached(self, photo: Photo) -> bool:
        entries = [self._frozen_entry(photo, view) for view in self.views(photo.size)]
        return all(entry and entry.path.exists() for entry in entries)

    def _frozen_entry(self, photo: Photo, view: View) -> Entry | None:
        return self.precomputed.frozen_entry(photo, view, self.frozen_digest + self.image_format)

    def _sample(self, photo: Photo, view: View, proposals: Arrays) -> Sample:
        sample: Sample = {"height": view.original[0], "width": view.original[1], "view": view}
        if proposals:
            sample["proposals"] = as_proposals(proposals["boxes"], proposals["scores"], view)
        if self.frozen_digest and (entry := self._frozen_entry(photo, view)):
            sample["cache_entry"] = entry
            if cached := entry.read():
                return sample | {"frozen": FrozenView(**cached)}
        pixels = photo.pixels(view.size)
        if view.flipped:
            pixels = pixels[:, ::-1]
        if self.image_format == "BGR":
            pixels = pixels[..., ::-1]
        pixels = np.ascontiguousarray(pixels)
        return sample | {"image": torch.from_numpy(pixels).permute(2, 0, 1)}

    def _target(self, record: Record, photo: Photo, view: View) -> Instances:
        if mined := record.get("mined"):
            target = Instances(
                view.size,
                gt_boxes=Boxes(torch.from_numpy(view.apply(mined.boxes))),
                gt_classes=torch.tensor(mined.classes),
                weights=torch.tensor(mined.weights),
                admitted=torch.from_numpy(mined.folds <= record.get("fold", np.inf)),
            )
            if mined.masks is not None:
                masks = torch.from_numpy(mined.masks)
                target.masks = masks.flip(2) if view.flipped else masks
            return target
        maps = self.precomputed.cue_maps(photo)
        evidence = Evidence(maps, view) if maps else None
        return Tags(view.size, evidence, gt_classes=torch.tensor(tags_of(record), dtype=torch.long))


def build_mapper(cfg: CfgNode, models: Sequence[WeakRCNN], is_train: bool) -> WeakDatasetMapper:
    """A mapper that reads the models' frozen features from the cache, if they share such."""
    frozen = shared_frozen(models)
    return WeakDatasetMapper(cfg, is_train, frozen_digest=frozen.digest if frozen else "")
