import numpy as np
import pytest
import torch
from helpers import CONFIGS, assert_same_weights, tiny, weights_of

from wsod2_d2 import Detector, WeakDatasetMapper, load_dataset
from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import changed, load_config, stage_config
from wsod2_d2.data.images import Photo
from wsod2_d2.engine.stages import stored_results
from wsod2_d2.modeling.vit import PatchTokens
from wsod2_d2.models import new_model


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_run(tiny("fast", {"OUTPUT_DIR": str(tmp_path_factory.mktemp("fast"))}))


def test_the_detector_gives_what_was_scored(run):
    found = list(stored_results(next(run.stage("evaluate").glob("*/"))))[2]
    instances = Detector.load(run.root)(load_dataset("voc_2012_val").records[2]["file_name"], 0)
    np.testing.assert_allclose(instances.pred_boxes.tensor, found["boxes"], atol=1e-3)


@pytest.mark.parametrize("size", [(16, 16), (3, 3000), (900, 700)])
def test_odd_photos_get_boxes_inside_them(run, size):
    views = {"TEST.AUG.ENABLED": True, "TEST.AUG.MIN_SIZES": (64, 96), "TEST.AUG.MAX_SIZE": 160}
    for changes in ({}, views):
        boxes = Detector.load(run.root, changes)(np.full((*size, 3), 9, np.uint8), 0).pred_boxes
        assert len(boxes) and boxes.inside_box((size[0] + 1, size[1] + 1)).all()


def test_a_second_run_decodes_and_embeds_nothing(run, tmp_path, monkeypatch):
    monkeypatch.setattr(Photo, "_decode", None)
    monkeypatch.setattr(PatchTokens, "forward", None)
    quiet = {"OUTPUT_DIR": str(tmp_path), "WSOD.DRAWINGS": 0, "WSOD.REPORT": False}
    assert_same_weights(run.root, train_run(tiny("fast", quiet)).root)


def test_splitting_the_batch_changes_nothing(run, tmp_path):
    split = {"SOLVER.IMS_PER_PASS": 3, "WSOD.STAGES.HEAT.SOLVER.IMS_PER_PASS": 5}
    other = train_run(tiny("fast", split | {"OUTPUT_DIR": str(tmp_path), "WSOD.REPORT": False}))
    assert_same_weights(run.root, other.root, 1e-4)


def test_the_backbone_in_onnx_runtime_finds_the_same(run, scenes, monkeypatch):
    photo = scenes / "JPEGImages" / "val_0001.jpg"
    expected = Detector.load(run.root)(photo, 0)
    detector = Detector.load(run.root, {"WSOD.NETWORK.ONNX_RUNTIME": True, "MODEL.DEVICE": "cpu"})
    detector(np.zeros((200, 90, 3), np.uint8))
    monkeypatch.setattr(PatchTokens, "forward", None)
    torch.testing.assert_close(
        detector(photo, 0).scores[:5], expected.scores[:5], atol=0, rtol=1e-2
    )


def test_two_equal_views_give_what_one_gives(run, scenes):
    photo = scenes / "JPEGImages" / "val_0001.jpg"
    twice = {"ENABLED": True, "MIN_SIZES": (144, 144), "MAX_SIZE": 144, "FLIP": False}
    one, two = (
        Detector.load(run.root, changes)(photo, 0)
        for changes in ({}, {f"TEST.AUG.{key}": value for key, value in twice.items()})
    )
    torch.testing.assert_close(one.scores, two.scores, atol=0, rtol=1e-4)
    torch.testing.assert_close(one.pred_boxes.tensor, two.pred_boxes.tensor, atol=1e-2, rtol=0)


def test_test_time_augmentation_follows_the_long_side():
    cfg = load_config(CONFIGS / "fast.yaml", ["INPUT.LONG_SIDE", 1344, "TEST.AUG.ENABLED", True])
    assert {max(v.size) for v in WeakDatasetMapper(cfg, False).views((3000, 4000))} == {1344, 1792}


def test_a_run_stores_its_backbone_once(run):
    holders = [key.split("/")[0] for key in weights_of(run.root) if key.endswith(".prefix")]
    assert len(holders) == 1 and holders[0].startswith("backbone-")


@pytest.mark.parametrize("stage", ["HEAT", "train"])
def test_the_heads_work_in_generalized_rcnn_on_a_padded_batch(stage):
    cfg = stage_config(tiny("fast", {"WSOD.PROPOSALS.METHOD": "selective-search"}), stage)
    ours = new_model(cfg).eval()
    stock = new_model(changed(cfg, {"MODEL.META_ARCHITECTURE": "GeneralizedRCNN"})).eval()
    stock.load_state_dict(ours.state_dict())
    photo = Photo(load_dataset("voc_2012_val").records[0]["file_name"])
    sample = WeakDatasetMapper(cfg, False).all_views(photo)
    found, expected = (model([sample])[0]["instances"] for model in (stock, ours))
    torch.testing.assert_close(found.scores[:3], expected.scores[:3], rtol=1e-2, atol=0)

    features, proposals = ours.encode(sample)
    padded = torch.nn.functional.pad(features, (0, 2, 0, 3), value=1.0)
    scores = [ours.roi_heads.score(one, proposals).scores for one in (features, padded)]
    np.testing.assert_allclose(*scores, rtol=1e-4)
