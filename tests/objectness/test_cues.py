import numpy as np
import plain
import pytest
from helpers import random_boxes

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.data.images import Photo
from wsod2_d2.data.scenes import draw_scene
from wsod2_d2.objectness.evidence import CUES, Evidence
from wsod2_d2.ops.boxes import View

SCENE = draw_scene(np.random.default_rng(1))[0]


def assert_matches_plain(name, image):
    maps = CUES[name].make_maps(image)
    cue = CUES[name](maps)
    height, width = cue.size
    odd = [[0, 0, width, height], [5, 5, 5, 9], [0, 0, 1, 1], [width, height, width, height]]
    boxes = np.vstack([random_boxes(np.random.default_rng(0), 40, cue.size), odd]).astype(np.int64)
    expected = plain.CUES[name](maps, boxes)
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(cue.measure(boxes), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", CUES)
def test_matches_plain(name):
    assert_matches_plain(name, SCENE)


@pytest.mark.parametrize("name", CUES)
def test_matches_plain_on_real_photos(name, voc_slice):
    for record in load_dataset("voc_2007_trainval").records[:3]:
        assert_matches_plain(name, Photo(record["file_name"]).working_pixels())


@pytest.mark.parametrize("names", [[name] for name in CUES] + [list(CUES)])
def test_flipped_and_rescaled_boxes_score_as_in_the_original(names):
    size, maps = SCENE.shape[:2], {name: CUES[name].make_maps(SCENE) for name in names}
    boxes = random_boxes(np.random.default_rng(0), 30, size).round() + 0.1
    expected = []
    for name in names:
        on_grid = boxes * (CUES[name](maps[name]).size[::-1] * 2) / (size[::-1] * 2)
        scores = np.array(plain.CUES[name](maps[name], on_grid.round().astype(int)))
        unit = scores[:10].max() if name in ("edge-density", "saliency") else 1
        expected.append(np.minimum(scores / unit, 1))
    seen = boxes * [2.5, 2, 2.5, 2]
    seen[:, [0, 2]] = size[1] * 2.5 - seen[:, [2, 0]]
    evidence = Evidence(maps, View(size, (size[0] * 2, size[1] * 5 // 2), True))
    np.testing.assert_allclose(evidence(seen, seen[:10]), np.mean(expected, axis=0), atol=1e-6)


@pytest.mark.parametrize("shape", [(16, 16), (1, 300), (40, 50)])
def test_flat_images_and_wild_boxes_stay_in_range(shape):
    maps = {name: cue.make_maps(np.full((*shape, 3), 90, np.uint8)) for name, cue in CUES.items()}
    boxes = np.array([[-1e9, -5, 1e9, np.inf], [np.nan] * 4, [900, 900, 990, 990]], np.float32)
    scores = Evidence(maps, View(shape, shape))(boxes, boxes[:1])
    assert scores.tolist() == [0.25, 0, 0]  # only straddling likes the whole image
