"""A finished run, ready to call on images."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.structures import Instances

from wsod2_d2.data.finding import photos_under
from wsod2_d2.data.images import ImageSource, Photo
from wsod2_d2.loading.derived import Derived
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.modeling.hardware import available_device
from wsod2_d2.modeling.meta_arch import WeakRCNN, detect
from wsod2_d2.modeling.networks import UNSET
from wsod2_d2.modeling.weights import load_whole, read_weights
from wsod2_d2.run_folder import Run
from wsod2_d2.settings import changed


def load_model(cfg: CfgNode, weights: str | Path) -> WeakRCNN:
    """Needs no download: the file holds the pretrained layers too."""
    model = build_model(changed(cfg, {"WSOD.NETWORK.WEIGHTS": UNSET}))
    load_whole(model, read_weights(weights), weights)
    return model


def load_models(run: Run) -> list[WeakRCNN]:
    run.check_finished()
    return [load_model(run.cfg, run.weights(stage)).for_inference() for stage in run.models]


class Detector:
    """`Detector.load(run)(image)` gives `Instances`, in pixels of the upright image."""

    def __init__(self, run: Run) -> None:
        self.run, self.classes, self.models = run, run.classes, load_models(run)
        self.min_score: float = run.cfg.WSOD.MIN_SCORE
        derived = replace(Derived.from_config(run.cfg), cache=None, file=None)
        self.mapper = build_mapper(run.cfg, self.models, is_train=False, derived=derived)

    @classmethod
    def load(cls, path: str | Path, changes: dict[str, Any] | None = None) -> "Detector":
        """On a GPU if there is one. `changes` are config keys, as in {"MODEL.DEVICE": "cpu"}."""
        run = Run.open(path)
        here = {"MODEL.DEVICE": "cuda", "WSOD.CACHE_DIR": ""}
        cfg = changed(run.cfg, here | (changes or {}))
        cfg = changed(cfg, {"MODEL.DEVICE": available_device(cfg.MODEL.DEVICE)})
        return cls(replace(run, cfg=cfg))

    def __call__(
        self, image: ImageSource, min_score: float | None = None
    ) -> Instances | dict[str, Instances]:
        """`image` is a path, a PIL image, or an [H, W, 3] uint8 array in RGB order.

        A folder gives a dict by path. `min_score` defaults to the recipe's, `self.min_score`.
        """
        min_score = self.min_score if min_score is None else min_score
        if isinstance(image, str | os.PathLike) and os.path.isdir(image):
            return {path: self.detect(Photo(path), min_score) for path in photos_under(Path(image))}
        return self.detect(Photo(image), min_score)

    @torch.no_grad()
    def detect(self, photo: Photo, min_score: float) -> Instances:
        instances = detect(self.models, self.mapper.all_views(photo))["instances"]
        return instances[instances.scores >= min_score]
