import numpy as np
import plain
import pytest
import timm
import torch
from torchvision.ops import box_iou, generalized_box_iou

from wsod2_d2.fast.augmentation import TokenPhoto
from wsod2_d2.fast.components import hot_components, hot_instances
from wsod2_d2.fast.detector_head import agreement
from wsod2_d2.fast.losses import dense_losses, detection_losses, pooled_logits
from wsod2_d2.fast.splitting import ComponentScatter
from wsod2_d2.fast.thresholds import EdgeContrasts
from wsod2_d2.modeling.selection import Selection
from wsod2_d2.modeling.vit import PatchTokens
from wsod2_d2.ops.area_pooling import cell_weights, rectangle_means
from wsod2_d2.ops.box_tensors import generalised_iou, tensor_iou
from wsod2_d2.ops.diffusion import diffuse
from wsod2_d2.proposals.feature_regions import feature_regions
from wsod2_d2.structures import Scored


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
        assert pooled_logits(logits)[0, c] == pytest.approx(expected.item(), abs=1e-5)
    for i, token in enumerate(tokens):
        weights = torch.stack([torch.cosine_similarity(token, t, 0) / 0.1 for t in tokens]).exp()
        torch.testing.assert_close(diffuse(shares, tokens, 1)[i], weights @ shares / weights.sum())


@pytest.mark.parametrize(("unboxed", "no_box"), [([False, False], 0.3), ([False, True], 0.5)])
def test_soft_targets_follow_the_overlap(unboxed, no_box):
    logits, classes = torch.tensor([[[0.5, 0.2, 0.3]] * 3]).log(), torch.zeros(1, 3, dtype=int)
    moved, seeds = (torch.tensor([[[0.0, 0, side, 2]] * 3]) for side in (1, 4))
    given, unboxed = (logits, moved, seeds, classes), torch.tensor([unboxed])
    losses = detection_losses(*given, torch.tensor([[0.2, 0.55, 0.9]]), unboxed)
    assert losses["loss_cls"] == pytest.approx(-1.5 * np.log(no_box * 0.5) / 3)
    assert losses["loss_box"] == pytest.approx(3 * 2 * 0.75 / 3)
    losses = dense_losses(*given, torch.tensor([[True, False, False]]), unboxed)
    assert losses["loss_dense_cls"] == pytest.approx(-0.5 * np.log(0.5 * no_box**2) / 3)
    assert losses["loss_dense_box"] == pytest.approx(2 * 0.75)


def test_overlaps_on_a_device_are_torchvisions():
    corners = torch.from_numpy(np.random.default_rng(0).uniform(0, 9, (2, 30, 2, 2)))
    a, b = corners.cumsum(dim=2).flatten(2)
    for ours, theirs in ((tensor_iou, box_iou), (generalised_iou, generalized_box_iou)):
        torch.testing.assert_close(ours(a[:, None], b), theirs(a, b), atol=1e-4, rtol=0)


def test_patches_agree_with_their_object_and_not_with_a_part_or_a_group():
    left, right, both, part = [0, 0, 4, 4], [4, 0, 8, 4], [0, 0, 8, 4], [0, 0, 2, 2]
    boxes, voted = torch.tensor([left, both, part]), torch.tensor([left, right] * 16)
    factors = agreement(boxes, voted, torch.tensor([[1.0, 0]] * 32))
    for box, factor in zip(boxes.tolist(), factors[:, 0], strict=True):
        votes = sum(plain.iou(box, vote) ** 3 for vote in voted.tolist())
        assert factor == pytest.approx((votes / (box[2] * box[3] + 2) + 0.01) ** 0.4)
    assert factors[0, 0] > 2 * max(factors[1:, 0].max(), factors[:, 1].max())


def test_only_a_nested_detection_of_the_same_class_loses_score():
    boxes = np.float32([[0, 0, 50, 50], [5, 5, 20, 20], [45, 0, 90, 50], [20, 20, 40, 40]])
    scores = np.float32([[0.9, 0], [0.8, 0], [0.6, 0], [0, 0.7]])
    found = Selection(nested_factor=0.5)(Scored(scores, boxes[:, None]), (100, 100))
    assert found.scores.tolist() == pytest.approx([0.9, 0.7, 0.6, 0.4])
    assert found.boxes.tolist() == boxes[[0, 3, 2, 1]].tolist()


