"""One record -> an image, its proposals and its tags. No true box passes."""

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
from wsod2_d2.objectness.evidence import Evidence
from wsod2_d2.ops.boxes import Size, View
from wsod2_d2.structures import Sample, Tags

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
        image_format: str = "RGB",
        frozen_digest: str = "",
    ) -> None:
        """A short side of 0 keeps the photo's own. With the model's `frozen_digest`, a sample
        carries the frozen layers' output from the cache in place of its image."""
        self.is_train, self.derived = is_train, derived
        self.short_sides, self.longest_side, self.flip = short_sides, longest_side, flip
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
        return dict(zip(("short_sides", "longest_side", "flip"), views, strict=True)) | {
            "is_train": is_train,
            "derived": Derived.from_config(cfg),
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
            factor = min((short_side or min(size)) / min(size), self.longest_side / max(size))
            height, width = (max(side, _SMALLEST_SIDE) for side in scaled(size, factor))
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
        if not self.frozen_digest:
            return None
        return self.derived.frozen_entry(photo, view, self.frozen_digest + self.image_format)

    def _sample(self, photo: Photo, view: View, proposals: Arrays) -> Sample:
        sample = {
            "height": view.original[0],
            "width": view.original[1],
            "view": view,
            "proposals": Instances(
                view.size,
                proposal_boxes=Boxes(torch.from_numpy(view.apply(proposals["boxes"]))),
                objectness_logits=torch.from_numpy(proposals["scores"]),
            ),
        }
        if entry := self._frozen_entry(photo, view):
            sample["frozen_entry"] = entry
            if frozen := entry.read():
                return sample | {"frozen": frozen}
        pixels = photo.pixels(view.size)[:, :: -1 if view.flipped else 1]
        pixels = np.ascontiguousarray(pixels[..., :: -1 if self.image_format == "BGR" else 1])
        return sample | {"image": torch.from_numpy(pixels).permute(2, 0, 1)}

    def _target(self, record: Record, photo: Photo, view: View, proposals: Arrays) -> Instances:
        if mined := record.get("mined"):
            return Instances(
                view.size,
                gt_boxes=Boxes(torch.from_numpy(view.apply(mined.boxes))),
                gt_classes=torch.tensor(mined.classes),
                weights=torch.tensor(mined.weights),
                admitted=torch.from_numpy(mined.folds <= record.get("fold", np.inf)),
            )
        maps = self.derived.cue_maps(photo)
        evidence = Evidence(maps, view, proposals["boxes"]) if maps else None
        return Tags(view.size, evidence, gt_classes=torch.tensor(tags_of(record), dtype=torch.long))
