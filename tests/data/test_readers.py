import json
import random
import shutil

import numpy as np
import pytest
from data import sources
from data.sources import OBJECTS, TAGS, photo, put, tags_by_photo, xml

from wsod2_d2.data.catalog import held_out_split, load_dataset
from wsod2_d2.data.records import ReadOptions
from wsod2_d2.errors import UserError

WITH_BOXES = [sources.voc, sources.beside, sources.coco, sources.yolo, sources.table]


def load(path, **options):
    return load_dataset(str(path), ReadOptions(**options))


@pytest.mark.parametrize("write", [*WITH_BOXES, sources.folders])
def test_every_form_gives_the_same_data_set(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = load(write(tmp_path / "set").relative_to(tmp_path), negatives=("Other",))
    assert dataset.classes == ["cat", "dog"]
    assert list(tags_by_photo(dataset).items()) == list(TAGS.items())
    assert all((tmp_path / r["file_name"]).is_file() for r in dataset.records)
    assert all(r["file_name"].startswith(str(tmp_path)) for r in dataset.records)
    assert dataset.ap_rule == ("coco" if write is sources.coco else "area")
    assert bool(dataset.truth) == (write in WITH_BOXES)
    for record, name in zip(dataset.records, TAGS, strict=True):
        if dataset.truth:
            expected = np.reshape([box for _, box in OBJECTS[name]], (-1, 4))
            np.testing.assert_allclose(dataset.truth[record["image_id"]].boxes, expected, atol=1e-9)


@pytest.mark.parametrize("write", [sources.coco, sources.yolo, sources.table])
def test_the_folder_stands_for_its_one_tagging_file(write, tmp_path):
    write(tmp_path)
    assert tags_by_photo(load(tmp_path)) == TAGS


def test_class_folders_with_splits(tmp_path):
    for path in ["train/cat/a", "train/train/deep/b", "valid/cat/c", "test/d", "train/cat/.e"]:
        photo(tmp_path / f"{path}.jpg")
    photo(tmp_path / "train/__MACOSX/f.jpg")
    for name in ["g.HEIC", "h.CR2", "Thumbs.db"]:
        put(tmp_path / "train/cat" / name, name)
    (tmp_path / "train/cat/loop").symlink_to(tmp_path / "train/cat")
    expected = {"a": ["cat"], "b": ["train"], "g": ["cat"], "h": ["cat"]}
    assert tags_by_photo(load(tmp_path)) == expected
    assert tags_by_photo(load(f"{tmp_path}:val")) == {"c": ["cat"]}
    assert tags_by_photo(load(f"{tmp_path}:test")) == {"d": []}
    assert held_out_split(str(tmp_path)) == f"{tmp_path}:val"
    assert held_out_split(f"{tmp_path}:train") is None
    with pytest.raises(UserError, match="no split 'dev'.*test, train, val"):
        load(f"{tmp_path}:dev")


def test_photos_are_the_same_by_content_not_by_name(tmp_path):
    shutil.copy(photo(tmp_path / "cat/1.jpg"), photo(tmp_path / "dog/2.jpg"))
    photo(tmp_path / "dog/1.jpg", size=(9, 9))
    tags = {record["image_id"]: record["tags"] for record in load(tmp_path).records}
    assert tags == {"cat/1.jpg": [0, 1], "dog/1.jpg": [1]}


def test_a_photo_outside_the_class_folders_is_named(tmp_path):
    photo(sources.folders(tmp_path) / "stray.jpg")
    with pytest.raises(UserError, match="nothing tags stray.jpg"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["empty", "Blank", "none", "background"])
def test_names_that_may_mean_nothing_must_be_settled(name, tmp_path):
    photo(tmp_path / "cat/a.jpg")
    photo(tmp_path / name / "b.jpg")
    with pytest.raises(UserError, match="(?s)--negatives.*--keep-class"):
        load(tmp_path)
    assert tags_by_photo(load(tmp_path, negatives=(name.upper(),))) == {"a": ["cat"], "b": []}
    assert tags_by_photo(load(tmp_path, keep=(name,))) == {"a": ["cat"], "b": [name]}


def test_the_sample_tables_are_one_data_set(shared):
    clean = load(shared / "samples/tags/clean.csv")
    others = [load(path) for path in (shared / "samples/tags").iterdir()]
    assert len(others) == 8 and len(clean.records) == 24
    assert all((x.classes, x.records) == (clean.classes, clean.records) for x in others)


@pytest.mark.parametrize(
    "text",
    [
        "file,tags\na.jpg,cat;dog\nb.jpg,cat\nc.jpg,\nd.jpg,dog\n",
        "\ufeffsep=;\r\nPets;\r\n;\r\nFile Name;TAGS\r\n.\\a.jpg;cat, Dog\r\nb.jpg;CAT \r\n"
        "c.jpg;\r\n\r\nd.jpg;dog",
        'file, tags\na.jpg, "cat, dog" \nb.jpg,cat\nfile, tags\nc.jpg\nd.jpg,dog',
        "file,tags\na.jpg,cat、ｄｏｇ\nb.jpg,cat\nc.jpg,\nd.jpg,dog\n",
        "file,label,xmin,ymin,xmax,ymax\na,cat,0,0,1,1\na,dog,0,0,.5,.5\nb,cat\nc\nd,dog\n",
        "file,tags\na.jpg,cat,dog\nb.jpg,cat\nc.jpg,\nd.jpg,dog\n",
        "id\tlabel\nd\tdog\na\tdog\nc\t\nb\tcat\na\tcat\n",
        "image,Tag 1,Tag 2\nA.JPG,cat,dog\nb.jpg,,cat\nc.jpg,,\nd.jpg,dog,\n",
        ",file,dog,cat,note\n0,a.jpg,1,TRUE,hm\n1,b.jpg,0,x,\n2,c.jpg,,no,\n3,d.jpg,1.00E+00,0,\n",
        "file,labels\na.jpg,\"['cat', 'dog']\"\nb.jpg,['cat']\nc.jpg,[]\nd.jpg,['dog']\n",
        "file,tags,split\na.jpg,cat|dog,train\nb.jpg,cat,Train\nc.jpg,,train\nd.jpg,dog,train\n"
        "e.jpg,cow,test\n",
    ],
)
def test_tables_as_people_write_them(text, tmp_path):
    paths = sources.photos(tmp_path)
    dataset = load(put(tmp_path / "tags.csv", text))
    assert tags_by_photo(dataset) == TAGS
    assert [record["file_name"] for record in dataset.records] == sorted(map(str, paths))
    assert dataset.truth == {}


def test_tags_stay_whole_and_missing_photos_stay_listed(tmp_path):
    text = "file,tags\na.jpg,Sea  lion;<b>=1+1/é\nb.jpg,猫;<b>=1+1/e\u0301\n"
    dataset = load(put(tmp_path / "tags.csv", text))
    assert tags_by_photo(dataset) == {"a": ["<b>=1+1/é", "Sea lion"], "b": ["<b>=1+1/é", "猫"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,cat\n", "no header"),
        ("file,tags\n", "lists no photos"),
        ("file,tags\na.jpg,cat\n,dog\n", "line 3: no photo is named"),
        ('file,tags\na.jpg,"cat\nb.jpg,dog\n', "line 2: a quote is left open"),
        ("file,tags\na.jpg,cat\nTotal,1\n", "line 3: 'Total' is not a photo"),
        ("file,cat\na.jpg,1\nb.jpg,2\n", "(?s)line 3, cat is '2'.*--class-column cat"),
        ("file,animal\na.jpg,cat\n", "one of animal, name it with --tag-column"),
        ("file,tags\na.jpg,['cat', 'dog']\n", "line 2: .* is part of a list"),
        ("file,label,class\na.jpg,1,cat\n", "which of label, class"),
        ("file,tags,\na.jpg,cat,blurred\n", "line 2: 'blurred' is in a column without"),
        ("file,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,x,4\n", "line 2: the box"),
        ("file,tags\n" + "".join(f"a.jpg,c{i}\n" for i in range(10_001)), "limit is 10,000"),
    ],
    ids=lambda value: value[:30],
)
def test_faulty_tables_name_the_cause(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(put(tmp_path / "tags.csv", text))


def test_a_table_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "tags.csv").write_bytes("file,tags\na.jpg,é\n".encode("cp1252"))
    with pytest.raises(UserError, match="line 2: not UTF-8"):
        load(tmp_path / "tags.csv")


def test_bare_names_go_to_the_folder_that_the_table_is_named_after(tmp_path):
    photo(tmp_path / "test/a.jpg")
    wanted = photo(tmp_path / "train/a.jpg")
    text = "file,tags\na.jpg,cat\n"
    assert load(put(tmp_path / "train_labels.csv", text)).records[0]["file_name"] == str(wanted)
    with pytest.raises(UserError, match="could be in any of"):
        load(put(tmp_path / "labels.csv", text))


def test_voc_objects(tmp_path):
    photo(tmp_path / "a.jpg")
    photo(tmp_path / "b.jpg")
    text = xml([("person", (0.5, 1, 9.5, 8)), ("cat", (0, 0, 5, 5)), ("cow", (-1, -1, 0, 0))])
    text = text.replace("person</name>", "person</name><part><name>hand</name></part>")
    put(tmp_path / "a.xml", text.replace("cat</name>", "cat</name><difficult>1</difficult>"))
    dataset = load(tmp_path)
    assert tags_by_photo(dataset) == {"a": ["cow", "person"], "b": []}
    assert dataset.truth["a"].boxes.tolist() == [[0.5, 1, 9.5, 8], [0, 0, 5, 5]]
    assert dataset.truth["a"].ignored.tolist() == [False, True]
    assert "b.jpg" in dataset.warnings[0]


def test_xml_entities_are_not_expanded(tmp_path):
    entity = '<!DOCTYPE annotation [<!ENTITY pet "cat">]>'
    put(sources.beside(tmp_path) / "a.xml", entity + xml([("&pet;", (0, 0, 5, 5))]))
    with pytest.raises(UserError, match="a.xml: XML entities"):
        load(tmp_path)


def test_voc_2007_is_known_under_any_name(voc_slice, tmp_path):
    for part in ("Annotations", "ImageSets", "JPEGImages"):
        (tmp_path / part).symlink_to(voc_slice / part)
    for name in ("voc_2007_test", f"{voc_slice}:test", f"{tmp_path}:test"):
        assert load(name).ap_rule == "11-point"


def test_a_voc_list_may_give_suffixes_and_an_id_may_end_in_one(tmp_path):
    photo(sources.voc(tmp_path) / "JPEGImages/e.jpg.jpg")
    put(tmp_path / "Annotations/e.jpg.xml", xml(OBJECTS["d"]))
    put(tmp_path / "ImageSets/Main/trainval.txt", "b.jpg\ne.jpg\n")
    assert tags_by_photo(load(tmp_path)) == {"b": ["cat"], "e": ["dog"]}


def test_val_inside_trainval_is_not_held_out(tmp_path):
    put(sources.voc(tmp_path) / "ImageSets/Main/val.txt", "a\n")
    assert held_out_split(str(tmp_path)) is None


def test_coco_objects_without_boxes_keep_their_tags(tmp_path):
    content = json.loads(sources.coco(tmp_path).read_text())
    content["annotations"] = [
        {"image_id": "0", "category_id": 0},
        {"image_id": 1, "category_id": 90.0, "bbox": [3, 3, 0, 0]},
    ]
    dataset = load(put(tmp_path / "boxes.json", json.dumps(content)))
    assert tags_by_photo(dataset) == {"a": ["cat"], "b": [], "c": [], "d": ["dog"]}
    assert dataset.truth == {}
    content["annotations"].append({"image_id": 1, "category_id": 5})
    with pytest.raises(UserError, match=r"annotations\[2\]: no category has the id 5"):
        load(put(tmp_path / "boxes.json", json.dumps(content)))


def test_yolo_maps_lists_and_outlines(tmp_path):
    sources.photos(tmp_path / "set/images/train")
    put(tmp_path / "set/list.txt", "./images/train/a.jpg\n./images/train/b.jpg\n")
    put(tmp_path / "set/labels/train/a.txt", "3 0 0 0.5 0 0.5 1\n")
    put(tmp_path / "set/labels/train/b.txt", "")
    text = "path: set\ntrain: list.txt\nval: list.txt\ntest:\nnames:\n  3: no\n"
    dataset = load(put(tmp_path / "data.yaml", text))
    assert tags_by_photo(dataset) == {"a": ["no"], "b": []}
    assert dataset.truth["a"].boxes.tolist() == [[0, 0, 20, 20]]
    assert held_out_split(str(tmp_path / "data.yaml")) is None


@pytest.mark.parametrize(
    ("line", "message"), [("2 .5 .5 .1 .1", "class 2"), ("0 9 9 5 5", "fractions"), ("0 1", "x y")]
)
def test_faulty_yolo_labels_name_the_line(line, message, tmp_path):
    path = sources.yolo(tmp_path)
    put(tmp_path / "train/labels/a.txt", f"\n{line}\n")
    with pytest.raises(UserError, match=f"a.txt, line 2: .*{message}"):
        load(path)


@pytest.mark.parametrize(
    ("write", "victim"),
    [
        (sources.voc, "Annotations/a.xml"),
        (sources.voc, "ImageSets/Main/trainval.txt"),
        (sources.coco, "boxes.json"),
        (sources.yolo, "data.yaml"),
        (sources.yolo, "train/labels/a.txt"),
        (sources.table, "tags.csv"),
    ],
)
def test_damaged_files_give_a_sound_data_set_or_a_message(write, victim, tmp_path):
    path, rng, refused = write(tmp_path), random.Random(0), 0
    content = (tmp_path / victim).read_bytes()
    for _ in range(300):
        (tmp_path / victim).write_bytes(sources.damaged(content, rng))
        try:
            dataset = load(path)
        except UserError:
            refused += 1
            continue
        assert all(0 <= tag < len(dataset.classes) for r in dataset.records for tag in r["tags"])
        assert all((t.boxes[:, 2:] > t.boxes[:, :2]).all() for t in dataset.truth.values())
    assert 0 < refused < 300
