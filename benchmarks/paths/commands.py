"""The `wsod2` command, timed as a whole process."""

import csv
import functools
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image

from paths.measuring import KEYS, Cost, Rows, config, cost, process_cost, some_records
from wsod2_d2 import WeakDatasetMapper
from wsod2_d2.data.images import Photo

_PHOTOS = 200
_BRIEFLY = [
    *("SOLVER.STEP_LIMITS", "[20, 20]", "WSOD.STAGES.HEAT.SOLVER.STEP_LIMITS", "[20, 20]"),
    *(
        "WSOD.DATA.CHECK_TAGS",
        False,
        "WSOD.REPORT",
        False,
        "WSOD.DRAWINGS",
        0,
        "DATASETS.TEST",
        "[]",
    ),
]
_WORK = tempfile.TemporaryDirectory()
_ROOT = Path(_WORK.name)

# The command, ended where it would call the named part of the train stage.
_UNTIL_TRAINING = """
import os, sys
from wsod2_d2.cli.starting import heavy_imports
with heavy_imports():
    from wsod2_d2.cli.parser import main
    from wsod2_d2.recipes import training
setattr(training, sys.argv[1], lambda *_: os._exit(0))
main(sys.argv[2:])
"""


def _wsod2(*arguments: Any) -> Cost:
    return process_cost("-m", "wsod2_d2", *arguments)


def _predict(*arguments: Any) -> Cost:
    return _wsod2("predict", *arguments, "--out", tempfile.mkdtemp(dir=_ROOT))


def _table(path: Path, rows: list[tuple[Any, list[int]]]) -> Path:
    with path.open("w", newline="") as file:
        lines = [(photo, ";".join(f"class{tag}" for tag in tags)) for photo, tags in rows]
        csv.writer(file).writerows([("file", "tags"), *lines])
    return path


@functools.cache
def _tagged() -> Path:
    (_ROOT / "photos").mkdir()
    rows = [
        (shutil.copy(r["file_name"], _ROOT / "photos"), r["tags"]) for r in some_records(_PHOTOS)
    ]
    return _table(_ROOT / "tags.csv", rows)


def _start(data: Path, until: str) -> Cost:
    keys = "WSOD.CACHE_DIR", _ROOT / "cache", *KEYS, *_BRIEFLY
    out = tempfile.mkdtemp(dir=_ROOT)
    return process_cost("-c", _UNTIL_TRAINING, until, "train", data, "--out", out, *keys)


def retraining() -> Rows:
    shutil.rmtree(_ROOT / "cache", ignore_errors=True)
    first, second = (_start(_tagged(), "Trainer") for _ in range(2))
    yield f"second train on {_PHOTOS} photos, to step 1", second, "the first", first


@torch.no_grad()
def _plain_forward(photos: list[Path]) -> Cost:
    import timm

    cfg = config("fast")
    network = timm.create_model(cfg.WSOD.NETWORK.NAME, dynamic_img_size=True)
    network, views = network.to(cfg.MODEL.DEVICE).eval(), WeakDatasetMapper(cfg, False).views
    images = [torch.rand(1, 3, *views(Photo(photo).size)[0].size) for photo in photos]
    spent = cost(lambda: [network(image.to(cfg.MODEL.DEVICE)).cpu() for image in images], 2)
    return Cost(spent.seconds / len(images))


def predicting() -> Rows:
    run = _ROOT / "run"
    _wsod2("train", _tagged(), "--out", run, "WSOD.CACHE_DIR", _ROOT / "cache", *KEYS, *_BRIEFLY)
    photos = sorted((_ROOT / "photos").iterdir())
    one = min(_predict(run, photos[0]) for _ in range(3))
    imports = process_cost("-c", "import torch, detectron2.modeling", repeats=3)
    yield "predict, one photo", one, "importing torch and Detectron2", imports
    forward = _plain_forward(photos[::10])
    whole = _predict(run, _ROOT / "photos", "--no-drawings").each_of(len(photos))
    yield "predict, a folder, start included", whole, "timm's float32 forward pass", forward


def scaling() -> Rows:
    """On tiny generated photos, so that what is timed is the bookkeeping."""
    rng, folder, rows = np.random.default_rng(0), _ROOT / "many", []
    folder.mkdir()
    for index in range(100_000):
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(
            folder / f"{index}.jpg"
        )
        rows.append((folder / f"{index}.jpg", rng.integers(1000, size=2).tolist()))
    tenth = [(photo, [tag % 100 for tag in tags]) for photo, tags in rows[:10_000]]
    tables = _table(_ROOT / "all.csv", rows), _table(_ROOT / "tenth.csv", tenth)
    costs = []
    for table in tables:
        shutil.rmtree(_ROOT / "cache", ignore_errors=True)
        with mock.patch.dict(os.environ, WSOD2_CACHE=str(_ROOT / "cache")):
            costs.append((_wsod2("inspect", table), _start(table, "cache_frozen_features")))
    for name, large, small in zip(("inspect", "then train, to the backbone"), *costs, strict=True):
        yield f"{name}: 100,000 photos, 1,000 classes", large, "a tenth of each", small
