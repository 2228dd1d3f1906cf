from types import SimpleNamespace

import numpy as np
import pytest

from wsod2_d2 import load_dataset
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.evaluation.error_types import error_types
from wsod2_d2.evaluation.voc_ap import rank
from wsod2_d2.report.class_checks import Case, check_class
from wsod2_d2.structures import Detections

SCATTERED = [[12 * i, 10, 12 * i + 20, 40] for i in range(1, 7)]


@pytest.mark.parametrize(
    "boxes, score_when_hidden, doubts",
    [
        (SCATTERED, 0.1, []),
        (SCATTERED, 0.8, ["hidden"]),
        ([[0, 0, 144, 112]] * 6, 0.1, ["fill the frame", "much the same"]),
        ([[0, 0, 144, 30], [0, 0, 30, 112], [0, 80, 144, 112]] * 2, 0.1, ["hug the border"]),
        ([[15, 12, 130, 100]] * 6, 0.1, ["much the same"]),
    ],
)
def test_each_sign_raises_its_doubt(boxes, score_when_hidden, doubts):
    photo, shown = Photo(load_dataset("voc_2012_val").records[0]["file_name"]), []
    after = Detections(np.zeros((1, 4)), np.array([score_when_hidden]), np.array([0]))
    detector = SimpleNamespace(detect_in=lambda photo: shown.append(photo) or after)
    cases = [Case(photo, 0, box, 0.9, box[None], 0, None) for box in np.float32(boxes)]
    found = check_class(detector, cases)["doubts"]
    assert all(words in text for words, text in zip(doubts, found, strict=True))
    x1, y1, x2, y2 = boxes[0]
    assert np.ptp(shown[0].pixels(shown[0].size)[y1:y2, x1:x2]) == 0


def test_error_types():
    places = [[100 * i, 0, 100 * i + 50, 50] for i in range(9)]
    rows = [(box, 0, False) for box in places[:5]] + [(places[5], 1, False), (places[6], 2, False)]
    truth = TrueBoxes.from_rows([*rows, (places[7], 0, True)])
    boxes = [places[7], places[0], [100, 0, 120, 50], places[5], places[6], places[8], places[2]]
    found = Detections(np.float32(boxes), -np.arange(7.0), np.zeros(7, int))
    counts = error_types([found], [truth], ["cat", "dog", "car"], rank([found], [truth], 3))["cat"]
    assert counts == {"correct": 1, "localisation": 1, "similar": 1, "other": 1, "background": 1}
