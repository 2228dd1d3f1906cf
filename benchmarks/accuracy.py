"""The fast recipe on VOC 2007, and on sets cut from it. Run it again to go on where it stopped.

./run python benchmarks/accuracy.py BENCHMARK OUT [--config NAME] [KEY VALUE...]

voc       trainval to test
scenes    50 photos each of six classes with surroundings of their own, from train; scored on val
folders   pairs and trios of classes, 50 photos each, from train; scored on test
noise     six classes, with one tag in ten swapped for another, and without; scored on test
ablation  scenes, and train to val, with one part left out at a time
cost      a whole run on 1,000 photos with an empty cache, against the backbone's time on them
memory    trainval's records ten times over, with short schedules, scored on val
no-model  what the true tags score on a fixed box
"""

import argparse
import csv
import random
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog

from wsod2_d2 import WeakDatasetMapper, load_dataset
from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import changed, find_config, load_config, own_values, shipped_configs
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import Record, TaggedDataset
from wsod2_d2.engine.exits import as_command
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.modeling.hardware import available_device
from wsod2_d2.models import new_model
from wsod2_d2.ops.boxes import areas, pairwise_iou
from wsod2_d2.recipes.evaluating import stored_detections
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Detections
from wsod2_d2.tables import table

SCENE_CLASSES = ["aeroplane", "bird", "boat", "sheep", "train", "tvmonitor"]
FOLDERS = ["cat dog", "bus train", "bicycle motorbike", "cow horse sheep", "aeroplane bird boat"]
NOISY_CLASSES, WRONG_TAGS = ["bird", "car", "cat", "dog", "horse", "person"], 0.1
PHOTOS_A_CLASS = 50
UNSEEN_VAL = {"WSOD.FAST.HEAD_WEIGHTS": "random"}  # the packaged head has learned from val


def register(name: str, dataset: TaggedDataset, records: list[Record]) -> str:
    def annotated(record: Record) -> Record:
        truth = dataset.truth[record["image_id"]]
        rows = zip(truth.boxes.tolist(), truth.classes.tolist(), truth.ignored, strict=True)
        return record | {
            "annotations": [{"bbox": b, "category_id": c, "difficult": d} for b, c, d in rows]
        }

    DatasetCatalog.register(name, lambda: [annotated(record) for record in records])
    MetadataCatalog.get(name).thing_classes = dataset.classes
    return name


def train(cfg: Any, out: Path, values: dict[str, Any]) -> Run:
    return train_run(changed(cfg, {"OUTPUT_DIR": str(out), **values}), resume=True)


def show(runs: dict[str, Run]) -> None:
    """AP on each run's first test set, and CorLoc on its last."""
    columns = {}
    for name, run in runs.items():
        first, last = (run.results()[run.cfg.DATASETS.TEST[i]] for i in (0, -1))
        columns[f"AP{name}"] = [*(x["AP"] for x in first["per_class"].values()), first["mAP"]]
        columns[f"CorLoc{name}"] = [
            *(x["CorLoc"] for x in last["per_class"].values()),
            last["CorLoc"],
        ]
    print(table(["class", *columns], zip([*run.classes, "mean"], *columns.values(), strict=True)))


def voc(cfg: Any, out: Path) -> None:
    run = train(cfg, out, {})
    show({"": run})
    show_sizes(run)


def show_sizes(run: Run) -> None:
    """The share of the test objects that `predict` finds, by the square root of their area."""
    dataset, rows = load_dataset(run.cfg.DATASETS.TEST[0]), []
    detections = stored_detections(run.stage("evaluate"), dataset)
    for record, found in zip(dataset.records, detections, strict=True):
        truth = dataset.truth[record["image_id"]]
        hits = pairwise_iou(truth.boxes, found.boxes.astype(float)) > 0.5
        hits &= truth.classes[:, None] == found.classes
        hits &= found.scores >= run.cfg.WSOD.MIN_SCORE
        sizes = np.sqrt(areas(truth.boxes)) / max(Photo(record["file_name"]).size)
        rows.append(np.column_stack([sizes, hits.any(axis=1)])[~truth.ignored])
    sizes, hit = np.vstack(rows).T
    shares = [100 * hit[np.digitize(sizes, [1 / 16, 1 / 8, 1 / 4]) == i].mean() for i in range(4)]
    print(table(("under 1/16", "to 1/8", "to 1/4", "larger"), [shares], decimals=0))


def some_of_each(split: str, classes: list[str], rng: random.Random) -> TaggedDataset:
    dataset, chosen = load_dataset(f"voc_2007_{split}").with_classes(classes), {}
    for label in range(len(classes)):
        left = [r for r in dataset.records if label in r["tags"] and r["image_id"] not in chosen]
        chosen |= {r["image_id"]: r for r in rng.sample(left, min(PHOTOS_A_CLASS, len(left)))}
    return replace(dataset, records=[chosen[key] for key in sorted(chosen)])


def small_sets(classes: list[str], splits: tuple[str, str]) -> list[str]:
    rng = random.Random(0)
    sets = {f"{' '.join(classes)} {split}": some_of_each(split, classes, rng) for split in splits}
    return [register(name, dataset, dataset.records) for name, dataset in sets.items()]


def scene_sets() -> dict[str, Any]:
    names = small_sets(SCENE_CLASSES, ("train", "val"))
    return {"DATASETS.TRAIN": names[:1], "DATASETS.TEST": names[::-1], **UNSEEN_VAL}


