import sys

import numpy as np
import plain
import pytest
import torch
import torchvision
from helpers import random_boxes, run_command
from scipy.ndimage import gaussian_filter

from wsod2_d2.data.scenes import draw_scene
from wsod2_d2.ops.boxes import View, nms
from wsod2_d2.ops.roi_pool import roi_pool
from wsod2_d2.ops.segmentation import PixelGraph, segment_extents


@pytest.mark.parametrize("seed", range(5))
def test_nms_matches_plain_with_tied_scores(seed):
    rng = np.random.default_rng(seed)
    boxes, scores = random_boxes(rng, 80), rng.integers(10, size=80).astype(float)
    expected = plain.nms(boxes.tolist(), scores, 0.5)
    assert nms(boxes, scores, 0.5).tolist() == expected
    assert nms(boxes, scores, 0.5, limit=3).tolist() == expected[:3]


def test_view_scales_then_mirrors():
    view, box = View((100, 200), (50, 400), flipped=True), np.array([[10, 20, 60, 80]], np.float32)
    assert view.apply(box).tolist() == [[280, 10, 380, 40]]
    assert view.undo(view.apply(box)).tolist() == box.tolist()


@pytest.mark.parametrize("device", ["cpu"] + ["cuda"] * torch.cuda.is_available())
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size, stride, channels", [(7, 8, 5), (6, 16, 300), (2, 0.5, 1)])
def test_roi_pool_has_torchvisions_values_and_gradients(size, stride, channels, dtype, device):
    torch.manual_seed(0)
    odd = [[0, 0, 0, 0], [4, 4, 12, 12], [-30, -30, 20, 20], [150, 100, 400, 300], [500, 5, 600, 9]]
    boxes = torch.tensor([*random_boxes(np.random.default_rng(0), 60).tolist(), *odd])
    shape = channels, int(120 / stride), int(160 / stride)
    features = torch.randint(-9, 5, shape).float().requires_grad_()  # many ties
    expected = torchvision.ops.roi_pool(features[None], [boxes], size, 1 / stride)
    ours = features.to(device, dtype)
    pooled = roi_pool(ours, boxes, size, 1 / stride)
    assert pooled.dtype == dtype and torch.equal(pooled.float().cpu(), expected)
    assert torch.equal(roi_pool(ours.detach(), boxes, size, 1 / stride), pooled)
    upstream = torch.randint_like(expected, -2, 3)  # whole numbers sum exactly in any order
    gradients = [torch.autograd.grad(x, features, upstream.to(x)) for x in (pooled, expected)]
    torch.testing.assert_close(*gradients)
    assert roi_pool(ours, boxes[:0], size, 1 / stride).shape == (0, channels, size, size)


def test_segments_are_those_of_scikit_image():
    from skimage.metrics import adapted_rand_error
    from skimage.segmentation import felzenszwalb

    for seed in range(3):
        image = draw_scene(np.random.default_rng(seed))[0]
        ours = PixelGraph(image, 0.8, diagonals=True).segment(300, 100)
        smooth = gaussian_filter(image / 255, (0.8, 0.8, 0), mode="mirror")
        theirs = felzenszwalb(smooth, scale=300, sigma=0, min_size=100)
        assert ours.max() > 4
        assert adapted_rand_error(theirs + 1, ours + 1)[0] < 0.02


def test_segment_extents():
    boxes, sizes = segment_extents(np.array([[0, 0, 1], [2, 0, 1], [2, 2, 2]]))
    assert boxes.tolist() == [[0, 0, 2, 2], [2, 0, 3, 2], [0, 1, 3, 3]]
    assert sizes.tolist() == [3, 2, 4]


def test_pooling_leaves_torchs_thread_count_alone():
    code = "import torch; from wsod2_d2.ops.roi_pool import roi_pool; torch.set_num_threads(1)"
    code += "; roi_pool(torch.rand(2, 9, 9), torch.tensor([[0.0, 0, 8, 8]]), 2, 1.0)"
    code += "; print(torch.get_num_threads())"
    assert run_command([sys.executable, "-c", code]).stdout == "1\n"
