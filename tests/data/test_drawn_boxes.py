import json
import shutil

import numpy as np
import pytest
from helpers import tiny
from PIL import Image

from wsod2_d2 import load_dataset
from wsod2_d2.commands.drawn_boxes import read_drawings
from wsod2_d2.data.drawn_boxes import with_drawings
from wsod2_d2.data.images import Photo
from wsod2_d2.data.scenes import draw_scene
from wsod2_d2.errors import UserError
from wsod2_d2.structures import Detections
from wsod2_d2.writers.labels import write_labels

BOX = [10, 20, 60, 80]


@pytest.fixture
def photos(tmp_path):
    """train/ and val/, with class folders whose files share names. One is turned by EXIF."""
    rng, turned = np.random.default_rng(0), Image.Exif()
    turned[0x0112] = 6
    for folder in ("train/cat", "train/dog", "val/cat", "val/dog"):
        (tmp_path / "photos" / folder).mkdir(parents=True)
        for name, options in (("1.jpg", {}), ("2.png", {}), ("3.jpg", {"exif": turned})):
            Image.fromarray(draw_scene(rng)[0]).save(tmp_path / "photos" / folder / name, **options)
    return tmp_path / "photos"


def drawn(photos, boxes):
    """By `class/name`: the tags and boxes of the photos that have a drawing."""
    dataset = load_dataset(str(photos))
    cfg = tiny("fast", {"DATASETS.TRAIN": [str(photos)], "WSOD.BOXES": str(boxes)})
    drawings = read_drawings(cfg, dataset.records, dataset.classes, {dataset.name: dataset})
    return {
        record["file_name"].split("train/")[-1]: (record["tags"], record["drawn"].boxes.tolist())
        for record in with_drawings(dataset.records, drawings)
        if "drawn" in record
    }


def coco(folder, *images, name="cat", box=BOX):
    """A box on each image, which is a file's name or a dict of COCO's fields."""
    images = [x if isinstance(x, dict) else {"file_name": str(x)} for x in images]
    x1, y1, x2, y2 = box
    content = {
        "categories": [{"id": 1, "name": name}, {"id": 2, "name": "Dog"}, {"id": 3, "name": "owl"}],
        "images": [{"id": i, **image} for i, image in enumerate(images)],
        "annotations": [
            {"image_id": i, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for i, image in enumerate(images)
            if not image.get("bare")
        ],
    }
    folder.mkdir(exist_ok=True)
    (folder / "boxes.json").write_text(json.dumps(content))
    return folder / "boxes.json"


@pytest.mark.parametrize("format", ["coco", "voc", "yolo"])
def test_what_label_wrote_comes_back_without_its_held_out_photos(photos, tmp_path, format):
    records = [
        record | {"split": split}
        for split in ("train", "val")
        for record in load_dataset(f"{photos}:{split}").records
    ]
    found = [Detections(np.float32([BOX]), np.ones(1), np.array(r["tags"])) for r in records]
    result = drawn(photos, write_labels(format, tmp_path / "out", records, ["cat", "dog"], found))
    assert len(result) == 6
    for name, (tags, boxes) in result.items():
        assert tags == [int(name.startswith("dog"))]
        np.testing.assert_allclose(boxes, [BOX], atol=0.01)


def test_a_renamed_stretched_and_recompressed_copy_is_the_same_photo(photos, tmp_path):
    (tmp_path / "export").mkdir()
    copy = Image.fromarray(Photo(photos / "train/cat/3.jpg").pixels((288, 336)))
    copy.save(tmp_path / "export" / "1_jpg.rf.abc.jpg", quality=70)
    boxes = coco(tmp_path / "export", "1_jpg.rf.abc.jpg", box=[30, 40, 180, 160])
    assert drawn(photos, boxes) == {"cat/3.jpg": ([0], [BOX])}


def test_an_export_without_photos_goes_by_names(photos, tmp_path):
    boxes = coco(tmp_path / "export", "C:\\train\\Cat\\2.jpg")
    assert drawn(photos, boxes) == {"cat/2.png": ([0], [BOX])}
    with pytest.raises(UserError, match="could be any of"):
        drawn(photos, coco(tmp_path / "export", "2.png"))


def test_a_frame_of_a_burst_is_told_from_its_neighbour_or_refused(photos, tmp_path):
    frame = np.array(Image.open(photos / "train/cat/2.png"))
    Image.fromarray(frame ^ 1).save(photos / "train/cat/4.png")
    (tmp_path / "export").mkdir()
    for name in ("4.jpg", "other.jpg"):
        Image.fromarray(frame).save(tmp_path / "export" / name, quality=95)
    assert list(drawn(photos, coco(tmp_path / "export", "4.jpg"))) == ["cat/4.png"]
    with pytest.raises(UserError, match="could be any of"):
        drawn(photos, coco(tmp_path / "export", "other.jpg"))


def test_a_held_out_frame_lends_no_boxes_to_its_twin_in_training(photos, tmp_path):
    frame = np.array(Image.open(photos / "train/cat/2.png"))
    Image.fromarray(frame ^ 1).save(photos / "val/cat/next.png")
    boxes = coco(tmp_path / "export", photos / "val/cat/next.png", photos / "train/cat/1.jpg")
    assert list(drawn(photos, boxes)) == ["cat/1.jpg"]


def test_only_what_is_stated_changes_the_tags(photos, tmp_path):
    dog, cat = photos / "train/dog", photos / "train/cat"
    boxes = coco(
        tmp_path / "export",
        dog / "1.jpg",
        {"file_name": str(dog / "2.png"), "neg_category_ids": [2, 3]},
        {"file_name": str(cat / "1.jpg"), "bare": True},
        {"file_name": str(cat / "2.png"), "bare": True, "neg_category_ids": [1, 2]},
        {
            "file_name": str(cat / "3.jpg"),
            "bare": True,
            "neg_category_ids": [1],
            "not_exhaustive_category_ids": [2],
        },
    )
    assert drawn(photos, boxes) == {
        "dog/1.jpg": ([0, 1], [BOX]),
        "dog/2.png": ([0], [BOX]),
        "cat/2.png": ([], []),
        "cat/3.jpg": ([1], []),
    }


def test_mistakes_are_named(photos, tmp_path):
    export, known = tmp_path / "export", photos / "train/cat/1.jpg"
    export.mkdir()
    Image.open(known).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(export / "1.jpg")
    shutil.copy(known, export / "copy.jpg")
    outside = {"file_name": str(known), "height": 112, "width": 144}
    for arguments, options, message in [
        (["1.jpg"], {}, "not in the training data: .*1.jpg"),
        (["gone.jpg"], {}, "not in the training data: .*gone.jpg"),
        ([known], {"name": "lynx"}, "'lynx' on .*\nThe classes are cat, dog"),
        ([outside], {"box": [150, 0, 160, 9]}, "outside the photo"),
        ([photos / "val/cat/1.jpg"], {}, "no boxes on the training photos"),
        (
            [known, {"file_name": str(export / "copy.jpg"), "neg_category_ids": [2]}],
            {},
            "two copies",
        ),
    ]:
        with pytest.raises(UserError, match=message):
            drawn(photos, coco(export, *arguments, **options))
    with pytest.raises(UserError, match="no boxes on the training photos"):
        drawn(photos, photos)
    with pytest.raises(UserError, match="no such file or folder"):
        drawn(photos, tmp_path / "typo.json")
