from itertools import product

import numpy as np
import pytest
import torch
from helpers import CONFIGS, tiny
from safetensors.torch import load_file

from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import load_config
from wsod2_d2.errors import UserError
from wsod2_d2.fast.network import LightHead
from wsod2_d2.fast.pretrained import PACKAGED_HEAD, load_starting_weights, starting_weights
from wsod2_d2.fast.similarity import SelfSimilarity
from wsod2_d2.models import new_model
from wsod2_d2.proposals.patch_regions import patch_regions


def cosine(a, b):
    return float(a @ b / a.norm() / b.norm())


def test_similarity_around_patches_matches_plain():
    torch.manual_seed(0)
    tokens, patches = torch.randn(2, 9, 14, 64), torch.tensor([[0, 33], [125, 60]])
    found = SelfSimilarity(tokens).around_patches(patches) / 3 + 0.45
    steps = [step for step in product((-1, 0, 1), repeat=2) if any(step)]
    for photo, place in product(range(2), repeat=2):
        y, x = divmod(int(patches[photo, place]), 14)
        others = [(y + b * far, x + a * far) for far in (1, 2, 3, 5, 8, 12, 17) for a, b in steps]
        expected = [
            cosine(tokens[photo, y, x], tokens[photo, i, j]) if 0 <= i < 9 and 0 <= j < 14 else 0
            for i, j in others
        ]
        assert found[photo, place].tolist() == pytest.approx(expected, abs=1e-3)


def test_similarity_around_boxes_matches_plain():
    torch.manual_seed(0)
    tokens = torch.randn(6, 7, 64) + 1
    # At 100 pixels a patch, every cut of this box falls between pixels.
    pixels = tokens.repeat_interleave(100, 0).repeat_interleave(100, 1)
    core = pixels[160:340, 280:520].mean(dim=(0, 1))
    likeness = np.pad(torch.cosine_similarity(pixels, core, dim=2), 100)
    shares = np.array([-40, -15, 0, 12, 30, 50, 70, 88, 100, 115, 140])
    rows, columns = 200 + 3 * shares, 300 + 4 * shares
    expected = [
        likeness[rows[i] : rows[i + 1], columns[j] : columns[j + 1]].mean()
        for i, j in product(range(10), repeat=2)
    ]
    found = SelfSimilarity(tokens[None]).around_boxes(torch.tensor([[[2.0, 1, 6, 4]]]))
    assert (found[0, 0] / 3 + 0.45).tolist() == pytest.approx(expected, abs=1e-3)


def objects_on_a_grid(size, boxes, seed=0):
    rng = np.random.default_rng(seed)
    tokens = np.tile(rng.normal(size=32), (*size, 1))
    for x1, y1, x2, y2 in boxes:
        tokens[y1:y2, x1:x2] = rng.normal(size=32)
    return torch.from_numpy(tokens + rng.normal(0, 0.1, tokens.shape)).float()


@pytest.mark.parametrize("seed", range(3))
def test_patch_regions_find_touching_objects_to_the_patch(seed):
    boxes = [[3, 2, 10, 9], [10, 3, 15, 12], [18, 13, 23, 20]]
    found = patch_regions(objects_on_a_grid((21, 26), boxes, seed), 300).tolist()
    assert all(box in found for box in boxes)
    assert found[0] == [0, 0, 26, 21] and len(set(map(tuple, found))) == len(found)


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (3, 40)])
def test_patch_regions_of_a_blank_or_tiny_photo_lie_in_it(size):
    found = patch_regions(torch.ones(*size, 8), 5)
    assert 1 <= len(found) <= 5 and found[0].tolist() == [0, 0, *size[::-1]]


def test_the_packaged_head_serves_any_classes():
    head = LightHead(384, 3, dense=True, similarity=True)
    load_starting_weights(
        head, load_config(CONFIGS / "fast.yaml", ["MODEL.ROI_HEADS.NUM_CLASSES", 3])
    )
    stored = load_file(PACKAGED_HEAD)
    rows = stored["roi_heads.head.predictors.weight"]
    assert torch.equal(head.narrow.weight, stored["roi_heads.head.narrow.weight"])
    assert torch.equal(head.predictors.weight[3:], rows[20:])
    torch.testing.assert_close(head.predictors.weight[:3], rows[:20].mean(0).expand(3, -1))
    assert PACKAGED_HEAD.stat().st_size < 2.5e6


@pytest.mark.parametrize(
    "keys",
    [
        ["WSOD.NETWORK.NAME", "vit_small_patch14_dinov2.lvd142m"],
        ["WSOD.NETWORK.WEIGHTS", "random"],
        ["WSOD.FAST.HEAD_WEIGHTS", "random"],
    ],
)
def test_other_tokens_get_no_packaged_head(keys):
    assert starting_weights(load_config(CONFIGS / "fast.yaml", keys)) is None


def test_the_packaged_head_learns_from_no_boxes():
    assert not load_config(CONFIGS / "pretrained_head.yaml").WSOD.BOXES


def test_a_head_starts_from_another_runs(tmp_path):
    run = train_run(tiny("fast", {"OUTPUT_DIR": str(tmp_path), "WSOD.REPORT": False}))
    start = {"WSOD.FAST.HEAD_WEIGHTS": str(run.weights("train")), "MODEL.ROI_HEADS.NUM_CLASSES": 7}
    head = new_model(tiny("fast", start)).roi_heads.head
    assert torch.equal(
        head.mix.weight, load_file(run.weights("train"))["roi_heads.head.mix.weight"]
    )
    with pytest.raises(UserError, match="misshapen"):
        new_model(tiny("fast", start | {"WSOD.FAST.HEAD_WEIGHTS": str(PACKAGED_HEAD)}))
