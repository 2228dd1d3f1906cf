"""A finished run, ready to call on images."""

from dataclasses import replace
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.structures import Instances

from wsod2_d2.data.images import ImageSource, Photo
from wsod2_d2.loading.derived import Derived
from wsod2_d2.loading.mapper import WeakDatasetMapper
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
    return model.eval()


def load_models(run: Run) -> list[WeakRCNN]:
    run.check_finished()
    return [load_model(run.cfg, run.weights(stage)) for stage in run.models]


class Detector:
    """`Detector.load(run)(image)` gives `Instances`, in pixels of the upright image."""

    def __init__(self, run: Run) -> None:
        self.run, self.classes, self.models = run, run.classes, load_models(run)
        derived = replace(Derived.from_config(run.cfg), cache=None, file=None)
        self.mapper = WeakDatasetMapper(run.cfg, is_train=False, derived=derived)

    @classmethod
    def load(cls, path: str | Path, device: str = "cuda") -> "Detector":
        """`device` "cuda" means a GPU if there is one, and otherwise the CPU."""
        run = Run.open(path)
        return cls(replace(run, cfg=changed(run.cfg, {"MODEL.DEVICE": available_device(device)})))

    @torch.no_grad()
    def __call__(self, image: ImageSource) -> Instances:
        """`image` is a path, a PIL image, or an [H, W, 3] uint8 array in RGB order."""
        return detect(self.models, self.mapper.all_views(Photo(image)))["instances"]
