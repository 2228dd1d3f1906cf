"""Runs written by each released format. Every later release must open them, and detect the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from wsod2_d2 import Detector
from wsod2_d2.engine.solver import with_schedule
from wsod2_d2.review.box_file import Box, BoxFile, Checked
from wsod2_d2.run_folder import Run

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    "run",
    [
        "format-1/wsod2",
        "format-1/fast",
        "format-1/fast-votes",
        "format-2/zldn-tokens",
        "format-3/fast-boxes",
        "format-4/fast",
    ],
)
def test_opens_and_detects_as_it_did(run):
    expected = json.loads((STORED / run / "expected.json").read_text())
    found = Detector.load(STORED / run)(STORED / "scene.png", 0)[: len(expected["scores"])]
    assert found.pred_classes.tolist() == expected["classes"]
    np.testing.assert_allclose(found.scores, expected["scores"], atol=2e-3)
    np.testing.assert_allclose(found.pred_boxes.tensor, expected["boxes"], atol=0.5)


def test_a_format_1_config_keeps_its_meaning(tmp_path):
    root = shutil.copytree(STORED / "format-1/fast", tmp_path / "run")
    stored = yaml.safe_load((root / "config.yaml").read_text())
    stored["SOLVER"] |= {"EPOCHS": 2.0, "STEP_LIMITS": [1000, 1000]}
    stored["SOLVER"] |= {"WARMUP_ITERS": 2400, "MAX_ITER": 80000}
    stored["WSOD"]["CACHE_FROZEN"] = "regions"
    (root / "config.yaml").write_text(yaml.safe_dump(stored))
    cfg = Run.open(root).cfg
    assert with_schedule(cfg, 100).SOLVER.WARMUP_ITERS == 30
    assert cfg.WSOD.CACHE_FROZEN == "maps"
    assert cfg.WSOD.REFINE.LR_FACTOR == 1 and not cfg.WSOD.FAST.VOTES


def test_a_fast_run_of_format_2_keeps_its_head_and_proposals(tmp_path):
    root = shutil.copytree(STORED / "format-1/fast-votes", tmp_path / "run")
    before = Detector.load(root)(STORED / "scene.png", 0).scores
    manifest = json.loads((root / "run.json").read_text())
    (root / "run.json").write_text(json.dumps(manifest | {"format": 2}))
    assert Detector.load(root)(STORED / "scene.png", 0).scores.tolist() == before.tolist()


def test_stored_boxes_open_whole():
    first, set_aside = "a" * 32, "b" * 32
    file = BoxFile(STORED / "review-boxes-1.json", [], {first: "a.jpg", set_aside: "b.jpg"})
    assert file.photos() == {
        first: Checked((90, 120), (Box("cat", (1.5, 2, 30, 40.25)),), ("dog",), ("owl",)),
        set_aside: Checked((50, 60), (Box("owl", (3, 4, 5, 6), crowd=True),), (), ()),
    }
