import os
import pickle
import random

import numpy as np
import pytest
import safetensors.numpy
from data.sources import damaged, photo, put, xml
from detectron2.structures import BoxMode
from scipy.io import savemat

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.data.images import Photo
from wsod2_d2.errors import UserError
from wsod2_d2.proposals.files import MAX_PROPOSALS, ProposalFile, read_proposals, write_proposals

# In the split's order, which is not the records'.
NAMES = ["2008_000009", "000005"]
IDS = [2008000009, 5]
BOXES = [np.array([[0, 0, 40, 20], [3, 2, 30, 9], [5, 5, 6, 6]]), np.array([[1, 2, 33, 14]])]
SCORES = [np.array([0.5, 0.5, 0.25]), np.array([0.75])]
INCLUSIVE = [(boxes - (0, 0, 1, 1)).astype(np.uint16) for boxes in BOXES]
MATLAB = [boxes[:, [1, 0, 3, 2]] + 1.0 for boxes in INCLUSIVE]
XYWH = [np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) for boxes in BOXES]


def cells(items):
    array = np.empty((1, len(items)), object)
    for index, item in enumerate(items):
        array[0, index] = item
    return array


FILES = {
    "fast-rcnn.mat": {"boxes": cells(MATLAB)},
    "wsddn.mat": {
        "images": cells(NAMES[::-1]),
        "boxes": cells(MATLAB[::-1]),
        "boxScores": cells(SCORES[::-1]),
    },
    "detectron.pkl": {"indexes": IDS, "boxes": INCLUSIVE, "scores": [x[:, None] for x in SCORES]},
    "arrays.pkl": {"ids": list(np.array(IDS)), "boxes": cells(INCLUSIVE)[0], "scores": SCORES},
    "detectron2.pkl": {"ids": np.array(NAMES), "boxes": BOXES, "objectness_logits": SCORES},
    "xywh.pkl": {
        "ids": NAMES,
        "boxes": [np.asfortranarray(x, ">f4") for x in XYWH],
        "objectness_logits": SCORES,
        "bbox_mode": BoxMode.XYWH_ABS,
    },
    "mmdetection.pkl": BOXES,
    "mmdetection-scores.pkl": [np.column_stack(pair) for pair in zip(BOXES, SCORES, strict=True)],
}


@pytest.fixture
def records(tmp_path):
    for name in NAMES:
        photo(tmp_path / f"JPEGImages/{name}.jpg")
        put(tmp_path / f"Annotations/{name}.xml", xml([]))
    put(tmp_path / "ImageSets/Main/train.txt", "\n".join(NAMES))
    return load_dataset(str(tmp_path)).records


def saved(path, content, protocol=4):
    if path.suffix == ".mat":
        savemat(path, content)
    else:
        path.write_bytes(pickle.dumps(content, protocol))
    return path


def assert_right(proposals):
    assert [x["boxes"].tolist() for x in proposals] == [x.tolist() for x in BOXES[::-1]]
    for found in proposals:
        assert found["boxes"].dtype == found["scores"].dtype == np.float32
        assert found["scores"].tolist() == sorted(found["scores"].tolist(), reverse=True)


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_boxes(name, records, tmp_path):
    for protocol in (0, 2, 4, 5) if name.endswith(".pkl") else (0,):
        assert_right(read_proposals(saved(tmp_path / name, FILES[name], protocol), records))


def test_a_folder_of_mcg_files(records, tmp_path):
    for name, boxes, scores in zip(NAMES, MATLAB, SCORES, strict=True):
        order = np.roll(np.arange(len(boxes)), 1)
        saved(tmp_path / f"{name}.mat", {"boxes": boxes[order], "scores": scores[order, None]})
    assert_right(read_proposals(tmp_path, records))


def test_a_python_2_pickle(records, tmp_path):
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
        b"(I1\n(I1\nI4\ntcnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\n"
        b"U\x10" + np.array([1, 1, 9, 9], "<f4").tobytes() + b"tb"
    )
    (tmp_path / "old.pkl").write_bytes(b"(S'indexes'\n(I5\nlS'boxes'\n(" + array + b"ld.")
    (found,) = read_proposals(tmp_path / "old.pkl", records[:1])
    assert found["boxes"].tolist() == [[1, 1, 10, 10]]


