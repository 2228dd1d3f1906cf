"""With a stand-in for the network, which boxes each red patch that is large enough to make out."""

import numpy as np
import pytest

from wsod2_d2.data.images import Photo, scaled
from wsod2_d2.mining.heat_maps import connected_components
from wsod2_d2.modeling.selection import Selection
from wsod2_d2.modeling.tiling import Look, Tiler, merged, tile_grid
from wsod2_d2.ops.boxes import pairwise_iou, rescale
from wsod2_d2.structures import Scored

SIDE, SIZE = 128, (900, 1200)


def look(photo):
    size = scaled(photo.size, SIDE / max(photo.size))
    boxes, areas, _ = connected_components(photo.pixels(size)[..., 0] > 100)
    scores = np.where(areas > 60, 0.9, 0.1).astype(np.float32)
    return Scored(scores[:, None], rescale(boxes, size, photo.size)[:, None])


def detect(boxes, mode):
    pixels = np.zeros((*SIZE, 3), np.uint8)
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2, 0] = 255
    photo, tiler = Photo(pixels), Tiler(lambda x: map(look, x), Selection(0.5), 0.25, mode)
    tiles = tiler.tiles(photo, look(photo), SIDE)
    return tiler.detections(look(photo), tiles, SIZE).from_score(0.25).boxes, len(tiles)


@pytest.mark.parametrize("mode", ["auto", "always"])
@pytest.mark.parametrize("seed", range(3))
def test_each_object_gets_one_whole_box_wherever_the_seams_fall(mode, seed):
    rng = np.random.default_rng(seed)
    cells = np.array([(x, y) for x in range(0, 1200, 100) for y in range(0, 900, 100)])
    corners = cells + rng.integers(0, 30, cells.shape)
    truth = np.hstack([corners, corners + rng.integers(20, 45, (len(cells), 1))])
    found, _ = detect(truth, mode)
    assert len(found) == len(truth) > 100 and len(detect(truth, "never")[0]) == 0
    assert pairwise_iou(truth.astype(np.float32), found).max(axis=1).min() > 0.5


def test_one_large_object_takes_no_tile_and_gains_no_box_from_forced_ones():
    truth = [[150, 100, 1000, 850]]
    (auto, tiles), (forced, forced_tiles) = detect(truth, "auto"), detect(truth, "always")
    assert tiles == 0 < forced_tiles and len(auto) == len(forced) == 1


def test_a_small_object_beside_a_large_one_takes_few_tiles():
    found, tiles = detect([[50, 100, 700, 850], [1000, 300, 1025, 325]], "auto")
    assert len(found) == 2 and 0 < tiles < 20


def test_two_looks_do_not_give_one_object_two_classes():
    box = np.float32([[[40, 40, 60, 60]]])
    tile = Look(np.float32([0, 0, 100, 100]), Scored(np.float32([[0.1, 0.8]]), box + 1))
    scores = merged(Scored(np.float32([[0.5, 0.1]]), box), [tile], SIZE).scores
    assert scores.tolist() == tile.scored.scores.tolist()


@pytest.mark.parametrize("size", [(50, 300), (128, 129), (1000, 777)])
def test_any_box_of_a_third_of_a_tile_is_whole_in_one(size):
    tiles, corners = tile_grid(size, SIDE), np.random.default_rng(0).random((200, 1, 2))
    low = corners * (np.array(size[::-1]) - 41)
    assert ((tiles[:, :2] <= low) & (low + 41 <= tiles[:, 2:])).all(axis=2).any(axis=1).all()
    assert tiles.max(axis=0).tolist()[2:] == list(size[::-1])
