"""Each path beside its baseline, in one run, on real photos.

DETECTRON2_DATASETS=... ./run python benchmarks/speed.py [ROW...]
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torchvision
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage

from wsod2_d2 import WeakDatasetMapper, load_dataset
from wsod2_d2.data.catalog import datasets_root
from wsod2_d2.data.images import Photo
from wsod2_d2.engine.solver import build_optimizer
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.evaluation.localisation import proposal_recall
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.mining.assignment import assign
from wsod2_d2.mining.heat_maps import heat_map
from wsod2_d2.mining.seeds import ConfidentBoxes, find_seeds
from wsod2_d2.modeling.hardware import available_device
from wsod2_d2.modeling.meta_arch import detect
from wsod2_d2.objectness.evidence import CUES
from wsod2_d2.ops.boxes import rescale, to_pixels
from wsod2_d2.ops.roi_pool import roi_pool
from wsod2_d2.outputs.tables import recall_table, table
from wsod2_d2.outputs.voc_server import write_server_files
from wsod2_d2.proposals.methods import Proposer
from wsod2_d2.settings import find_config, load_config

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import plain  # noqa: E402

DATA = "voc_2007_test"
# What is timed, its baseline, and the seconds of each
Rows = Iterator[tuple[str, str, float, float]]


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The fastest of a few runs. More than one also leaves compiling and warming up out."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times)


def some_records(count: int) -> list[dict[str, Any]]:
    records = load_dataset(DATA).records
    return records[:: max(len(records) // count, 1)][:count]


def photos_with_boxes(count: int = 4) -> list[tuple[np.ndarray, np.ndarray]]:
    photos = [Photo(record["file_name"]) for record in some_records(count)]
    return [(p.working_pixels(), np.resize(Proposer()(p)["boxes"], (2000, 4))) for p in photos]


def config(name: str, *overrides: Any) -> Any:
    return load_config(find_config(name), ["MODEL.DEVICE", available_device("cuda"), *overrides])


def proposals() -> Rows:
    def opencv(photo: Photo) -> dict[str, np.ndarray]:
        search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(photo.working_pixels()[..., ::-1].copy())
        search.switchToSelectiveSearchFast()
        found = search.process()[:2000]
        return {"boxes": np.hstack([found[:, :2], found[:, :2] + found[:, 2:]])}

    cv2.setNumThreads(1)
    records, truth, times = some_records(100), load_dataset(DATA).truth, {}
    methods = {"OpenCV": opencv, "ours": Proposer(), "EdgeBoxes": Proposer("edge-boxes")}
    for name, method in methods.items():
        method(Photo(records[0]["file_name"]))
        started = time.perf_counter()
        boxes = [method(Photo(record["file_name"]))["boxes"] for record in records]
        times[name] = (time.perf_counter() - started) / len(records)
        recall = proposal_recall(boxes, [truth[record["image_id"]] for record in records])
        print(f"{name}, {np.mean([len(b) for b in boxes]):.0f} boxes\n{recall_table(recall)}\n")
    cv2.setNumThreads(-1)
    yield "Selective Search, one core", "OpenCV's fast mode", times["ours"], times["OpenCV"]
    yield "EdgeBoxes, one core", "the same", times["EdgeBoxes"], times["OpenCV"]


def cues() -> Rows:
    def both(name: str, image: np.ndarray, boxes: np.ndarray) -> tuple[float, float]:
        maps = CUES[name].make_maps(image)
        size = CUES[name](maps).size
        pixels = to_pixels(rescale(boxes, image.shape[:2], size), size)
        ours = seconds(lambda: CUES[name](maps).measure(pixels), 10)
        return ours, seconds(lambda: plain.CUES[name](maps, pixels.tolist()), 1)

    cases = photos_with_boxes()
    for name in CUES:
        ours, slow = np.mean([both(name, *case) for case in cases], axis=0)
        yield f"{name}, 2,000 boxes, tables included", "box by box", ours, slow


def mining() -> Rows:
    def both(image: np.ndarray, boxes: np.ndarray) -> list[float]:
        scores, tags = np.random.default_rng(0).random((2000, 21)) ** 30, np.array([3, 14])
        size, own = image.shape[:2], scores[:, 0]
        return [
            seconds(
                lambda: assign(boxes, find_seeds(boxes, scores, tags, ConfidentBoxes()), 20, 0.5)
            ),
            seconds(lambda: plain.mine(boxes.tolist(), scores.tolist(), tags, 20, "confident"), 1),
            seconds(lambda: heat_map(boxes, own, size), 10),
            seconds(lambda: plain.heat_map(boxes, own, size)),
        ]

    times = np.mean([both(*case) for case in photos_with_boxes()], axis=0)
    yield "mining, 2,000 boxes", "plain loops", times[0], times[1]
    yield "heat map, 2,000 boxes", "painting each box", times[2], times[3]


def pooling() -> Rows:
    image, boxes = photos_with_boxes(1)[0]
    features = torch.randn(512, image.shape[0] // 8, image.shape[1] // 8, requires_grad=True)
    rois = torch.from_numpy(boxes)

    def step(pool: Callable[[], torch.Tensor]) -> None:
        pooled = pool()
        pooled.backward(pooled.detach())

    ours = seconds(lambda: step(lambda: roi_pool(features, rois, 7, 1 / 8)))
    theirs = seconds(
        lambda: step(lambda: torchvision.ops.roi_pool(features[None], [rois], 7, 1 / 8)), 2
    )
    yield "RoIPool and its gradient, CPU", "torchvision", ours, theirs


def step() -> Rows:
    """One image of a step at the smallest scale, where the rest costs least."""
    cfg = config("wsod2_voc", "INPUT.MIN_SIZE_TRAIN", 480, "WSOD.CUES", tuple(CUES))
    model, record = build_model(cfg), next(r for r in some_records(20) if len(r["tags"]) > 1)
    heads, optimizer = model.roi_heads, build_optimizer(cfg, model)
    heads.alpha = 0.5
    sample = WeakDatasetMapper(cfg, True)(record | {"seed": 0})
    boxes, target = sample["proposals"].proposal_boxes.tensor, sample["instances"]
    outputs = {
        name: torch.randn(len(boxes), layer.out_features, device=model.device, requires_grad=True)
        for name, layer in heads.predictors.items()
    }

    def losses() -> None:
        vars(target.evidence).pop("_cues", None)  # so that the tables are built again
        sum(heads.image_losses(outputs, boxes, target).values()).backward()

    def whole() -> None:
        optimizer.zero_grad()
        sum(model([sample]).values()).backward()

    with EventStorage():
        own, total = seconds(losses, 5), seconds(whole, 2)
        with torch.profiler.profile(acc_events=True) as profile:
            whole()
    yield "mining, all four cues and losses", f"a VGG16 image ({len(boxes)} boxes)", own, total
    if model.device.type == "cpu":
        heavy = ("aten::convolution", "aten::convolution_backward", "aten::mm", "aten::addmm")
        floor = sum(e.cpu_time_total for e in profile.key_averages() if e.key in heavy) / 1e6
        yield "that VGG16 image", "its convolutions and products", total, floor


def scoring() -> Rows:
    dataset, rng = load_dataset(DATA), np.random.default_rng(0)
    corners = rng.uniform(0, 250, (len(dataset.records), 100, 4)).astype(np.float32)
    corners[..., 2:] += corners[..., :2]
    labels = rng.integers(len(dataset.classes), size=corners.shape[:2])
    found = [
        {"boxes": boxes, "scores": rng.random(100), "classes": classes}
        for boxes, classes in zip(corners, labels, strict=True)
    ]
    root = datasets_root() / "VOC2007"
    with tempfile.TemporaryDirectory() as folder:
        write_server_files(Path(folder), dataset, dataset.classes, found)
        paths = f"{folder}/comp3_det_test_{{}}.txt", f"{root}/Annotations/{{}}.xml"
        listing = str(root / "ImageSets/Main/test.txt")
        theirs = seconds(
            lambda: [voc_eval(*paths, listing, c, 0.5, True) for c in dataset.classes], 1
        )
    ours = seconds(lambda: score(load_dataset(DATA), dataset.classes, found), 2)
    yield f"scoring {labels.size:,} detections, XML included", "voc_eval", ours, theirs


@torch.no_grad()
def detecting() -> Rows:
    """Photo to boxes. The heads are untrained, which changes no cost."""
    import timm

    def a_photo(name: str, count: int, *overrides: Any) -> float:
        with tempfile.TemporaryDirectory() as folder:
            cfg = config(name, "WSOD.CACHE_DIR", folder, *overrides)
            models = [build_model(cfg).for_inference()]
            mapper, records = build_mapper(cfg, models, False), some_records(count + 1)
            detect(models, mapper(records[0]))
            return seconds(lambda: [detect(models, mapper(r)) for r in records[1:]], 1) / count

    fast, cfg = a_photo("fast", 30), config("fast")
    yield (
        "fast recipe, a photo",
        "WSOD² at 688",
        fast,
        a_photo("wsod2_voc", 4, "TEST.AUG.ENABLED", False),
    )
    network = (
        timm.create_model(cfg.WSOD.NETWORK.NAME, dynamic_img_size=True).to(cfg.MODEL.DEVICE).eval()
    )
    sizes = [
        WeakDatasetMapper(cfg, False).views(Photo(r["file_name"]).size)[0].size
        for r in some_records(31)[1:]
    ]
    images = [torch.zeros(1, 3, *size, device=cfg.MODEL.DEVICE) for size in sizes]
    bare = seconds(lambda: [network.forward_features(image) for image in images], 1) / len(images)
    yield "fast recipe, a photo", "timm's float32 forward pass", fast, bare


def main() -> None:
    known = {f.__name__: f for f in (proposals, cues, mining, pooling, step, scoring, detecting)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", choices=list(known), help="default: all")
    rows = [
        (path, baseline, 1000 * ours, 1000 * theirs, theirs / ours)
        for name in parser.parse_args().rows or known
        for path, baseline, ours, theirs in known[name]()
    ]
    print(table(("path", "baseline", "ms", "baseline ms", "times faster"), rows, decimals=2))


if __name__ == "__main__":
    main()
