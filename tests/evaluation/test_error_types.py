import numpy as np

from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.evaluation.error_types import error_types
from wsod2_d2.evaluation.voc_ap import rank
from wsod2_d2.structures import Detections


def test_error_types():
    places = [[100 * i, 0, 100 * i + 50, 50] for i in range(9)]
    rows = [(box, 0, False) for box in places[:5]] + [(places[5], 1, False), (places[6], 2, False)]
    truth = TrueBoxes.from_rows([*rows, (places[7], 0, True)])
    boxes = [places[7], places[0], [100, 0, 120, 50], places[5], places[6], places[8], places[2]]
    found = Detections(np.float32(boxes), -np.arange(7.0), np.zeros(7, int))
    counts = error_types([found], [truth], ["cat", "dog", "car"], rank([found], [truth], 3))["cat"]
    assert counts == {"correct": 1, "localisation": 1, "similar": 1, "other": 1, "background": 1}
