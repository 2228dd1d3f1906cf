import numpy as np
import pytest
import torch
from data.sources import photo
from detectron2.config import get_cfg
from detectron2.data import DatasetMapper
from detectron2.data.datasets import load_coco_json
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.data.images import Photo
from wsod2_d2.errors import UserError
from wsod2_d2.structures import Detections
from wsod2_d2.writers.labels import write_labels

CLASSES = ["<b>=1+1/é", "no"]
FORMATS = ["coco", "voc", "yolo"]


@pytest.fixture
def labelled(tmp_path):
    """Equal stems, a turned photo, a negative, and a stem that YOLO's layout has a use for."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    paths = [
        photo(tmp_path / "in/1/a.jpg", (64, 96)),
        photo(tmp_path / "in/2/a.jpg", (64, 96), exif=exif),
        photo(tmp_path / "in/2/classes.png", (64, 96)),
        photo(tmp_path / "in/2/z z.jpg"),
    ]
    objects = [[[0, 0, 96, 64, 0], [8, 4, 40, 30, 1]], [[10, 50, 60, 90, 1]], [[1, 2, 9, 9, 0]], []]
    rows = [np.array(x, np.float32).reshape(-1, 5) for x in objects]
    found = [Detections(x[:, :4], x[:, 4], x[:, 4].astype(int)) for x in rows]
    return [{"file_name": str(path)} for path in paths], CLASSES, found


@pytest.mark.parametrize("format", FORMATS)
def test_labels_read_back(format, labelled, tmp_path):
    records, _, found = labelled
    dataset = load_dataset(str(write_labels(format, tmp_path / "out", *labelled)))
    assert dataset.classes == CLASSES
    for original, copy, objects in zip(records, dataset.records, found, strict=True):
        truth = dataset.truth[copy["image_id"]]
        np.testing.assert_allclose(truth.boxes, objects.boxes, atol=1e-3)
        assert truth.classes.tolist() == objects.classes.tolist()
        upright = Photo(original["file_name"])
        with Image.open(copy["file_name"]) as naive:
            assert np.abs(np.asarray(naive, int) - upright.pixels(upright.size)).mean() < 6


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_is_overwritten_or_put_among_the_photos(format, labelled, tmp_path):
    write_labels(format, tmp_path / "out", *labelled)
    before = sorted(tmp_path.rglob("*"))
    for out, message in [("out", "already exists"), ("in/1/labels", "among the photos")]:
        with pytest.raises(UserError, match=message):
            write_labels(format, tmp_path / out, *labelled)
    assert sorted(tmp_path.rglob("*")) == before


def test_labels_do_not_become_one_more_class_folder(labelled, tmp_path):
    records, _, found = labelled
    with pytest.raises(UserError, match="among the photos"):
        write_labels("coco", tmp_path / "in/labels", records, ["1", "2"], found)


def test_a_failure_leaves_nothing_behind(labelled, tmp_path):
    (tmp_path / "in/2/z z.jpg").unlink()
    with pytest.raises(UserError, match="no such file"):
        write_labels("voc", tmp_path / "out", *labelled)
    assert list((tmp_path / "out").iterdir()) == []


def test_coco_labels_train_a_stock_faster_rcnn(labelled, tmp_path):
    root = write_labels("coco", tmp_path / "out", *labelled)
    path = root / "annotations/instances_train.json"
    assert len(COCO(path).anns) == 4
    items = load_coco_json(path, root / "images/train")
    for thing in (thing for item in items for thing in item["annotations"]):
        thing["category_id"] -= 1  # as registering the set would
    cfg = get_cfg()
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", "INPUT.MIN_SIZE_TRAIN", (64,)])
    cfg.MODEL.RESNETS.update(STEM_OUT_CHANNELS=4, RES2_OUT_CHANNELS=8, WIDTH_PER_GROUP=2, NORM="BN")
    cfg.MODEL.ROI_HEADS.update(NUM_CLASSES=2, BATCH_SIZE_PER_IMAGE=8)
    torch.manual_seed(0)
    model, mapper = build_model(cfg), DatasetMapper(cfg, is_train=True)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    before = model.roi_heads.box_predictor.bbox_pred.weight.clone()
    with EventStorage():
        for _ in range(2):
            loss = sum(model([mapper(item) for item in items[:2]]).values())
            assert loss.isfinite()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    assert not torch.equal(before, model.roi_heads.box_predictor.bbox_pred.weight)
