"""One record -> an image, its proposals and its tags. No true box passes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Boxes, Instances

from wsod2_d2.data.cache import Arrays, Entry
from wsod2_d2.data.images import Photo, scaled
from wsod2_d2.data.records import Record, tags_of
from wsod2_d2.loading.derived import Derived
from wsod2_d2.modeling.meta_arch import WeakRCNN
from wsod2_d2.objectness.evidence import Evidence
from wsod2_d2.ops.boxes import Size, View
from wsod2_d2.structures import Sample, Tags, as_proposals

_SMALLEST_SIDE = 32  # leaves a feature map of two cells, however thin the photo


class WeakDatasetMapper:
    """In training, gives one random view of a photo. In testing, gives every view.

    A record's `seed`, where the loader sets one, decides the random view. A record with `mined`
    boxes gives those in place of its tags.
    """

    @configurable
    def __init__(
        self,
        is_train: bool,
        *,
        derived: Derived,
        short_sides: Sequence[int],
        longest_side: int,
        flip: bool,
        size_multiple: int = 1,
        image_format: str = "RGB",
        frozen_digest: str = "",
    ) -> None:
        """With the model's `frozen_digest`, a sample has `frozen`: the frozen layers' output from
        the cache in place of its image, or None for the model to fill."""
        self.is_train, self.derived = is_train, derived
        self.short_sides, self.longest_side, self.flip = short_sides, longest_side, flip
        self.size_multiple = size_multiple
        self.image_format, self.frozen_digest = image_format, frozen_digest

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        size, augmentation = cfg.INPUT, cfg.TEST.AUG
        if is_train:
            views = size.MIN_SIZE_TRAIN, size.MAX_SIZE_TRAIN, size.RANDOM_FLIP == "horizontal"
        elif augmentation.ENABLED:
            views = augmentation.MIN_SIZES, augmentation.MAX_SIZE, augmentation.FLIP
        else:
            views = (size.MIN_SIZE_TEST,), size.MAX_SIZE_TEST, False
        if size.LONG_SIDE and (is_train or not augmentation.ENABLED):
            views = (size.LONG_SIDE,), size.LONG_SIDE, views[2]
        return dict(zip(("short_sides", "longest_side", "flip"), views, strict=True)) | {
            "is_train": is_train,
            "derived": Derived.from_config(cfg),
            "size_multiple": cfg.WSOD.NETWORK.STRIDE if size.LONG_SIDE else 1,
            "image_format": size.FORMAT,
        }

    def __call__(self, record: Record) -> Sample:
        names = {"file_name": record["file_name"], "image_id": record.get("image_id")}
        if not self.is_train:
            return names | self.all_views_of(record)
        photo = Photo(record["file_name"])
        rng = np.random.default_rng(
            record["seed"] if "seed" in record else np.random.randint(2**31)
        )
        views = self.views(photo.size)
        view, proposals = views[rng.integers(len(views))], self.derived.proposals(photo)
        target = self._target(record, photo, view, proposals)
        return names | self._sample(photo, view, proposals) | {"instances": target}

    def views(self, size: Size) -> list[View]:
        views = []
        for short_side in self.short_sides:
            factor = min(short_side / min(size), self.longest_side / max(size))
            cells = scaled(size, factor / self.size_multiple)
            least = math.ceil(_SMALLEST_SIDE / self.size_multiple)
            height, width = (max(side, least) * self.size_multiple for side in cells)
            views += [View(size, (height, width), flip) for flip in (False, True)[: 1 + self.flip]]
        return views

    def all_views(self, photo: Photo) -> Sample:
        """The first view's sample. If there are more, its `views` lists them all."""
        proposals = self.derived.proposals(photo)
        samples = [self._sample(photo, view, proposals) for view in self.views(photo.size)]
        return samples[0] | ({"views": samples} if len(samples) > 1 else {})

    def all_views_of(self, record: Record) -> Sample:
        return self.all_views(Photo(record["file_name"]))

    def is_cached(self, photo: Photo) -> bool:
        entries = [self._frozen_entry(photo, view) for view in self.views(photo.size)]
        return all(entry and entry.path.exists() for entry in entries)

    def _frozen_entry(self, photo: Photo, view: View) -> Entry | None:
        return self.derived.frozen_entry(photo, view, self.frozen_digest + self.image_format)

    def _sample(self, photo: Photo, view: View, proposals: Arrays) -> Sample:
        sample: Sample = {"height": view.original[0], "width": view.original[1], "view": view}
        if proposals:
            sample["proposals"] = as_proposals(proposals, view)
        if self.frozen_digest:
            entry = sample["frozen_entry"] = self._frozen_entry(photo, view)
            sample["frozen"] = entry and entry.read()
            if sample["frozen"]:
                return sample
        pixels = photo.pixels(view.size)[:, :: -1 if view.flipped else 1]
        pixels = np.ascontiguousarray(pixels[..., :: -1 if self.image_format == "BGR" else 1])
        return sample | {"image": torch.from_numpy(pixels).permute(2, 0, 1)}

    def _target(self, record: Record, photo: Photo, view: View, proposals: Arrays) -> Instances:
        if mined := record.get("mined"):
            target = Instances(
                view.size,
                gt_boxes=Boxes(torch.from_numpy(view.apply(mined.boxes))),
                gt_classes=torch.tensor(mined.classes),
                weights=torch.tensor(mined.weights),
                admitted=torch.from_numpy(mined.folds <= record.get("fold", np.inf)),
            )
            if mined.masks is not None:
                target.masks = torch.from_numpy(mined.masks).flip([2] * view.flipped)
            return target
        maps = self.derived.cue_maps(photo)
        evidence = Evidence(maps, view, proposals["boxes"]) if maps else None
        return Tags(view.size, evidence, gt_classes=torch.tensor(tags_of(record), dtype=torch.long))


def build_mapper(
    cfg: CfgNode, models: Sequence[WeakRCNN], is_train: bool, **options: Any
) -> WeakDatasetMapper:
    """A mapper that uses cached frozen features if the config asks, and the models share them."""
    caching = cfg.WSOD.CACHE_FROZEN != "none"
    digests = {model.frozen_digest() for model in models} if caching else set()
    shared = digests.pop() if len(digests) == 1 else ""
    return WeakDatasetMapper(cfg, is_train, frozen_digest=shared, **options)