def tokens_of(rng, boxes):
    """Channel 0 follows an object's centre. The others vary more, but within objects."""
    tokens, masks = rng.normal(0, 3, (12, 24, 16)), np.zeros((len(boxes), 12, 24), bool)
    for mask, (x1, y1, x2, y2) in zip(masks, boxes, strict=True):
        mask[y1:y2, x1:x2] = True
        tokens[mask, 0] = x1 + x2
    return tokens.astype(np.float32), masks


@pytest.mark.parametrize("pairs", [True, False])
def test_separate_objects_teach_how_to_cut_touching_ones(pairs):
    rng, statistics = np.random.default_rng(0), ComponentScatter(16)
    for x in rng.integers(0, 8 if pairs else 18, 60):
        statistics.add(*tokens_of(rng, [(x, 2, x + 5, 9), (x + 11, 3, x + 16, 8)][: 1 + pairs]), 0)
    for boxes in ([[2, 1, 11, 10], [11, 3, 18, 10]], [[2, 1, 18, 10]]):
        tokens, masks = tokens_of(rng, boxes)
        hot = masks.any(axis=0).repeat(7, 0).repeat(7, 1)
        found = hot_instances(hot, tokens @ statistics.directions(), 4.3, 0.1)
        np.testing.assert_allclose(found.boxes / 7, boxes, atol=0.6)
        assert np.array_equal(found.masks, masks)


def test_with_nothing_to_learn_from_nothing_is_cut():
    tokens, masks = tokens_of(np.random.default_rng(0), [(2, 1, 11, 10), (11, 3, 18, 10)])
    found = hot_instances(masks.any(axis=0), tokens @ ComponentScatter(16).directions(), 4.3, 0.1)
    assert found.boxes.tolist() == [[2, 1, 18, 10]]


def test_the_sharpest_level_is_at_the_objects_edge():
    tokens, heat = np.float32([[[1, 0]] * 12] * 12), np.full((12, 12), 0.05, np.float32)
    tokens[2:10, 2:10], heat[2:10, 2:10], heat[5:7, 5:7] = (0, 1), 0.21, 1
    contrasts = EdgeContrasts(2)
    contrasts.add(tokens, [heat.repeat(7, 0).repeat(7, 1)], [0])
    assert contrasts.sharpest().tolist() == pytest.approx([0.2, 0.5])


def test_cells_are_exact_area_averages():
    cells = cell_weights(torch.tensor(0.5), torch.tensor(5.5), 6, (-0.25, 0, 0.2, 0.5))
    assert cells[0].tolist() == pytest.approx([0.4, 0, 0, 0, 0, 0])  # the rest is outside
    assert cells[2].tolist() == pytest.approx([0, 1 / 3, 2 / 3, 0, 0, 0])
    whole = rectangle_means(torch.eye(6)[None], torch.tensor([[0.5, 0, 5.5, 1]]))
    assert whole[0].tolist() == pytest.approx([0.1, 0.2, 0.2, 0.2, 0.2, 0.1])


def test_small_hot_parts_are_no_seeds():
    heat = np.zeros((20, 20))
    heat[:2, :2], heat[5:10, :4], heat[10:, 10:] = 1, 0.6, 0.5
    assert hot_components(heat >= 0.5, (4, 4), 0.2).boxes.tolist() == [
        [10, 10, 20, 20],
        [0, 5, 4, 10],
    ]


def test_a_pasted_twin_lies_where_its_box_says():
    tokens, twins = torch.zeros(20, 30, 1), 0
    tokens[6:14, 12:18] = 1
    box = np.array([[12, 6, 18, 14]], np.float32)
    scene = TokenPhoto(tokens, box, box, np.array([2]), tokens.numpy()[None, ..., 0] > 0)
    for seed in range(10):
        changed = scene.augmented(np.random.default_rng(seed), paste=1)
        painted = np.zeros((20, 30), bool)
        for x1, y1, x2, y2 in changed.boxes.round().astype(int):
            painted[y1:y2, x1:x2] = True
        assert np.array_equal(changed.tokens[..., 0] > 0, painted)
        assert np.array_equal(changed.masks.sum(axis=0), painted)
        patches, owners = changed.sample_patches(np.random.default_rng(seed), width=32)
        rows, columns = np.divmod(patches, 32)
        assert np.array_equal(painted[rows, columns], owners >= 0)
        assert changed.masks[owners, rows, columns][owners >= 0].all()
        twins += changed.classes.tolist() == [2, 2]
    assert twins > 5 and tokens.sum() == 48
