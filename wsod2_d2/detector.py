"""The one way from a photo to boxes, for `Detector`'s users and for every command and stage."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances

from wsod2_d2.config.loading import changed
from wsod2_d2.data.finding import photos_under
from wsod2_d2.data.images import ImageSource, Photo
from wsod2_d2.loading.mapper import WeakDatasetMapper, build_mapper
from wsod2_d2.loading.precomputed import Precomputed
from wsod2_d2.modeling.hardware import available_device
from wsod2_d2.modeling.meta_arch import WeakRCNN, detect, mean_scored, score_views
from wsod2_d2.models import load_model
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Detections, Sample, Scored


class Detector:
    """`Detector.load(run)(image)` gives `Instances`, in pixels of the upright image.

    Inside, `mapper` turns a photo into a sample, which a loader's workers can do ahead, and
    `detect` turns the sample into boxes.
    """

    def __init__(
        self, cfg: CfgNode, models: Sequence[WeakRCNN], classes: list[str], *, cached: bool = False
    ) -> None:
        """`cached` suits a data set's photos: it uses the cache, and WSOD.PROPOSALS.FILE."""
        self.cfg, self.classes = cfg, classes
        self.models = [model.for_inference() for model in models]
        self.selection = self.models[-1].roi_heads.selection
        self.min_score: float = cfg.WSOD.MIN_SCORE
        if cached:
            self.mapper = build_mapper(cfg, self.models, is_train=False)
        else:
            anew = replace(Precomputed.from_config(cfg), cache=None, file=None)
            self.mapper = WeakDatasetMapper(cfg, False, precomputed=anew)

    @classmethod
    def load(
        cls, path: str | Path, changes: dict[str, Any] | None = None, *, cached: bool = False
    ) -> "Detector":
        """On a GPU if there is one. `changes` are config keys, as in {"MODEL.DEVICE": "cpu"}."""
        run = Run.open(path)
        here = {"MODEL.DEVICE": "cuda", "WSOD.CACHE_DIR": ""}
        cfg = changed(run.cfg, here | (changes or {}))
        cfg = changed(cfg, {"MODEL.DEVICE": available_device(cfg.MODEL.DEVICE)})
        return cls.of_run(replace(run, cfg=cfg), cached=cached)

    @classmethod
    def of_run(cls, run: Run, *, cached: bool = False) -> "Detector":
        run.check_finished()
        models = [load_model(run.cfg, run.weights(stage)) for stage in run.models]
        return cls(run.cfg, models, run.classes, cached=cached)

    def __call__(
        self, image: ImageSource, min_score: float | None = None
    ) -> Instances | dict[str, Instances]:
        """`image` is a path, a PIL image, or an [H, W, 3] uint8 array in RGB order.

        A folder gives a dict by path. `min_score` defaults to the recipe's, `self.min_score`.
        """
        if isinstance(image, str | os.PathLike) and os.path.isdir(image):
            return {path: self(path, min_score) for path in photos_under(Path(image))}
        photo = Photo(image)
        found = self.detect_in(photo)
        kept = found.from_score(self.min_score if min_score is None else min_score)
        return kept.as_instances(photo.size)

    def detect_in(self, photo: Photo) -> Detections:
        return self.detect(self.mapper.all_views(photo))

    @torch.no_grad()
    def detect(self, sample: Sample) -> Detections:
        """After NMS, at any score."""
        return detect(self.models, sample)

    @torch.no_grad()
    def score(self, sample: Sample) -> Scored:
        """Before NMS: the mean over the models and the views."""
        return mean_scored(score_views(self.models, sample))
