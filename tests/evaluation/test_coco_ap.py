import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.structures import Detections

CATEGORIES = {"dog": 3, "cat": 18, "ant": 40, "bee": 41}  # no bee is annotated
NOTHING = Detections(np.zeros((0, 4), "f4"), np.zeros(0, "f4"), np.zeros(0, int))


@pytest.fixture
def annotations(tmp_path):
    rng = np.random.default_rng(0)
    ids = rng.permutation(30).tolist()
    objects = [
        {
            "id": number,
            "image_id": ids[rng.integers(25)],
            "category_id": int(rng.choice([3, 18, 40])),
            "bbox": rng.uniform(10, 90, 4).round(2).tolist(),
            "area": 100,
            "iscrowd": int(rng.random() < 0.2),
        }
        for number in range(1, 90)
    ]
    content = {
        "info": {},
        "images": [{"id": i, "file_name": f"{n:02}.jpg"} for n, i in enumerate(ids)],
        "categories": [{"id": i, "name": name} for name, i in CATEGORIES.items()],
        "annotations": objects,
    }
    (tmp_path / "boxes.json").write_text(json.dumps(content))
    return str(tmp_path / "boxes.json")


def test_equals_pycocotools_with_crowds_ties_and_empty_images(annotations):
    rng = np.random.default_rng(1)
    dataset = load_dataset(annotations).with_classes(list(CATEGORIES))
    found, results = [], []
    for record in dataset.records:
        truth = dataset.truth[record["image_id"]]
        boxes = np.vstack([truth.boxes, truth.boxes, [[20, 20, 60, 60]] * 2])
        boxes = (boxes + rng.uniform(-4, 4, boxes.shape)).astype(np.float32)
        labels = np.concatenate([truth.classes, truth.classes, rng.integers(4, size=2)])
        scores = rng.integers(1, 6, len(boxes)) / 5
        found.append(Detections(boxes, scores, labels))
        results += [
            {
                "image_id": record["image_id"],
                "category_id": list(CATEGORIES.values())[label],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": value,
            }
            for (x1, y1, x2, y2), label, value in zip(boxes.tolist(), labels, scores, strict=True)
        ]
    original = COCO(annotations)
    judge = COCOeval(original, original.loadRes(results), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    ours = score(load_dataset(annotations), list(CATEGORIES), found)
    assert [ours["AP"], ours["mAP"], ours["AP75"]] == pytest.approx(100 * judge.stats[:3])
    assert 0 < ours["AP75"] < ours["mAP"] < 100
    assert ours["per_class"]["bee"] == {"AP": None, "CorLoc": None}


def test_no_detections_score_zero(annotations):
    result = score(load_dataset(annotations), ["Cat"], [NOTHING] * 30)
    assert (result["mAP"], result["AP"], result["classes_not_trained"]) == (0, 0, ["ant", "dog"])


def test_without_true_boxes_there_are_no_figures(tmp_path):
    (tmp_path / "tags.csv").write_text("file,tags\na.jpg,cat\n")
    result = score(load_dataset(str(tmp_path / "tags.csv")), ["cat"], [NOTHING])
    assert (result["mAP"], result["CorLoc"]) == (None, None)
    assert result["per_class"] == {"cat": {"AP": None, "CorLoc": None}}
