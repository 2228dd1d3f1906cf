import json

import numpy as np
import pytest
from data.sources import photo, put, xml
from PIL import ExifTags, Image

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import ReadOptions
from wsod2_d2.errors import UserError


def coco(root, sizes, box):
    """The same box on each photo. `sizes` are the stated heights and widths, by name."""
    content = {
        "categories": [{"id": 1, "name": "cat"}],
        "images": [
            {"id": name, "file_name": f"{name}.png", "height": height, "width": width}
            for name, (height, width) in sizes.items()
        ],
        "annotations": [{"image_id": name, "category_id": 1, "bbox": box} for name in sizes],
    }
    return str(put(root / "boxes.json", json.dumps(content)))


def boxes(path, image_id="a"):
    return load_dataset(str(path)).truth[image_id].boxes.tolist()


def turned(path, orientation):
    """Stored as 40 x 20, with a white box from (4, 2) to (14, 8)."""
    pixels, exif = np.zeros((20, 40), np.uint8), Image.Exif()
    pixels[2:8, 4:14], exif[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(pixels).save(path, exif=exif)
    return list(Image.fromarray(Photo(path).working_pixels()).getbbox())


def test_boxes_follow_a_resized_photo_in_every_form(tmp_path):
    photo(tmp_path / "a.png")
    table = "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,160,80,cat,17,9,56,32"
    size = "<size><width>160</width><height>80</height></size><object>"
    for path in (coco(tmp_path, {"a": (80, 160)}, [16, 8, 40, 24]), put(tmp_path / "t.csv", table)):
        assert boxes(path) == [[4, 2, 14, 8]]
    put(tmp_path / "a.xml", xml([("cat", (16, 8, 56, 32))]).replace("<object>", size))
    assert boxes(tmp_path) == [[4, 2, 14, 8]]


def test_a_tables_width_may_be_the_boxs_own(tmp_path):
    photo(tmp_path / "a.png")
    table = "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,9,5,cat,5,3,14,8"
    assert boxes(put(tmp_path / "t.csv", table)) == [[4, 2, 14, 8]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_drawn_before_exif_rotation_land_on_the_object(orientation, tmp_path):
    expected = turned(tmp_path / "a.png", orientation)
    turned(tmp_path / "b.png", 6)  # shows how the tool worked, where a's size cannot
    assert boxes(coco(tmp_path, dict.fromkeys("ab", (20, 40)), [4, 2, 10, 6])) == [expected]


@pytest.mark.parametrize("orientation", [3, 6])
def test_boxes_on_the_upright_photo_stay(orientation, tmp_path):
    turned(tmp_path / "a.png", orientation)
    path = coco(tmp_path, {"a": Photo(tmp_path / "a.png").size}, [4, 2, 10, 6])
    assert boxes(path) == [[4, 2, 14, 8]]


@pytest.mark.parametrize(
    ("stated", "box"), [((20, 40), [2, 25, 6, 10]), ((40, 20), [25, 2, 10, 6])]
)
def test_boxes_that_are_turned_against_their_stated_size_stop_scoring(stated, box, tmp_path):
    turned(tmp_path / "a.png", 6)
    with pytest.raises(UserError, match="or turned"):
        boxes(coco(tmp_path, {"a": stated}, box))


@pytest.mark.parametrize(
    ("stated", "box"),
    [
        ((64, 64), [1, 1, 9, 9]),
        ((40, 20), [1, 1, 9, 9]),
        ((10, 20), [9, 9, 30, 9]),
        ((0, 0), [50] * 4),
    ],
    ids=["another shape", "turned without EXIF", "boxes past the stated size", "no stated size"],
)
def test_boxes_that_do_not_fit_stop_scoring(stated, box, tmp_path):
    photo(tmp_path / "a.png")
    path = coco(tmp_path, {"a": stated}, box)
    with pytest.raises(UserError, match="(?s)a.png is 40 x 20.*--tags-only"):
        boxes(path)
    dataset = load_dataset(path, ReadOptions(tags_only=True))
    assert (dataset.truth, dataset.records[0]["tags"]) == ({}, [0])


def test_boxes_that_were_scaled_without_their_stated_size_are_not_scaled_again(tmp_path):
    names = [photo(tmp_path / f"p{i}.png").stem for i in range(20)]
    with pytest.raises(UserError, match="would fit it unscaled"):
        boxes(coco(tmp_path, dict.fromkeys(names, (200, 400)), [4, 2, 10, 6]), "p0")


@pytest.mark.parametrize("points", ["0 0 1 1", "0 0 2 .9 .9 1"])
def test_a_pose_rows_box_is_its_first_four_numbers(points, tmp_path):
    photo(tmp_path / "images/a.png")
    put(tmp_path / "labels/a.txt", f"0 .5 .5 .25 .5 {points}")
    path = put(tmp_path / "data.yaml", "train: images\nnames: [cat]\nkpt_shape: [2, 2]")
    assert boxes(path) == [[15, 5, 25, 15]]


@pytest.mark.parametrize(
    "label",
    [
        {"x": 25, "y": 25, "width": 50, "height": 25, "rectanglelabels": ["cat"]},
        {"label": "cat", "bounding_box": [0.25, 0.25, 0.5, 0.25]},
    ],
    ids=["Label Studio", "FiftyOne"],
)
def test_boxes_in_a_labelling_tools_records(label, tmp_path):
    photo(tmp_path / "a.png")
    path = put(tmp_path / "t.json", json.dumps([{"image": "a.png", "pets": [label]}]))
    assert boxes(path) == [[10, 5, 30, 10]]