def folders(cfg: Any, out: Path) -> None:
    rows = []
    for classes in FOLDERS:
        data, test = small_sets(classes.split(), ("train", "test"))
        keys = {"DATASETS.TRAIN": [data], "DATASETS.TEST": [test], "WSOD.REPORT": False}
        result = train(cfg, out / classes, keys).results()[test]
        rows.append((classes, result["mAP"], fixed_box_scores(test, 0.8)["mAP"]))
    print(table(("classes", "mAP", "no model"), rows))


def noise(cfg: Any, out: Path) -> None:
    clean, test = small_sets(NOISY_CLASSES, ("train", "test"))
    dataset, rng, wrong = load_dataset(clean), random.Random(0), set()
    out.mkdir(parents=True, exist_ok=True)
    with (noisy := out / "noisy.csv").open("w", newline="") as file:
        csv.writer(file).writerow(("file", "tags"))
        for record in dataset.records:
            tags = [dataset.classes[tag] for tag in record["tags"]]
            others = [name for name in dataset.classes if name not in tags]
            given = {rng.choice(others) if rng.random() < WRONG_TAGS else name for name in tags}
            wrong |= {record["file_name"]} if given != set(tags) else set()
            csv.writer(file).writerow((record["file_name"], ";".join(sorted(given))))
    rows = []
    for name, data, skips in [
        ("clean", clean, True),
        ("noisy", noisy, True),
        ("unchecked", noisy, False),
    ]:
        keys = {"DATASETS.TRAIN": [str(data)], "DATASETS.TEST": [test], "WSOD.REPORT": False}
        run, listed = train(cfg, out / name, keys | {"WSOD.FAST.SKIP_MISTAGGED": skips}), set()
        if (path := run.root / "mistagged.csv").exists():
            listed = {row[0] for row in csv.reader(path.read_text().splitlines()[1:])}
        rows.append((name, run.results()[test]["mAP"], len(listed), len(listed & wrong)))
    print(table(("tags", "mAP", "photos listed", f"among the {len(wrong)} made wrong"), rows))


def scenes(cfg: Any, out: Path) -> None:
    show({"": train(cfg, out, scene_sets())})


def ablation(cfg: Any, out: Path) -> None:
    halves = {"DATASETS.TRAIN": ["voc_2007_train"], "DATASETS.TEST": ["voc_2007_val"], **UNSEEN_VAL}
    sets, rows = {"scenes": scene_sets(), "voc": halves}, []
    for file in sorted((shipped_configs() / "fast_ablation").glob("*.yaml")):
        own = changed(cfg, own_values(file) | {"WSOD.REPORT": False})
        runs = {name: train(own, out / name / file.stem, keys) for name, keys in sets.items()}
        rows.append(
            (file.stem, *(x.results()[x.cfg.DATASETS.TEST[0]]["mAP"] for x in runs.values()))
        )
    print(table(("mAP", *sets), rows))


def backbone_seconds(cfg: Any, records: list[Record]) -> float:
    """A photo, in the engine that training takes on this machine."""
    frozen, mapper = new_model(cfg).for_inference().frozen, WeakDatasetMapper(cfg, False)
    images = [mapper(record)["image"][None] for record in records]
    with torch.no_grad():
        frozen._feature_maps(images[0])
        started = time.perf_counter()
        for image in images:
            frozen._feature_maps(image).cpu()
    return (time.perf_counter() - started) / len(images)


def cost(cfg: Any, out: Path) -> None:
    dataset = load_dataset("voc_2007_trainval")
    records = dataset.records[::5][:1000]
    data = [register("thousand", dataset, records)]
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as folder:
        started = time.perf_counter()
        cold = {"WSOD.CACHE_DIR": f"{folder}/cache", "DATASETS.TRAIN": data, "DATASETS.TEST": data}
        train(cfg, Path(folder, "run"), cold)
        whole = time.perf_counter() - started
    forward = len(records) * backbone_seconds(cfg, records[::10])
    print(f"Whole run {whole:.0f} s, backbone {forward:.0f} s: {whole / forward:.2f} times.")


def memory(cfg: Any, out: Path) -> None:
    short = {f"{stage}SOLVER.STEP_LIMITS": (500, 500) for stage in ("", "WSOD.STAGES.HEAT.")}
    sets = {"DATASETS.TRAIN": ["voc_2007_trainval"] * 10, "DATASETS.TEST": ["voc_2007_val"]}
    train(cfg, out, short | sets)


def fixed_box_scores(name: str, share: float) -> dict[str, Any]:
    """Of each photo's true tags, on a central box with this share of each side."""
    dataset, found = load_dataset(name), []
    for record in dataset.records:
        sides = Photo(record["file_name"]).size[::-1] * 2
        box = (0.5 + share * np.array([-0.5, -0.5, 0.5, 0.5])) * sides
        tags = np.array(record["tags"], np.int64)
        found.append(Detections(np.tile(box, (len(tags), 1)), np.ones(len(tags)), tags))
    return score(dataset, dataset.classes, found)


def no_model(cfg: Any, _: Path) -> None:
    test, trainval = cfg.DATASETS.TEST
    rows = [
        (share, fixed_box_scores(test, share)["mAP"], fixed_box_scores(trainval, share)["CorLoc"])
        for share in (1.0, 0.8)
    ]
    print(table(("share of each side", "mAP", "CorLoc"), rows))


def main() -> None:
    known = {
        f.__name__.replace("_", "-"): f
        for f in (voc, scenes, folders, noise, ablation, cost, memory, no_model)
    }
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("benchmark", choices=list(known))
    parser.add_argument("out", type=Path)
    parser.add_argument("--config", default="fast")
    args, keys = parser.parse_known_args()
    with as_command():
        device = ["MODEL.DEVICE", available_device("cuda")]
        known[args.benchmark](load_config(find_config(args.config), device + keys), args.out)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
