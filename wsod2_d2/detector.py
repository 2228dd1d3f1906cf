"""The one way from a photo to boxes, for `Detector`'s users and for every command and stage."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances

from wsod2_d2.config.loading import changed
from wsod2_d2.data.finding import photos_under
from wsod2_d2.data.images import ImageSource, Photo
from wsod2_d2.errors import UserError
from wsod2_d2.loading.loaders import decoded_batches
from wsod2_d2.loading.mapper import WeakDatasetMapper, build_mapper
from wsod2_d2.loading.precomputed import Precomputed
from wsod2_d2.modeling.hardware import available_device, uses_int8
from wsod2_d2.modeling.meta_arch import WeakRCNN, mean_scored, score_views, selected, with_features
from wsod2_d2.modeling.tiling import Look, Tiler, merged
from wsod2_d2.models import load_model
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Detections, Sample, Scored


def run_on_this_machine(path: str | Path, changes: dict[str, Any]) -> Run:
    """A finished run, without the settings of the machine that trained it."""
    run = Run.open(path)
    run.check_finished()
    here = {"MODEL.DEVICE": "cuda", "WSOD.CACHE_DIR": ""}
    return replace(run, cfg=changed(run.cfg, here | changes))


class Detector:
    """`Detector.load(run)(image)` gives `Instances`, in pixels of the upright image.

    Inside, `mapper` turns a photo into a sample, which a loader's workers can do ahead, and
    `detect` turns the sample into boxes.
    """

    def __init__(
        self,
        cfg: CfgNode,
        models: Sequence[WeakRCNN],
        classes: list[str],
        *,
        cached: bool = False,
        as_trained: bool = False,
    ) -> None:
        """`cached` suits a data set's photos: it uses the cache, and WSOD.PROPOSALS.FILE.

        `as_trained` suits the training photos: it takes their cached features, and no tiles.
        """
        self.cfg, self.classes = cfg, classes
        self.models = [model.for_inference() for model in models]
        for model in self.models:
            if model.frozen and uses_int8(cfg) and not as_trained:
                model.frozen = replace(model.frozen, int8=True)
        self.selection = self.models[-1].roi_heads.selection
        self.min_score: float = cfg.WSOD.MIN_SCORE
        self.batch_size = cfg.SOLVER.IMS_PER_PASS if self.models[0].device.type == "cuda" else 1
        anew = replace(Precomputed.from_config(cfg), cache=None, file=None)
        self.mapper = self._anew = WeakDatasetMapper(cfg, False, precomputed=anew)
        if cached or as_trained:
            self.mapper = build_mapper(cfg, self.models, is_train=False)
        tiles = "never" if as_trained else cfg.TEST.TILES
        self._tiler = Tiler(self._score_tiles, self.selection, self.min_score, tiles)

    @classmethod
    def load(
        cls, path: str | Path, changes: dict[str, Any] | None = None, *, cached: bool = False
    ) -> "Detector":
        """On a GPU if there is one. `changes` are config keys, as in {"MODEL.DEVICE": "cpu"}."""
        run = run_on_this_machine(path, changes or {})
        cfg = changed(run.cfg, {"MODEL.DEVICE": available_device(run.cfg.MODEL.DEVICE)})
        return cls.of_run(replace(run, cfg=cfg), cached=cached)

    @classmethod
    def of_run(cls, run: Run, *, cached: bool = False, as_trained: bool = False) -> "Detector":
        run.check_finished()
        models = [load_model(run.cfg, run.weights(stage)) for stage in run.models]
        return cls(run.cfg, models, run.classes, cached=cached, as_trained=as_trained)

    def __call__(
        self, images: ImageSource | Iterable[ImageSource], min_score: float | None = None
    ) -> Instances | dict[str, Instances] | Iterator[Instances]:
        """An image is a path, a PIL image, or an [H, W, 3] uint8 array in RGB order.

        A folder gives a dict by path. A list or an iterator gives an iterator, which works as it
        is read. `min_score` defaults to the recipe's, `self.min_score`.
        """
        min_score = self.min_score if min_score is None else min_score
        if isinstance(images, str | os.PathLike) and os.path.isdir(images):
            paths = photos_under(Path(images))
            return dict(zip(paths, self._stream(paths, min_score), strict=True))
        if isinstance(images, ImageSource):
            return next(self._stream([images], min_score))
        if isinstance(images, torch.Tensor | bytes | io.IOBase) or not isinstance(images, Iterable):
            kinds = "a path, a PIL image, an RGB array, or a list or an iterator of those"
            raise UserError(f"Expected {kinds}, got {type(images).__name__}.")
        return self._stream(images, min_score)

    def _stream(self, images: Iterable[ImageSource], min_score: float) -> Iterator[Instances]:
        for photo, found in self.detect_each(map(Photo, images)):
            if isinstance(found, UserError):
                raise found
            yield found.from_score(min_score).as_instances(photo.size)

    def detect_each(
        self, photos: Iterable[Photo]
    ) -> Iterator[tuple[Photo, Detections | UserError]]:
        """Each photo, with its detections or with why it cannot be read."""
        for photo, sample in self._samples(photos, self.mapper):
            try:
                found = sample if isinstance(sample, UserError) else self.detect(sample, photo)
            except UserError as error:  # a closer look decodes the photo again
                found = error
            yield photo, found

    @torch.no_grad()
    def detect(self, sample: Sample, photo: Photo | None = None) -> Detections:
        """After NMS, at any score. `photo` is the sample's, if that does not name a file."""
        by_model, size = score_views(self.models, sample), sample["view"].original
        whole = mean_scored(by_model)
        if tiles := self._tiles(whole, sample, photo):
            return self._tiler.detections(whole, tiles, size)
        return selected(self.selection, by_model, size)

    @torch.no_grad()
    def score(self, sample: Sample) -> Scored:
        """Before NMS: the mean over the models and the views, with any tiles' boxes."""
        whole = mean_scored(score_views(self.models, sample))
        return merged(whole, self._tiles(whole, sample), sample["view"].original)

    def _tiles(self, whole: Scored, sample: Sample, photo: Photo | None = None) -> list[Look]:
        side = max(max(view["view"].size) for view in sample.get("views", [sample]))
        return self._tiler.tiles(photo or Photo(sample["file_name"]), whole, side)

    def _score_tiles(self, tiles: Iterable[Photo]) -> Iterator[Scored]:
        for _, sample in self._samples(tiles, self._anew):
            assert not isinstance(sample, UserError)
            yield mean_scored(score_views(self.models, sample))

    def _samples(
        self, photos: Iterable[Photo], mapper: WeakDatasetMapper
    ) -> Iterator[tuple[Photo, Sample | UserError]]:
        for batch in decoded_batches(photos, mapper.all_views, self.batch_size):
            sound = [sample for _, sample in batch if not isinstance(sample, UserError)]
            ready = iter(with_features(self.models, sound))
            for photo, sample in batch:
                yield photo, sample if isinstance(sample, UserError) else next(ready)
