"""Our labels, through the real libraries of other tools, and back."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from data.sources import photo
from helpers import run_command

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.data.listing import stem
from wsod2_d2.structures import Detections
from wsod2_d2.writers.labels import write_labels

TOOLS = Path(sys.prefix, "labelling-tools/bin/python")
CLASSES = ["Möwe", "sea lion"]
OBJECTS = {
    "Müller 1": [[2, 1, 40, 20, 0], [8, 4, 30, 10, 1]],
    "_DSC0001": [[10, 5, 20, 15, 1]],
    "a.b": [],
    "बिल्ली": [[3, 3, 9, 9, 0]],
}


@pytest.fixture
def labels(tmp_path):
    """In each format, with the last photo in `val`."""
    paths = [photo(tmp_path / "photos" / f"{name}.jpg") for name in OBJECTS]
    splits = ["train"] * (len(paths) - 1) + ["val"]
    records = [{"file_name": str(p), "split": s} for p, s in zip(paths, splits, strict=True)]
    rows = [np.array(x, np.float32).reshape(-1, 5) for x in OBJECTS.values()]
    found = [Detections(x[:, :4], x[:, 4], x[:, 4].astype(int)) for x in rows]
    for format in ("coco", "voc", "yolo"):
        write_labels(format, tmp_path / "labels" / format, records, CLASSES, found)
    return tmp_path / "labels"


def assert_objects(name, photos, tolerance=0.01):
    dataset = load_dataset(name).with_classes(CLASSES)
    assert [stem(record["file_name"]) for record in dataset.records] == photos, name
    for record, own in zip(dataset.records, photos, strict=True):
        truth = dataset.truth[record["image_id"]]
        found, expected = np.column_stack([truth.boxes, truth.classes]), OBJECTS[own]
        found = found[found[:, 4].argsort()]
        assert Path(record["file_name"]).is_file(), name
        assert found[:, 4].tolist() == [row[4] for row in expected], name
        np.testing.assert_allclose(found, np.reshape(expected, (-1, 5)), 0, tolerance, err_msg=name)


def test_names_and_splits_are_kept_and_originals_recorded(labels):
    for folder in labels.iterdir():
        assert_objects(f"{folder}:train", list(OBJECTS)[:-1])
        assert_objects(f"{folder}:val", list(OBJECTS)[-1:])
        originals = json.loads((folder / "originals.json").read_bytes())["originals"]
        assert [stem(copy) for copy in originals] == list(OBJECTS)
        assert all((folder / c).read_bytes() == Path(x).read_bytes() for c, x in originals.items())


@pytest.mark.skipif(not TOOLS.exists(), reason="./run test installs Datumaro and supervision")
def test_datumaro_and_supervision_give_back_the_same_boxes(labels, tmp_path):
    run_command([TOOLS, Path(__file__).with_name("other_tools.py"), labels, tmp_path / "exports"])
    exports = list((tmp_path / "exports").iterdir())
    assert len(exports) == 18
    for folder in exports:
        tool, ours, theirs = folder.name.split()
        # Datumaro copies corners between formats, though VOC's count from 1.
        tolerance = 1.01 if tool == "datumaro" and (ours == "voc") != (theirs == "voc") else 0.01
        assert_objects(str(folder), list(OBJECTS)[:-1], tolerance)
        if tool == "datumaro":
            assert_objects(f"{folder}:val", list(OBJECTS)[-1:], tolerance)
