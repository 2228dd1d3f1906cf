"""Proposals, cues, mining, pooling and scoring, each on the CPU."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
import torchvision
from detectron2.evaluation.pascal_voc_evaluation import voc_eval

from paths.measuring import DATA, Cost, Rows, cost, mean, plain, some_records
from wsod2_d2 import load_dataset
from wsod2_d2.compat import stop_file_telemetry
from wsod2_d2.data.catalog import datasets_root
from wsod2_d2.data.images import Photo
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.evaluation.localisation import proposal_recall
from wsod2_d2.mining.heat_maps import heat_map
from wsod2_d2.objectness.evidence import CUES
from wsod2_d2.ops.boxes import rescale, to_pixels
from wsod2_d2.ops.roi_pool import roi_pool
from wsod2_d2.papers.assignment import assign
from wsod2_d2.papers.seeds import ConfidentBoxes, find_seeds
from wsod2_d2.proposals.methods import Proposer
from wsod2_d2.structures import Detections
from wsod2_d2.tables import recall_table
from wsod2_d2.writers.voc_server import write_server_files


def _photos_with_boxes(count: int = 4) -> list[tuple[np.ndarray, np.ndarray]]:
    photos = [Photo(record["file_name"]) for record in some_records(count)]
    return [(p.working_pixels(), np.resize(Proposer()(p)["boxes"], (2000, 4))) for p in photos]


def proposals() -> Rows:
    def opencv(photo: Photo) -> dict[str, np.ndarray]:
        search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(photo.working_pixels()[..., ::-1].copy())
        search.switchToSelectiveSearchFast()
        found = search.process()[:2000]
        return {"boxes": np.hstack([found[:, :2], found[:, :2] + found[:, 2:]])}

    def measure(name: str, method: Callable[[Photo], dict[str, np.ndarray]]) -> Cost:
        method(Photo(records[0]["file_name"]))
        boxes: list[np.ndarray] = []
        spent = cost(
            lambda: boxes.extend(method(Photo(r["file_name"]))["boxes"] for r in records), 1
        )
        recall = proposal_recall(boxes, [truth[record["image_id"]] for record in records])
        print(f"{name}, {np.mean([len(b) for b in boxes]):.0f} boxes\n{recall_table(recall)}\n")
        return spent.each_of(len(records))

    cv2.setNumThreads(1)
    records, truth = some_records(100), load_dataset(DATA).truth
    theirs = measure("OpenCV", opencv)
    for name in ("selective-search", "edge-boxes"):
        yield f"{name}, a photo", measure(name, Proposer(name)), "OpenCV's fast mode", theirs


def cues() -> Rows:
    def both(name: str, image: np.ndarray, boxes: np.ndarray) -> tuple[Cost, Cost]:
        maps = CUES[name].make_maps(image)
        size = CUES[name](maps).size
        pixels = to_pixels(rescale(boxes, image.shape[:2], size), size)
        ours = cost(lambda: CUES[name](maps).measure(pixels), 10)
        return ours, cost(lambda: plain.CUES[name](maps, pixels.tolist()), 1)

    cases = _photos_with_boxes()
    for name in CUES:
        ours, slow = map(mean, zip(*(both(name, *case) for case in cases), strict=True))
        yield f"{name}, 2,000 boxes, tables included", ours, "box by box", slow


def mining() -> Rows:
    def all_four(image: np.ndarray, boxes: np.ndarray) -> list[Cost]:
        scores, tags = np.random.default_rng(0).random((2000, 21)) ** 30, np.array([3, 14])
        size, own = image.shape[:2], scores[:, 0]
        return [
            cost(lambda: assign(boxes, find_seeds(boxes, scores, tags, ConfidentBoxes()), 20, 0.5)),
            cost(lambda: plain.mine(boxes.tolist(), scores.tolist(), tags, 20, "confident"), 1),
            cost(lambda: heat_map(boxes, own, size), 10),
            cost(lambda: plain.heat_map(boxes, own, size)),
        ]

    costs = list(map(mean, zip(*(all_four(*case) for case in _photos_with_boxes()), strict=True)))
    yield "mining, 2,000 boxes", costs[0], "plain loops", costs[1]
    yield "heat map, 2,000 boxes", costs[2], "painting each box", costs[3]


def pooling() -> Rows:
    def both(short_side: int) -> tuple[Cost, Cost]:
        factor = short_side / min(image.shape[:2])
        shape = [round(side * factor / 8) for side in image.shape[:2]]
        features = torch.randn(512, *shape, device=device).relu().requires_grad_()
        rois = torch.from_numpy(boxes) * factor
        there = [rois.to(device)]
        ours = forth_and_back(lambda: roi_pool(features, rois, 7, 1 / 8))
        return ours, forth_and_back(
            lambda: torchvision.ops.roi_pool(features[None], there, 7, 1 / 8)
        )

    def forth_and_back(pool: Callable[[], torch.Tensor]) -> Cost:
        return cost(lambda: (pooled := pool()).backward(pooled.detach()), gpu=device == "cuda")

    (image, boxes), device = (
        _photos_with_boxes(1)[0],
        "cuda" if torch.cuda.is_available() else "cpu",
    )
    for side in (480, 1200):
        ours, theirs = both(side)
        yield f"RoIPool and its gradient, scale {side}", ours, "torchvision", theirs


def scoring() -> Rows:
    dataset, rng = load_dataset(DATA), np.random.default_rng(0)
    corners = rng.uniform(0, 250, (len(dataset.records), 100, 4)).astype(np.float32)
    corners[..., 2:] += corners[..., :2]
    labels = rng.integers(len(dataset.classes), size=corners.shape[:2])
    found = [
        Detections(boxes, rng.random(100), classes)
        for boxes, classes in zip(corners, labels, strict=True)
    ]
    root = datasets_root() / "VOC2007"
    with tempfile.TemporaryDirectory() as folder:
        write_server_files(Path(folder), dataset, dataset.classes, found)
        paths = f"{folder}/comp4_det_test_{{}}.txt", f"{root}/Annotations/{{}}.xml"
        listing = str(root / "ImageSets/Main/test.txt")
        stop_file_telemetry()
        cold, warm = (  # it keeps the XML that it has read
            cost(lambda: [voc_eval(*paths, listing, c, 0.5, True) for c in dataset.classes], 1)
            for _ in range(2)
        )
    ours = cost(lambda: score(dataset, dataset.classes, found))
    yield f"scoring {labels.size:,} detections", ours, "voc_eval", warm
    ours = cost(lambda: score(load_dataset(DATA), dataset.classes, found))
    yield "the same, and reading the XML", ours, "voc_eval", cold
