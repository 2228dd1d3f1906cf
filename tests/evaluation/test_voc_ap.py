import numpy as np
import pytest
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from helpers import random_boxes

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.data.records import TaggedDataset, TrueBoxes
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.evaluation.localisation import proposal_recall
from wsod2_d2.structures import Detections

CLASSES = ["a", "b", "c"]


@pytest.mark.parametrize("year", [2007, 2012])
@pytest.mark.parametrize("seed", range(3))
def test_ap_is_detectron2s(year, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(np, "bool", np.bool_, raising=False)
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    tmp_path /= f"VOC{year}"
    rng = np.random.default_rng(seed)
    (tmp_path / "Annotations").mkdir(parents=True)
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    found, lines = [], {name: [] for name in CLASSES}
    ids = [f"{i:03d}" for i in range(40)]
    for image_id in ids:
        boxes = random_boxes(rng, 30)
        objects = "".join(
            f"<object><name>{rng.choice(CLASSES)}</name><pose/><truncated>0</truncated>"
            f"<difficult>{int(rng.random() < 0.2)}</difficult><bndbox><xmin>{x1 + 1}</xmin>"
            f"<ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            for x1, y1, x2, y2 in boxes[: rng.integers(5)].astype(int)
        )
        (tmp_path / f"Annotations/{image_id}.xml").write_text(f"<annotation>{objects}</annotation>")
        scores, classes = rng.random(30) * 1e-4 / np.arange(1, 31), rng.integers(3, size=30)
        found.append(Detections(boxes, scores, classes))
        for (x1, y1, x2, y2), value, label in zip(boxes.tolist(), scores, classes, strict=True):
            lines[CLASSES[label]].append(f"{image_id} {value} {x1 + 1} {y1 + 1} {x2} {y2}")
    listing = tmp_path / "ImageSets/Main/test.txt"
    listing.write_text("\n".join(ids))

    result = score(load_dataset(f"voc_{year}_test"), CLASSES, found)
    for name in CLASSES:
        (tmp_path / f"{name}.txt").write_text("\n".join(lines[name]))
        paths = tmp_path / "{}.txt", tmp_path / "Annotations/{}.xml", listing
        expected = voc_eval(*map(str, paths), name, use_07_metric=year == 2007)[2]
        assert 0.05 < expected < 0.95
        assert result["per_class"][name]["AP"] / 100 == pytest.approx(expected, abs=1e-6)


def test_corloc_and_classes_matched_by_name():
    box, half = [0, 0, 10, 10], [0, 0, 10, 5]
    truth = {
        0: TrueBoxes.from_rows([([50, 50, 60, 60], 0, False), (box, 0, True)]),
        1: TrueBoxes.from_rows([(box, 0, False), (box, 1, False)]),
        2: TrueBoxes.from_rows([(box, 0, True)]),  # not tagged, so not counted
    }
    records = [{"image_id": i, "tags": objects.tags} for i, objects in truth.items()]
    found = [
        Detections(np.array([b], np.float32), np.array([1e-9]), np.array([1]))
        for b in (box, half, half)
    ]
    result = score(TaggedDataset("set", ["cat", "cow"], records, truth), ["dog", "cat"], found)
    assert result["per_class"] == {
        "dog": {"AP": None, "CorLoc": None},
        "cat": {"AP": 0, "CorLoc": 50},
    }
    assert (result["CorLoc"], result["classes_not_trained"]) == (50, ["cow"])


def test_recall_counts_ranked_prefixes():
    truth = [TrueBoxes.from_rows([([0, 0, 10, 10], 0, False), ([20, 20, 30, 30], 0, False)])]
    boxes = np.array([[0, 0, 10, 6]] * 10 + [[20, 20, 30, 30]], np.float32)
    expected = {"IoU 0.5": {10: 0.5, 11: 1}, "IoU 0.7": {10: 0, 11: 0.5}}
    assert proposal_recall([boxes], truth) == expected
