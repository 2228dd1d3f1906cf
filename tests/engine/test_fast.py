import json

import numpy as np
import pytest
import timm
import torch
from helpers import assert_same_weights, tiny

from wsod2_d2 import Detector, load_dataset
from wsod2_d2.cli.parser import main
from wsod2_d2.data.images import Photo
from wsod2_d2.engine.jobs import train_run
from wsod2_d2.engine.stages import stored_results
from wsod2_d2.mining.token_heat import diffuse, hot_boxes
from wsod2_d2.modeling.losses import pooled_logits, soft_detection_losses
from wsod2_d2.modeling.roi_heads.light import _coverage
from wsod2_d2.modeling.token_scenes import TokenScene
from wsod2_d2.modeling.vit import PatchTokens
from wsod2_d2.proposals.feature_regions import feature_regions


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_run(tiny("fast", {"OUTPUT_DIR": str(tmp_path_factory.mktemp("fast"))}))


@pytest.mark.parametrize("name", ["vit_small_patch14_reg4_dinov2", "vit_small_patch14_dinov2"])
@torch.no_grad()
def test_patch_tokens_are_timms_at_any_size(name):
    torch.manual_seed(0)
    vit = timm.create_model(name, depth=2, dynamic_img_size=True, init_values=1).eval()
    vit.pos_embed.normal_()
    for rows, columns in [(3, 5), (37, 20), (4, 45)]:
        image = torch.randn(1, 3, rows * 14, columns * 14)
        expected = vit.forward_features(image)[:, vit.num_prefix_tokens :]
        torch.testing.assert_close(
            PatchTokens(vit)(image).flatten(2).mT, expected, atol=1e-4, rtol=0
        )


def test_feature_regions_follow_tokens_across_colours():
    tokens = np.zeros((10, 12, 2), np.float16)
    tokens[..., 0] = 1
    tokens[2:6, 3:9] = 0, 1
    guide = np.random.default_rng(0).integers(256, size=(10, 12, 3), dtype=np.uint8)
    boxes, _ = feature_regions(tokens, guide.repeat(7, 0).repeat(7, 1), 3)
    assert np.abs(boxes - [3, 2, 9, 6]).max(axis=1).min() < 0.3


def test_pooling_and_diffusion_match_plain():
    torch.manual_seed(0)
    logits, tokens = torch.randn(1, 9, 3), torch.randn(9, 4)
    shares = logits[0].softmax(1)
    for c in range(3):
        covered = sum(shares[:, c]) / 9
        mean = sum(shares[:, c] * logits[0, :, c]) / (sum(shares[:, c]) + 0.009)
        expected = mean + (1 - covered) ** 3 * torch.log(0.01 + covered)
        assert pooled_logits(logits)[0, c] == pytest.approx(expected, abs=1e-5)
    for i, token in enumerate(tokens):
        weights = torch.stack([torch.cosine_similarity(token, t, 0) / 0.1 for t in tokens]).exp()
        torch.testing.assert_close(diffuse(shares, tokens, 1)[i], weights @ shares / weights.sum())


def test_soft_targets_follow_the_overlap():
    logits, classes = torch.tensor([[[0.5, 0.2, 0.3]] * 3]).log(), torch.zeros(1, 3, dtype=int)
    overlaps, deltas = torch.tensor([[0.2, 0.55, 0.9]]), torch.ones(1, 3, 4)
    losses = soft_detection_losses(logits, deltas, deltas * 0, classes, overlaps)
    assert losses["loss_cls"] == pytest.approx(-1.5 * np.log(0.3 * 0.5) / 3)
    assert losses["loss_box"] == pytest.approx(0.5 * 2 * 4 * 0.85 / 3)


def test_cells_are_exact_area_averages():
    cells, whole = _coverage(torch.tensor([[0.5]]), torch.tensor([[5.5]]), torch.arange(6))
    assert whole[0, 0].tolist() == pytest.approx([0.1, 0.2, 0.2, 0.2, 0.2, 0.1])
    assert cells[0, 0, 0].tolist() == pytest.approx([0.4, 0, 0, 0, 0, 0])  # the rest is outside
    assert cells[0, 0, 2].tolist() == pytest.approx([0, 1 / 3, 2 / 3, 0, 0, 0])


def test_small_hot_parts_are_no_seeds():
    heat = np.zeros((20, 20))
    heat[:2, :2], heat[5:10, :4], heat[10:, 10:] = 1, 0.6, 0.5
    assert hot_boxes(heat, 0.5, 0.2).tolist() == [[10, 10, 20, 20], [0, 5, 4, 10]]


def test_a_pasted_twin_lies_where_its_box_says():
    tokens, twins = torch.zeros(20, 30, 1), 0
    tokens[6:14, 12:18] = 1
    box = np.array([[12, 6, 18, 14]], np.float32)
    scene = TokenScene(tokens, box, box, np.array([2]), tokens.numpy()[None, ..., 0] > 0)
    for seed in range(10):
        changed = scene.augmented(np.random.default_rng(seed), paste=1)
        painted = np.zeros((20, 30), bool)
        for x1, y1, x2, y2 in changed.seeds.round().astype(int):
            painted[y1:y2, x1:x2] = True
        assert np.array_equal(changed.tokens[..., 0] > 0, painted)
        twins += changed.classes.tolist() == [2, 2]
    assert twins > 5 and tokens.sum() == 48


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


@torch.no_grad()
def test_onnx_runtime_agrees_at_several_sizes(run, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    main(["export", str(run.root), "--out", str(tmp_path / "model.onnx")])
    backbone, head = (
        onnxruntime.InferenceSession(tmp_path / name) for name in ("model.onnx", "model.head.onnx")
    )
    assert json.loads(head.get_modelmeta().custom_metadata_map["classes"]) == run.classes
    model = Detector.load(run.root).models[0]
    for height, width, count in [(48, 64, 1), (160, 96, 7), (240, 400, 30)]:
        image, corners = torch.rand(1, 3, height, width) * 255, torch.rand(count, 2) * 40
        proposals = torch.cat([corners, corners + torch.rand(count, 2) * width + 2], dim=1)
        expected = model.backbone(image)["features"]
        (tokens,) = backbone.run(None, {"image": image.numpy()})
        np.testing.assert_allclose(tokens, expected, atol=1e-4)
        outputs = head.run(None, {"tokens": tokens, "proposals": proposals.numpy()})
        for ours, theirs in zip(
            model.roi_heads.refine(expected[0], proposals), outputs, strict=True
        ):
            np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-4)


def test_splitting_the_batch_changes_nothing(run, tmp_path):
    split = {"SOLVER.IMS_PER_PASS": 3, "WSOD.STAGES.HEAT.SOLVER.IMS_PER_PASS": 5}
    other = train_run(tiny("fast", split | {"OUTPUT_DIR": str(tmp_path), "WSOD.REPORT": False}))
    assert_same_weights(run.root, other.root, 1e-4)
