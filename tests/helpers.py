import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from wsod2_d2.config.loading import changed, flatten, load_config
from wsod2_d2.models import read_model_state

ROOT = Path(__file__).resolve().parents[1]
CONFIGS = ROOT / "configs"

# Shrinks any config to the tiny network, the generated scenes and a few steps.
TINY = {
    "MODEL.DEVICE": "cpu",
    "MODEL.ROI_HEADS.NUM_CLASSES": 3,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 7,
    "DATASETS.TRAIN": ("voc_2012_train",),
    "DATASETS.TEST": ("voc_2012_val",),
    "DATALOADER.NUM_WORKERS": 0,
    "INPUT.MIN_SIZE_TRAIN": (64, 80),
    "INPUT.MIN_SIZE_TEST": 64,
    "TEST.AUG.MIN_SIZES": (64,),
    "SOLVER.MAX_ITER": 4,
    "SOLVER.STEPS": (2,),
    "SOLVER.AMP.ENABLED": False,
    "WSOD.NETWORK.NAME": "vgg-tiny",
    "WSOD.NETWORK.WEIGHTS": "random",
    "WSOD.NETWORK.ONNX_RUNTIME": False,  # making its graph takes longer than these runs
    "WSOD.PROPOSALS.COUNT": 20,
    "WSOD.DRAWINGS": 1,
}


def tiny_values(name, overrides=None):
    cfg, values = load_config(CONFIGS / f"{name}.yaml"), dict(TINY)
    if cfg.SOLVER.EPOCHS:
        values["SOLVER.EPOCHS"] = 0.5
    for stage in cfg.WSOD.STAGES:
        own = {"INPUT.MIN_SIZE_TRAIN": (64,), "SOLVER.EPOCHS": 0.5}
        if "WSOD.NETWORK.NAME" in flatten(cfg.WSOD.STAGES[stage]):
            own["WSOD.NETWORK.NAME"] = "test_vit"
        if "STEPS" in cfg.WSOD.STAGES[stage].SOLVER:
            own["SOLVER.STEPS"] = (1,)
        for key, value in own.items():
            values[f"WSOD.STAGES.{stage}.{key}"] = value
    if cfg.WSOD.NETWORK.FC_RANKS:
        values["WSOD.NETWORK.FC_RANKS"] = (16, 16)
    if cfg.INPUT.LONG_SIDE:
        values |= {
            "WSOD.NETWORK.NAME": "test_vit2",
            "WSOD.NETWORK.STRIDE": 16,
            "INPUT.LONG_SIDE": 144,
        }
        values |= {"SOLVER.STEP_LIMITS": (4, 4), "SOLVER.WARMUP_SHARE": 0.0}
        values |= {f"WSOD.STAGES.{stage}.SOLVER.STEP_LIMITS": (3, 3) for stage in cfg.WSOD.STAGES}
    return values | (overrides or {})


def tiny(name, overrides=None):
    return changed(load_config(CONFIGS / f"{name}.yaml"), tiny_values(name, overrides))


def command(name, overrides, *flags, launcher=(sys.executable,)):
    pairs = [str(x) for pair in tiny_values(name, overrides).items() for x in pair]
    config = str(CONFIGS / f"{name}.yaml")
    return [*launcher, str(ROOT / "train_net.py"), "--config-file", config, *flags, *pairs]


def run_command(arguments, status=0, **options):
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stderr
    return done


def weights_of(folder):
    files = sorted(Path(folder, "models").glob("*.safetensors"))
    assert files
    return {f"{f.stem}/{key}": x for f in files for key, x in load_file(f).items()}


def models_of(folder):
    files = [f for f in Path(folder, "models").iterdir() if not f.name.startswith("backbone-")]
    assert files
    return {file.stem: read_model_state(file) for file in files}


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(models_of(first), models_of(second), atol=tolerance, rtol=0)


def random_boxes(rng, count, size=(120, 160)):
    """In clusters, as proposals are, so that many overlap by about a half."""
    limit = np.array(size[::-1])
    corners = rng.uniform(0, 0.5, (4, 2)) * limit
    centres = np.hstack([corners, corners + rng.uniform(0.3, 0.5, (4, 2)) * limit])
    jitter = rng.uniform(-0.1, 0.1, (count, 4)) * np.tile(limit, 2)
    boxes = centres[rng.integers(4, size=count)] + jitter
    return np.clip(boxes, 0, np.tile(limit, 2)).astype(np.float32)


def write_boxes(path, dataset, records, only=None):
    """The true boxes of `records`, for all classes or `only` some, as a COCO file."""
    images, annotations = [], []
    for number, record in enumerate(records):
        images.append({"id": number, "file_name": record["file_name"]})
        truth = dataset.truth[record["image_id"]]
        for (x1, y1, x2, y2), label in zip(truth.boxes.tolist(), truth.classes, strict=True):
            if only is None or dataset.classes[label] in only:
                box = [x1, y1, x2 - x1, y2 - y1]
                annotations.append({"image_id": number, "category_id": int(label), "bbox": box})
    categories = [{"id": number, "name": name} for number, name in enumerate(dataset.classes)]
    path.parent.mkdir(exist_ok=True)
    content = {"images": images, "annotations": annotations, "categories": categories}
    path.write_text(json.dumps(content))
    return path
