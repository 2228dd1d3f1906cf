import numpy as np
import pytest
from PIL import Image

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.data.images import Photo
from wsod2_d2.errors import UserError
from wsod2_d2.evaluation.localisation import proposal_recall
from wsod2_d2.ops.segmentation import segment_extents
from wsod2_d2.proposals.grouping import group, neighbouring_pairs
from wsod2_d2.proposals.methods import Proposer

METHODS = ["selective-search", "edge-boxes"]


def recall_on(name, proposer, photos):
    dataset = load_dataset(name)
    records = dataset.records[:photos]
    boxes = [proposer(Photo(record["file_name"]))["boxes"] for record in records]
    return boxes, proposal_recall(boxes, [dataset.truth[r["image_id"]] for r in records])


@pytest.mark.parametrize("method", METHODS)
def test_finds_things_in_a_large_photo_repeatably(method):
    dataset = load_dataset("voc_2012_train")
    record = next(r for r in dataset.records if r["tags"])
    photo = Photo(Image.open(record["file_name"]).resize((1440, 1120)))
    first, second = Proposer(method, 300)(photo), Proposer(method, 300)(photo)
    assert np.array_equal(first["boxes"], second["boxes"])
    assert (np.diff(first["scores"]) <= 0).all()
    recall = proposal_recall([first["boxes"] / 10], [dataset.truth[record["image_id"]]])
    assert recall["IoU 0.7"][len(first["boxes"])] == 1


@pytest.mark.parametrize("method", METHODS)
def test_recall_on_real_photos(method, voc_slice):
    boxes, recall = recall_on("voc_2007_trainval", Proposer(method), 20)
    assert np.median([len(b) for b in boxes]) > 1500
    assert recall["IoU 0.5"][2000] > 0.85
    assert recall["IoU 0.5"][100] > 0.55


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [(16, 16), (3, 4000), (60, 80)])
def test_a_flat_photo_gets_the_whole_frame(method, size):
    boxes = Proposer(method)(Photo(np.full((*size, 3), 77, np.uint8)))["boxes"]
    assert boxes.tolist() == [[0, 0, size[1], size[0]]]


def test_a_bad_edge_model_is_named(tmp_path):
    (tmp_path / "model.yml").write_text("not a forest")
    with pytest.raises(UserError, match="structured-forest"):
        Proposer("edge-boxes", edge_model=str(tmp_path / "model.yml"))(
            Photo(np.zeros((40, 40, 3), np.uint8))
        )


def test_grouping_matches_plain():
    rng = np.random.default_rng(0)
    labels = np.arange(20, dtype=np.int32).reshape(4, 5).repeat([1, 3, 2, 5], 0).repeat(3, 1)
    histograms = rng.dirichlet(np.ones(6), 20).astype(np.float32)
    parents = group(*segment_extents(labels), histograms, neighbouring_pairs(labels))[2]

    regions = {i: (labels == i, histograms[i]) for i in range(20)}

    def similarity(pair):
        (a, p), (b, q) = (regions[i] for i in pair)
        if not any(
            (x[1:] & y[:-1]).any() or (x[:, 1:] & y[:, :-1]).any() for x, y in ((a, b), (b, a))
        ):
            return -np.inf
        size, box = (a | b).sum(), (np.ptp(np.argwhere(a | b), axis=0) + 1).prod()
        return np.minimum(p, q).sum() + 1 - size / labels.size + 1 - (box - size) / labels.size

    for new in range(20, 39):
        pair = max(((i, j) for i in regions for j in regions if i < j), key=similarity)
        assert parents[list(pair)].tolist() == [new, new]
        (a, p), (b, q) = (regions.pop(i) for i in pair)
        regions[new] = a | b, (p * a.sum() + q * b.sum()) / (a | b).sum()