def test_the_real_demo_files(shared, tmp_path):
    sizes = {"000004": (406, 500), "001551": (375, 500)}
    paths = [photo(tmp_path / f"{name}.jpg", size) for name, size in sizes.items()]
    records = [{"file_name": str(path)} for path in paths]
    proposals = read_proposals(shared / "samples/proposals", records)
    assert [len(x["boxes"]) for x in proposals] == [2888, 2057]
    assert [x["boxes"].max(axis=0)[2:].tolist() for x in proposals] == [[500, 406], [500, 375]]


def test_skipped_photos_do_not_shift_the_others(records, tmp_path):
    (found,) = read_proposals(saved(tmp_path / "a.pkl", BOXES), records[:1])
    assert found["boxes"].tolist() == BOXES[1].tolist()


def test_a_photo_without_proposals_gets_its_frame(records, tmp_path):
    proposals = read_proposals(saved(tmp_path / "a.pkl", [np.zeros((0, 4)), []], 2), records)
    assert [x["boxes"].tolist() for x in proposals] == [[[0, 0, 40, 20]]] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([x[:, [1, 0, 3, 2]] for x in BOXES], "000005.jpg: box 0.*does not fit"),
        (BOXES * 2, "4 photos.*has 2"),
        ({"ids": [5], "boxes": BOXES[:1]}, "no proposals for 1 of 2 photos.*2008_000009"),
        ({"ids": [*IDS, 5], "boxes": [*BOXES, BOXES[0]]}, "more than one photo"),
        ({"ids": IDS, "boxes": BOXES, "scores": SCORES[::-1]}, "1 boxes, but 3 scores"),
        ([x * np.nan for x in BOXES], "not a finite number"),
        ([np.zeros((MAX_PROPOSALS + 1, 4), np.uint8)] * 2, "limit is 100,000"),
        ({"rois": BOXES}, "dictionary with boxes"),
    ],
)
def test_faulty_files_name_the_cause(content, message, records, tmp_path):
    with pytest.raises(UserError, match=message):
        read_proposals(saved(tmp_path / "a.pkl", content), records)


def test_a_mat_file_that_crashes_scipy_is_a_message(records, tmp_path):
    path = saved(tmp_path / "a.mat", {"boxes": np.ones((1, 4))})
    doubles, unknown_type = (np.array([code, 32], np.uint32).tobytes() for code in (9, 0))
    path.write_bytes(path.read_bytes().replace(doubles, unknown_type))
    with pytest.raises(UserError, match="a.mat: cannot be read .* damaged"):
        read_proposals(path, records[:1])


def test_a_pickle_never_runs_code(records, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(UserError, match="asks for .*mkdir"):
        read_proposals(saved(tmp_path / "a.pkl", [MakesFolder()]), records)
    assert not (tmp_path / "made").exists()


def test_our_own_file_follows_the_photos_content(records, tmp_path):
    path = tmp_path / "own.safetensors"
    write_proposals(path, records, read_proposals(saved(tmp_path / "a.pkl", BOXES), records))
    os.rename(records[0]["file_name"], tmp_path / "moved.jpg")
    assert_right(read_proposals(path, [{"file_name": tmp_path / "moved.jpg"}, records[1]]))
    file = ProposalFile(path)
    assert file.get("unknown") is None
    found = pickle.loads(pickle.dumps(file)).get(Photo(tmp_path / "moved.jpg").digest)
    assert found["boxes"].tolist() == BOXES[1].tolist()


def test_a_later_version_of_our_file_is_refused(tmp_path):
    about = {"format": "wsod2_d2 proposals", "version": "2"}
    safetensors.numpy.save_file({"boxes": np.zeros(1)}, tmp_path / "a.safetensors", about)
    with pytest.raises(UserError, match="version 2"):
        ProposalFile(tmp_path / "a.safetensors").get("")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["detectron.pkl", "arrays.pkl", "own.safetensors", "wsddn.mat"])
def test_damaged_files_give_sound_boxes_or_a_message(name, records, tmp_path):
    path, rng, refused = tmp_path / name, random.Random(0), 0
    if name in FILES:
        saved(path, FILES[name])
    else:
        write_proposals(path, records, read_proposals(saved(tmp_path / "a.pkl", BOXES), records))
    content = path.read_bytes()
    for _ in range(8 if name.endswith(".mat") else 200):
        path.write_bytes(damaged(content, rng))
        try:
            proposals = read_proposals(path, records)
        except UserError:
            refused += 1
            continue
        assert all(((x["boxes"] >= 0) & (x["boxes"] <= 40)).all() for x in proposals)
    assert refused
