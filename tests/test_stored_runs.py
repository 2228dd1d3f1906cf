"""Runs written by each released format. Every later release must open them, and detect the same."""

import json
from pathlib import Path

import numpy as np
import pytest

from wsod2_d2 import Detector

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("run", ["format-1/wsod2", "format-1/fast", "format-1/fast-votes"])
def test_opens_and_detects_as_it_did(run):
    expected = json.loads((STORED / run / "expected.json").read_text())
    found = Detector.load(STORED / run)(STORED / "scene.png", 0)[: len(expected["scores"])]
    assert found.pred_classes.tolist() == expected["classes"]
    np.testing.assert_allclose(found.scores, expected["scores"], atol=2e-3)
    np.testing.assert_allclose(found.pred_boxes.tensor, expected["boxes"], atol=0.5)
