"""Starting the detector's head from one that has learned other classes.

The packaged head learned from the tags of VOC 2007 trainval, and from no box. The first lines of
configs/pretrained_head.yaml give the command that makes it.
"""

from pathlib import Path

import torch
from detectron2.config import CfgNode
from torch import Tensor

from wsod2_d2.fast.network import LightHead
from wsod2_d2.modeling.networks import DINOV2_SMALL, UNSET
from wsod2_d2.modeling.weights import State, load_whole, read_weights

PACKAGED_HEAD = Path(__file__).with_name("pretrained_head.safetensors")
_PREFIX = "roi_heads.head."
_SHARED_ROWS = 5  # the last of a predictor: the background's, and four for the box


def starting_weights(cfg: CfgNode) -> Path | None:
    """The file that the head starts from. None is a random start."""
    network, options = cfg.WSOD.NETWORK, cfg.WSOD.FAST
    if network.WEIGHTS == UNSET or options.HEAD_WEIGHTS == "random":
        return None
    if options.HEAD_WEIGHTS != "pretrained":
        return Path(options.HEAD_WEIGHTS).expanduser()
    same_tokens = network.NAME == DINOV2_SMALL and network.WEIGHTS != "random"
    return PACKAGED_HEAD if same_tokens and options.SIMILARITY else None


def load_starting_weights(head: LightHead, cfg: CfgNode) -> None:
    """Keeps all but the classes' rows. Each new class starts at the mean of the old ones."""
    if (path := starting_weights(cfg)) is None:
        return
    state = _state_for(head, path)
    for key in (key for key in state if "predictors" in key):
        state[key] = _for_classes(state[key], cfg.MODEL.ROI_HEADS.NUM_CLASSES)
    load_whole(head, state, path)


def load_with_classes(head: LightHead, path: Path) -> None:
    """Into a head that has `classes_of(path)` classes."""
    load_whole(head, _state_for(head, path), path)


def classes_of(path: Path) -> int:
    return len(read_weights(path)[f"{_PREFIX}predictors.bias"]) - _SHARED_ROWS


def _state_for(head: LightHead, path: Path) -> State:
    state = {key.removeprefix(_PREFIX): value for key, value in read_weights(path).items()}
    return {key: state[key] for key in head.state_dict() if key in state}


def _for_classes(rows: Tensor, classes: int) -> Tensor:
    mean = rows[:-_SHARED_ROWS].mean(dim=0, keepdim=True)
    return torch.cat([mean.repeat_interleave(classes, dim=0), rows[-_SHARED_ROWS:]])
