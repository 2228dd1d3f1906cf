import numpy as np
import pytest

from wsod2_d2.data.records import TaggedDataset, TrueBoxes
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.structures import Detections
from wsod2_d2.tables import results_table

BOX, CLASSES = [0, 0, 10, 10], ["cat", "dog"]


def scored(photos, rule="area"):
    """Each photo is (tags, boxed classes). Both classes are found in it, later photos' surer."""
    records = [{"image_id": i, "tags": tags} for i, (tags, _) in enumerate(photos)]
    truth = {
        i: TrueBoxes.from_rows([(BOX, label, False) for label in boxed])
        for i, (_, boxed) in enumerate(photos)
    }
    found = [
        Detections(np.array([BOX, BOX], np.float32), np.full(2, i + 1.0), np.arange(2))
        for i in range(len(photos))
    ]
    return score(TaggedDataset("set", CLASSES, records, truth, rule), CLASSES, found)


@pytest.mark.parametrize("rule", ["area", "coco"])
def test_a_boxed_sample_scores_as_it_would_alone(rule):
    sample = [([0], [0]), ([1], [1])]
    result = scored(sample + [([0], []), ([1], []), ([], [])] * 5, rule)
    assert result | {"images_left_out": 0} == scored(sample, rule)
    assert result["mAP"] == pytest.approx(75)
    assert "Scored on 2 photos. The other 15 have no true box" in results_table(result)


def test_a_tag_without_a_box_leaves_its_photo_out_of_that_class_alone():
    result = scored([([0], [0]), ([1], [1]), ([0, 1], [1])])
    assert [x["AP"] for x in result["per_class"].values()] == pytest.approx([50, 100])
    assert result["left_out_by_class"] == {"cat": 1}
    assert "cat (1)" in results_table(result)


def test_negatives_count_where_most_photos_have_boxes():
    result = scored([([0], [0]), ([0], [0]), ([0], []), ([], [])])
    assert (result["images"], result["mAP"]) == (3, pytest.approx(200 / 3))
