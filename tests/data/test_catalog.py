import pytest
from data import sources
from data.sources import TAGS, put, tags_by_photo
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, DatasetMapper, MetadataCatalog
from detectron2.data.datasets import register_coco_instances, register_pascal_voc
from detectron2.structures import BoxMode

from wsod2_d2.data.catalog import held_out_split, load_dataset, register_dataset, training_records
from wsod2_d2.errors import UserError


@pytest.fixture
def name():
    yield "pets"
    DatasetCatalog.pop("pets", None)
    MetadataCatalog.pop("pets", None)


def test_built_in_names(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(UserError, match="DETECTRON2_DATASETS"):
        load_dataset("coco_2017_val")
    written = sources.coco(tmp_path / "coco")
    put(tmp_path / "coco/annotations/instances_val2017.json", written.read_text())
    (tmp_path / "coco/images").rename(tmp_path / "coco/val2017")
    sources.voc(tmp_path / "VOC2007")
    rules = {"coco_2017_val": "coco", f"{tmp_path}/coco:val": "coco"}
    for name, rule in (rules | {"voc_2007_trainval": "11-point"}).items():
        dataset = load_dataset(name)
        assert (tags_by_photo(dataset), dataset.ap_rule) == (TAGS, rule)
        assert held_out_split(name) is None


def test_voc_2012_test_is_unlabelled(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    put(sources.voc(tmp_path / "VOC2012") / "ImageSets/Main/test.txt", "a\nz\n")
    dataset = load_dataset("voc_2012_test")
    assert (tags_by_photo(dataset), dataset.truth) == ({"a": [], "z": []}, {})
    assert held_out_split(str(tmp_path / "VOC2012")) is None


@pytest.mark.parametrize("name", ["", "nowhere", "nowhere:test", "x" * 5000], ids=len)
def test_unknown_names(name):
    with pytest.raises(UserError, match="Unknown data set"):
        load_dataset(name)


@pytest.mark.parametrize("write", [sources.coco, sources.folders])
def test_a_registered_path_serves_both_loaders(write, name, tmp_path):
    path = write(tmp_path)
    register_dataset(name, path, negatives=["other"])
    dataset = load_dataset(name)
    assert (dataset.name, tags_by_photo(dataset)) == (name, TAGS)
    assert (dataset.ap_rule == "coco") == bool(dataset.truth) == (write is sources.coco)
    assert MetadataCatalog.get(name).thing_classes == ["cat", "dog"]
    first = DatasetCatalog.get(name)[0]
    assert sorted(item["category_id"] for item in first["annotations"]) == [0, 1]
    sample = DatasetMapper(get_cfg(), is_train=True)(first)
    assert len(sample["instances"]) == (2 if dataset.truth else 0)
    with pytest.raises(UserError, match="already registered"):
        register_dataset(name, path)


def test_a_set_registered_by_hand_keeps_its_numbering(name):
    box = {"bbox": [1, 2, 3, 4], "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0}
    items = [{"file_name": "b.jpg", "annotations": [box]}, {"file_name": "a.jpg", "tags": [1]}]
    DatasetCatalog.register(name, lambda: items)
    MetadataCatalog.get(name).thing_classes = ["dog", "cat", "background"]
    dataset = load_dataset(name)
    assert [record["tags"] for record in dataset.records] == [[1], [0]]
    assert dataset.truth[0].boxes.tolist() == [[1, 2, 4, 6]]
    items[1]["tags"] = [3]
    with pytest.raises(UserError, match="a.jpg.*class 3"):
        load_dataset(name)


def test_sets_from_register_pascal_voc(name, tmp_path):
    register_pascal_voc(name, sources.voc(tmp_path), "trainval", 2007, ["cat", "dog"])
    assert (tags_by_photo(load_dataset(name)), load_dataset(name).ap_rule) == (TAGS, "11-point")


def test_sets_from_register_coco_instances(name, tmp_path):
    text = (
        '{"images": [{"id": 4, "file_name": "a.jpg", "height": 9, "width": 9}],'
        '"categories": [{"id": 1, "name": "cat"}],'
        '"annotations": [{"id": 1, "image_id": 4, "category_id": 1, "bbox": [0, 0, 5, 5]}]}'
    )
    register_coco_instances(name, {}, str(put(tmp_path / "a.json", text)), str(tmp_path))
    assert tags_by_photo(load_dataset(name)) == {"a": ["cat"]}


def test_classes_of_different_sets_match_whatever_their_case(tmp_path):
    first = load_dataset(str(put(tmp_path / "1.csv", "file,tags\na.jpg,Sea Lion\n")))
    second = load_dataset(str(put(tmp_path / "2.csv", "file,tags\nb.jpg,ant;sea  lion\n")))
    records, classes = training_records([first, second])
    assert (classes, [r["tags"] for r in records]) == (["Sea Lion", "ant"], [[0], [0, 1]])
