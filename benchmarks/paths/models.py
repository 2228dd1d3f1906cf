"""Training steps and detection. The heads are untrained, which changes no cost."""

import functools
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torchvision
from detectron2.utils.events import EventStorage

from paths.measuring import Cost, Rows, config, cost, plain, some_records
from wsod2_d2 import Detector, WeakDatasetMapper
from wsod2_d2.data.images import Photo
from wsod2_d2.engine.trainer import Trainer
from wsod2_d2.loading.loaders import training_batches
from wsod2_d2.loading.precomputed import Precomputed, for_each_photo
from wsod2_d2.loading.samplers import EpochSampler
from wsod2_d2.models import new_model
from wsod2_d2.ops.boxes import to_pixels
from wsod2_d2.papers.oicr import BranchTargets

_GPU = torch.cuda.is_available()
_PRODUCTS = ("aten::convolution", "aten::convolution_backward", "aten::mm", "aten::addmm")


def _busy_records(count: int) -> list[dict[str, Any]]:
    """Photos that have all 2,000 proposals. Their cue maps are cached on the way."""
    precomputed, records = Precomputed.from_config(config("wsod2_voc")), some_records(2 * count + 8)

    def is_busy(photo: Photo) -> bool:
        return (
            bool(precomputed.cue_maps(photo)) and len(precomputed.proposals(photo)["boxes"]) == 2000
        )

    return list(itertools.compress(records, for_each_photo(records, is_busy, "")))[:count]


def _trainer(*overrides: Any) -> Any:
    cfg = config("wsod2_voc", "SOLVER.BASE_LR", 1e-6, *overrides)
    model = new_model(cfg)
    model.roi_heads.alpha = 0.5
    with tempfile.TemporaryDirectory() as folder:
        return Trainer(cfg, model, lambda _: iter([]), Path(folder), [])


