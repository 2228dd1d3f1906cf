"""Building, saving and loading a model of any method."""

from pathlib import Path

import safetensors
import safetensors.torch
from detectron2.config import CfgNode
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    ROI_HEADS_REGISTRY,
    build_model,
)

# Importing these registers them with Detectron2.
import wsod2_d2.fast.detector_head
import wsod2_d2.fast.heat_head
import wsod2_d2.modeling.backbone
import wsod2_d2.papers.wsod2
import wsod2_d2.papers.zldn  # noqa: F401
from wsod2_d2.config.checks import check_choice
from wsod2_d2.config.keys import add_keys
from wsod2_d2.config.loading import changed
from wsod2_d2.config.upgrade import upgraded_weights
from wsod2_d2.data.files import replacing
from wsod2_d2.modeling.meta_arch import WeakRCNN
from wsod2_d2.modeling.networks import UNSET
from wsod2_d2.modeling.weights import State, load_whole, read_weights

_BACKBONE = "backbone"  # the model's attribute, and the metadata that names the backbone's file


def add_wsod_config(cfg: CfgNode) -> None:
    """Add this project's keys to a Detectron2 config. Its parts are then registered too."""
    add_keys(cfg)


def new_model(cfg: CfgNode) -> WeakRCNN:
    for key, name, registry in (
        ("MODEL.META_ARCHITECTURE", cfg.MODEL.META_ARCHITECTURE, META_ARCH_REGISTRY),
        ("MODEL.BACKBONE.NAME", cfg.MODEL.BACKBONE.NAME, BACKBONE_REGISTRY),
        ("MODEL.ROI_HEADS.NAME", cfg.MODEL.ROI_HEADS.NAME, ROI_HEADS_REGISTRY),
    ):
        check_choice(key, name, [registered for registered, _ in registry])
    return build_model(cfg)


def load_model(cfg: CfgNode, path: str | Path) -> WeakRCNN:
    """Needs no download: a run stores the pretrained layers too."""
    model = new_model(changed(cfg, {"WSOD.NETWORK.WEIGHTS": UNSET}))
    load_whole(model, read_model_state(Path(path)), path)
    return model


def read_model_state(path: Path) -> State:
    """From a checkpoint, or from a finished model's file and the backbone's that it names."""
    state = read_weights(path)
    if path.suffix == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            if name := (file.metadata() or {}).get(_BACKBONE):
                state |= read_weights(path.with_name(Path(name).name))
    return upgraded_weights(state)


def save_model(model: WeakRCNN, path: Path) -> None:
    """A frozen backbone goes into a file of its own beside `path`, which a run's models share."""
    state = {key: value.cpu().contiguous() for key, value in model.state_dict().items()}
    metadata = None
    if model.frozen:
        shared = path.with_name(f"{_BACKBONE}-{model.frozen.digest[:12]}.safetensors")
        backbone = {key: state.pop(key) for key in list(state) if key.startswith(f"{_BACKBONE}.")}
        metadata = {_BACKBONE: shared.name}
        if not shared.exists():
            _write(backbone, shared, None)
    _write(state, path, metadata)


def _write(state: State, path: Path, metadata: dict[str, str] | None) -> None:
    with replacing(path) as file:
        file.write(safetensors.torch.save(state, metadata))
