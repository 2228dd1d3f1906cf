import numpy as np
import plain
import pytest
from helpers import random_boxes

from wsod2_d2.mining.heat_maps import heat_map, hottest_box
from wsod2_d2.papers.assignment import UNUSED, assign, label_proposals
from wsod2_d2.papers.difficulty import mean_energy_accumulated, split_into_folds
from wsod2_d2.papers.seeds import ConfidentBoxes, TopPercent, find_seeds, top_box

RULES = {"top": top_box, "confident": ConfidentBoxes(), "top-percent": TopPercent()}
RNG = np.random.default_rng(0)
SCORES = {
    "random": RNG.random(200),
    "peaked": (RNG.random(200) ** 40).astype(np.float32),
    "uniform": np.full(200, 0.1, np.float32),
    "one proposal": np.array([0.3]),
    "all zero": np.zeros(200),
    "trailing zeros": np.array([0.1] * 3 + [0.0] * 50),
}


@pytest.mark.parametrize("kind", RULES)
@pytest.mark.parametrize("seed", range(8))
def test_mining_matches_plain(kind, seed):
    rng = np.random.default_rng(seed)
    boxes, scores = random_boxes(rng, 70), rng.random((70, 4)) * rng.choice([0.6, 1], 4)
    tags = np.sort(rng.choice(4, seed % 4, replace=False))
    found = assign(boxes, find_seeds(boxes, scores, tags, RULES[kind]), 4, 0.5)
    assert tuple(x.tolist() for x in found) == plain.mine(boxes.tolist(), scores, tags, 4, kind)


@pytest.mark.parametrize("name", SCORES)
def test_meas_matches_plain(name):
    assert mean_energy_accumulated(SCORES[name]) == pytest.approx(plain.meas(SCORES[name]))


def test_meas_of_known_cases():
    assert mean_energy_accumulated(SCORES["uniform"]) == pytest.approx(1 / 200)
    assert mean_energy_accumulated(SCORES["one proposal"]) == 1
    assert mean_energy_accumulated(SCORES["all zero"]) == 0


@pytest.mark.parametrize("name", SCORES)
def test_heat_map_matches_painting(name):
    scores, size = SCORES[name], (120, 160)
    boxes = random_boxes(np.random.default_rng(1), len(scores))
    expected = plain.heat_map(boxes, scores, size)
    np.testing.assert_allclose(heat_map(boxes, scores, size), expected, atol=1e-9)


def test_mined_box_is_the_largest_hot_part_and_not_the_hottest():
    boxes = np.array([[0, 0, 10, 10], [30, 20, 70, 50], [20, 15, 80, 60]], np.float32)
    heat = heat_map(boxes, np.array([1, 0.4, 0.2]), (60, 80))
    assert hottest_box(heat).tolist() == [30, 20, 70, 50]
    assert hottest_box(heat * 0).tolist() == [0, 0, 80, 60]


def test_folds_are_cut_within_each_class():
    ease = np.array([0.9, 0.8, 0.7, 0.6, 0.01, 0.03, 0.02, 0.5])
    classes = np.array([0, 0, 0, 0, 1, 1, 1, 2])
    assert split_into_folds(ease, classes, 3).tolist() == [1, 1, 2, 3, 3, 1, 2, 1]


@pytest.mark.parametrize("seed", range(5))
def test_fast_rcnn_labels_match_plain(seed):
    boxes = random_boxes(np.random.default_rng(seed), 103)
    mined, classes, admitted = boxes[:3], np.array([4, 1, 2]), np.array([False, True, True])
    expected = []
    for box in boxes.tolist():
        pending, *overlaps = (plain.iou(box, other) for other in mined.tolist())
        label = classes[1 + np.argmax(overlaps)] if max(overlaps) >= 0.5 else 5
        expected.append(UNUSED if pending >= 0.5 or max(overlaps) < 0.1 else label)
    assert label_proposals(boxes, mined, classes, admitted, background=5)[0].tolist() == expected