def _samples(trainer: Any, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    mapper = WeakDatasetMapper(trainer.cfg, True)
    return [mapper(record | {"seed": seed}) for seed, record in enumerate(records)]


def _step_cost(trainer: Any, batches: Iterator[Any], steps: int = 1, repeats: int = 3) -> Cost:
    """Of one step: forward, backward and the update."""
    trainer._data = batches
    with EventStorage() as trainer.storage:
        spent = cost(lambda: [trainer.run_step() for _ in range(steps)], repeats, gpu=_GPU)
    return spent.each_of(steps)


def _again_and_again(samples: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    while True:
        for sample in samples:
            vars(sample["instances"].evidence).pop("_cues", None)  # the tables are built anew
        yield samples


def cpu_step() -> Rows:
    """At the smallest scale, where the products weigh least."""
    trainer = _trainer("MODEL.DEVICE", "cpu", "INPUT.MIN_SIZE_TRAIN", 480)
    batches = _again_and_again(_samples(trainer, _busy_records(4)))
    _step_cost(trainer, batches, repeats=1)
    with torch.profiler.profile(acc_events=True) as profile:
        whole = _step_cost(trainer, batches, repeats=1)
    floor = sum(e.cpu_time_total for e in profile.key_averages() if e.key in _PRODUCTS) / 1e6
    yield "WSOD² step, 4 photos at 480", whole, "its convolutions and products", Cost(floor)


def _as_published(trainer: Any, samples: list[dict[str, Any]]) -> Cost:
    """With torchvision's RoIPool, the plain mining, and straddling box by box."""

    def branch_targets(
        host: dict[str, np.ndarray], boxes: np.ndarray, target: Any
    ) -> list[BranchTargets]:
        tags = target.gt_classes.tolist()
        mined = (
            plain.mine(boxes.tolist(), host[name].tolist(), tags, heads.num_classes, "confident")
            for name in ["wsddn", *heads.branches[:-1]]
        )
        return [BranchTargets(*map(np.array, targets)) for targets in mined]

    def straddling(evidence: Any, boxes: np.ndarray, _: np.ndarray) -> np.ndarray:
        maps = evidence.maps["straddling"]
        pixels = to_pixels(evidence.view.undo(boxes), maps["labels"].shape)
        return np.array(plain.CUES["straddling"](maps, pixels.tolist()))

    heads = trainer.model.roi_heads
    with (
        mock.patch.object(heads, "branch_targets", branch_targets),
        mock.patch.object(type(samples[0]["instances"].evidence), "__call__", straddling),
    ):
        return _with_torchvision(trainer, samples)


def _with_torchvision(trainer: Any, samples: list[dict[str, Any]]) -> Cost:
    def pool(features: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        return torchvision.ops.roi_pool(features[None], [boxes.to(features.device)], 7, 1 / 8)

    with mock.patch.object(trainer.model.roi_heads.regions.pool, "forward", pool):
        return _step_cost(trainer, _again_and_again(samples), repeats=2)


def gpu_step() -> Rows:
    """Steps of four photos, at the five scales."""
    if not _GPU:
        print("gpu_step: not measured, since there is no GPU.")
        return
    records, trainer = _busy_records(16), _trainer("SOLVER.AMP.ENABLED", False)
    samples = _samples(trainer, records[:4])
    published, stock = _as_published(trainer, samples), _with_torchvision(trainer, samples)
    del trainer
    trainer = _trainer()
    ours = _step_cost(trainer, _again_and_again(samples), 10)
    yield "WSOD² step, 4 photos", ours, "float32, plain mining and cues", published
    yield "the same", ours, "float32, torchvision's RoIPool", stock

    cfg, steps = trainer.cfg, 40
    source = records, WeakDatasetMapper(cfg, True), EpochSampler(len(records), seed=0), 4
    batches = functools.partial(training_batches, *source, cfg.DATALOADER.NUM_WORKERS)
    ready = list(batches(range(2 * steps)))
    _step_cost(trainer, iter(ready), 2 * steps, 1)  # cuDNN plans for each new size
    loaded = _step_cost(trainer, batches(range(2 * steps)), steps, 2)
    in_memory = _step_cost(trainer, map(next, map(_again_and_again, ready[steps:])), steps, 1)
    yield "a step, fed by the loader", loaded, "from memory", in_memory

    costs = []
    for mixed in (True, False):
        del trainer
        trainer = _trainer("INPUT.MIN_SIZE_TRAIN", 1200, "SOLVER.AMP.ENABLED", mixed)
        costs.append(_step_cost(trainer, _again_and_again(_samples(trainer, records[:4]))))
    yield "a step at scale 1200", costs[0], "in float32", costs[1]


def _photo_to_boxes(name: str, count: int, *overrides: Any, models: int = 1) -> Cost:
    """From files, with nothing cached."""
    cfg = config(name, *overrides)
    detector = Detector(cfg, [new_model(cfg)] * models, [])
    paths = [record["file_name"] for record in some_records(count)]
    for path in paths if _GPU else paths[:1]:
        detector(path)
    return cost(lambda: [detector(path) for path in paths], 1, gpu=_GPU).each_of(count)


def detecting() -> Rows:
    theirs = _photo_to_boxes("wsod2_voc", 4, "TEST.AUG.ENABLED", False)
    yield "photo to boxes, fast recipe", _photo_to_boxes("fast", 30), "WSOD² at 688", theirs


def streaming() -> Rows:
    """Only a GPU batches, and decodes ahead."""
    cfg = config("fast")
    detector = Detector(cfg, [new_model(cfg)], [])
    paths = [record["file_name"] for record in some_records(100)]
    costs = [
        cost(work, 2, gpu=_GPU).each_of(len(paths))
        for work in (lambda: list(detector(paths)), lambda: list(map(detector, paths)))
    ]
    yield "a list of photos, fast recipe", costs[0], "one at a time", costs[1]


def ensembles() -> Rows:
    """AlexNet, beside which decoding and proposals weigh most."""

    def zldn(sizes: tuple[int, ...], models: int) -> Cost:
        views = "TEST.AUG.ENABLED", True, "TEST.AUG.FLIP", False, "TEST.AUG.MIN_SIZES", sizes
        return _photo_to_boxes(
            "zldn_s_voc", 3, "WSOD.NETWORK.WEIGHTS", "random", *views, models=models
        )

    sizes = 480, 576, 688
    apart = [zldn((size,), 1) for size in sizes]
    repeated = Cost(3 * sum(one.seconds for one in apart), apart[-1].megabytes)
    yield "ZLDN, 3 models at 3 scales", zldn(sizes, 3), "each of the 9 alone", repeated
