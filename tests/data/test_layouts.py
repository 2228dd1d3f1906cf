"""Folders that are easy to misread: each has one right reading, or is asked about."""

import json
import runpy

import pytest
from data.layouts import read, write
from data.sources import put, xml

from wsod2_d2.cli.parser import main
from wsod2_d2.data.catalog import held_out_split, load_dataset
from wsod2_d2.errors import UserError

BOX = " .5 .5 .4 .4\n"


def test_the_shared_cases(shared, tmp_path, monkeypatch, capsys):
    exports = runpy.run_path(str(shared / "samples/exports.py"))
    for name, case in exports["CASES"].items():
        exports["write"](case, tmp_path / name)
        monkeypatch.chdir(tmp_path / name)
        try:
            main(["inspect", case.data, "--json", *case.options])
        except SystemExit as stop:
            assert case.ask and case.ask in str(stop), name
            continue
        found = json.loads(capsys.readouterr().out)
        assert (found["classes"], found["problems"]) == (case.classes, []), name
        if case.photo:
            assert any(case.photo in r["file_name"] for r in load_dataset(case.data).records), name


# The photos, the other files, and what the folder reads as.
FOLDERS = {
    "a table outranks folders": (
        "x/a.jpg y/b.jpg",
        {"tags.csv": "file,tags\na.jpg,cat\nb.jpg,dog"},
        "x/a.jpg:cat y/b.jpg:dog",
    ),
    "from any depth": (
        "x/a.jpg y/b.jpg",
        {"meta/tags.csv": "file,tags\n../x/a.jpg,cat\n../y/b.jpg,dog"},
        "x/a.jpg:cat y/b.jpg:dog",
    ),
    "and corrects them": (
        "cat/a.jpg cat/b.jpg dog/c.jpg",
        {"tags.csv": "file,tag\na.jpg,cat\na.jpg,cow\nb.jpg,dog\nc.jpg,dog"},
        "cat/a.jpg:cat+cow cat/b.jpg:dog dog/c.jpg:dog",
    ),
    "files that name no photo do not": (
        "cat/0.jpg dog/1.jpg",
        {"classes.csv": "id,class\n0,cat\n1,dog", "info.json": '{"logo": "x.png"}'},
        "cat/0.jpg:cat dog/1.jpg:dog",
    ),
    "nor do notes, captions or lists of sizes": (
        "cat/a.jpg dog/b.jpg",
        {
            "README.txt": "Pets\n\ncat/a.jpg is blurred.",
            "classes.txt": "cat\ndog",
            "cat/a.txt": "2 cats on a mat",
            "cat/a.jpg.json": '{"title": "a.jpg"}',
            "sizes.csv": "file,width,height\ncat/a.jpg,40,20\ndog/b.jpg,40,21",
            "log.csv": "",
        },
        "cat/a.jpg:cat dog/b.jpg:dog",
    ),
    "nor does a sample submission": (
        "train/cat/a.jpg train/dog/b.jpg test/c.jpg",
        {"sample_submission.csv": "file,species\nc.jpg,cat"},
        "train/cat/a.jpg:cat train/dog/b.jpg:dog",
    ),
    "a table for each split": (
        "TrainImages/1.jpg TestImages/1.jpg",
        {"train.csv": "id,label\n1.jpg,cat", "test.csv": "id,label\n1.jpg,dog"},
        "TrainImages/1.jpg:cat",
    ),
    "one table keeps split folders apart": (
        "train/a.jpg test/b.jpg",
        {"all.csv": "path,label\ntrain/a.jpg,cat\ntest/b.jpg,dog"},
        "train/a.jpg:cat",
    ),
    "an archive's own folder": (
        "pets/seg_train/seg_train/cat/a.jpg pets/seg_train/seg_train/dog/b.jpg pets/seg_test/c.jpg",
        {},
        "pets/seg_train/seg_train/cat/a.jpg:cat pets/seg_train/seg_train/dog/b.jpg:dog",
    ),
    "classes that sound like splits": (
        "bullet_train/a.jpg test_tube/b.jpg car/c.jpg cup/d.jpg van/e.jpg",
        {},
        "bullet_train/a.jpg:bullet_train car/c.jpg:car cup/d.jpg:cup test_tube/b.jpg:test_tube "
        "van/e.jpg:van",
    ),
    "splits among many other folders": (
        "train/cat/a.jpg val/cat/b.jpg docs/c.jpg plots/d.jpg samples/e.jpg",
        {},
        "train/cat/a.jpg:cat",
    ),
    "Roboflow's tags": (
        "train/a.jpg train/b.jpg valid/c.jpg",
        {
            "train/_classes.csv": "filename, cat, dog\na.jpg, 1, 1\nb.jpg, 0, 1",
            "valid/_classes.csv": "filename, cat, dog\nc.jpg, 1, 0",
            "README.roboflow.txt": "Pets - v1",
        },
        "train/a.jpg:cat+dog train/b.jpg:dog",
    ),
    "Roboflow's Darknet": (
        "train/a.jpg valid/b.jpg",
        {"train/_darknet.labels": "cat\ndog", "train/a.txt": "1" + BOX},
        "train/a.jpg:dog",
    ),
    "Hugging Face's objects": (
        "train/a.jpg",
        {
            "train/metadata.jsonl": '{"file_name": "a.jpg", '
            '"objects": {"bbox": [[1, 2, 3, 4]], "categories": ["cat"]}}'
        },
        "train/a.jpg:cat",
    ),
    "Label Studio's YOLO": (
        "images/a.jpg images/b.jpg",
        {"classes.txt": "cat\ndog", "labels/A.TXT": "1" + BOX, "notes.json": '{"categories": []}'},
        "images/a.jpg:dog images/b.jpg:",
    ),
    "Label Studio's tasks, beside the photos that were uploaded": (
        "pets/a.jpg pets/b.jpg",
        {
            "export.json": json.dumps(
                [
                    {"data": {"image": f"/data/upload/4/1f3a9c2{i}-{name}.jpg"}, "annotations": own}
                    for i, (name, own) in enumerate(
                        {"a": [{"result": [{"value": {"choices": ["cat"]}}]}], "b": []}.items()
                    )
                ]
            )
        },
        "pets/a.jpg:cat pets/b.jpg:",
    ),
    "FiftyOne's classifications": (
        "data/a.jpg data/b.jpg",
        {"labels.json": '{"classes": ["cat", "dog"], "labels": {"a": [1, 0], "b": null}}'},
        "data/a.jpg:cat+dog data/b.jpg:",
    ),
    "FiftyOne's VOC": (
        "data/a.jpg",
        {"labels/a.xml": xml([("cat", (1, 1, 9, 9))])},
        "data/a.jpg:cat",
    ),
    "CVAT's XML": (
        "images/Train/a.jpg images/Test/a.jpg",
        {
            "annotations.xml": '<annotations><image name="a.jpg" subset="Train"><tag label="cat"/>'
            '</image><image name="a.jpg" subset="Test"><tag label="dog"/></image></annotations>'
        },
        "images/Train/a.jpg:cat",
    ),
    "folders in two columns": (
        "n/c1/1.jpg n/c2/1.jpg s/c1/1.jpg",
        {"t.csv": "Site,Camera,File,Species\nn,c1,1.jpg,cat\nn,c2,1.jpg,\ns,c1,1.jpg,dog"},
        "n/c1/1.jpg:cat n/c2/1.jpg: s/c1/1.jpg:dog",
    ),
    "a missing camera's tags go to no other": (
        "A/1.jpg",
        {"t.csv": "Camera,File,Species\nA,1.jpg,cat\nB,1.jpg,dog"},
        "A/1.jpg:cat B/1.jpg:dog",
    ),
    "even where no name repeats": (
        "A/1.jpg A/2.jpg A/3.jpg",
        {"t.csv": "Camera,File,Species\nA,1.jpg,cat\nB,2.jpg,dog\nA,3.jpg,"},
        "A/1.jpg:cat A/3.jpg: B/2.jpg:dog",
    ),
    "nor to a photo beside the table": (
        "1.jpg A/1.jpg",
        {"t.csv": "Folder,File,Species\n,1.jpg,\nA,1.jpg,cat\nB,1.jpg,dog"},
        "1.jpg: A/1.jpg:cat B/1.jpg:dog",
    ),
    "a table in a folder of its own": (
        "images/a.jpg",
        {"metadata/t.csv": "file,tags\nimages/a.jpg,cat"},
        "images/a.jpg:cat",
    ),
    "a folder in a column, and another in the name": (
        "A/100/1.jpg B/100/1.jpg",
        {"t.csv": "Folder,File,Species\nA,100/1.jpg,cat\nB,100/1.jpg,dog"},
        "A/100/1.jpg:cat B/100/1.jpg:dog",
    ),
    "a path's own folder is not swapped for another": (
        "A/1.jpg more.jpg",
        {"t.csv": "File,Species\nB/1.jpg,dog"},
        "B/1.jpg:dog",
    ),
    "paths from another computer": (
        "pets/x/a.jpg pets/y/a.jpg",
        {"t.csv": "file,tags\nD:\\me\\old\\x\\a.jpg,cat\nD:\\me\\old\\y\\a.jpg,dog"},
        "pets/x/a.jpg:cat pets/y/a.jpg:dog",
    ),
    "a split column over one folder": (
        "train/a.jpg train/b.jpg",
        {"t.csv": "file,tags,set\na.jpg,cat,train\nb.jpg,dog,valid"},
        "train/a.jpg:cat",
    ),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_folders(name, tmp_path):
    photos, files, expected = FOLDERS[name]
    write(tmp_path, photos, files)
    assert read(tmp_path) == expected


@pytest.mark.parametrize(
    ("photos", "files", "message"),
    [
        ("train_images/a.jpg test_images/b.jpg", {}, "nothing tags a.jpg"),
        ("A/1.jpg A/2.jpg B/1.jpg", {"t.csv": "file,tag\n1.jpg,x\n2.jpg,y"}, "1.jpg could be in"),
        ("x/a.jpg y/b.jpg", {f"{d}/t.csv": "file,tag\na.jpg,x" for d in "xy"}, "x/t.csv, .*y/t"),
        ("x/a.jpg y/b.jpg y/c.jpg", {"t.csv": "file,tag\na.jpg,x"}, "t.csv leaves out 2 of the 3"),
        (
            "train/x/a.jpg train/y/b.jpg val/x/c.jpg",
            {"mistakes.csv": "file,tag\na.jpg,y\nc.jpg,y"},
            "mistakes.csv leaves out 1 of the 2",
        ),
        ("day1/a.jpg day2/b.jpg", {"day1/a.txt": "0" + BOX}, "classes in a classes.txt"),
        ("day1/a.jpg day2/b.jpg", {"day1/a.json": '{"shapes": [{"label": "x"}]}'}, "Convert them"),
        (
            "cat/1.jpg dog/1.jpg",
            {"t.csv": "file,tag\n1.jpg,cat\n1.jpg,dog"},
            "(?s)1.jpg could be in.*--class-level 1",
        ),
        ("train_station/a.jpg test_tube/b.jpg", {}, "--class-level 1"),
        ("fire/a.jpg no_fire/b.jpg", {}, "is 'no_fire' a class"),
        ("a.jpg b.jpg", {"t.csv": "file,tags\na.jpg,{'cat'}\nb.jpg,set()"}, r"'set\(\)' a class"),
        ("yes/a.jpg no/b.jpg", {}, "is 'no' a class"),
        ("cat/a.jpg _unlabeled/b.jpg", {}, "is '_unlabeled' a class"),
    ],
)
def test_folders_with_two_readings(photos, files, message, tmp_path):
    write(tmp_path, photos, files)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


def test_a_count_is_not_taken_for_a_numbered_folder(tmp_path):
    table = "file,adults,camera,species\nx.jpg,2,1,cat\nx.jpg,1,2,dog"
    write(tmp_path, "1/x.jpg 2/x.jpg", {"t.csv": table})
    with pytest.raises(UserError, match="two columns name different folders.*--ignore-column"):
        read(tmp_path)
    assert read(tmp_path, ignore_columns=("adults",)) == "1/x.jpg:cat 2/x.jpg:dog"


def test_nested_folders_are_asked_about(tmp_path):
    write(tmp_path, "n/cat/a.jpg s/dog/b.jpg", {})
    with pytest.raises(UserError, match="(?s)level 1 reads n, s.*level 2 reads cat, dog"):
        read(tmp_path)
    assert read(tmp_path, class_level=1) == "n/cat/a.jpg:n s/dog/b.jpg:s"
    assert read(tmp_path, class_level=2) == "n/cat/a.jpg:cat s/dog/b.jpg:dog"


def test_a_class_level_outranks_every_file(tmp_path):
    write(tmp_path, "cat/a.jpg dog/b.jpg", {"classes.txt": "collar", "cat/a.txt": "0" + BOX})
    assert read(tmp_path) == "cat/a.jpg:collar dog/b.jpg:"
    assert read(tmp_path, class_level=1) == "cat/a.jpg:cat dog/b.jpg:dog"


@pytest.mark.parametrize("test", ["id\nc", "id,width,height\nc,40,22"])
def test_a_contests_test_photos_have_no_tags(test, tmp_path):
    files = {"train.csv": "id,label\na,cat\nb,dog", "sample_submission.csv": "id,label\nc,cat"}
    write(tmp_path, "train_images/a.jpg train_images/b.jpg test_images/c.jpg", files)
    put(tmp_path / "test.csv", test)
    assert read(tmp_path) == "train_images/a.jpg:cat train_images/b.jpg:dog"
    assert (read(tmp_path, ":test"), held_out_split(str(tmp_path))) == ("test_images/c.jpg:", None)


def test_a_folder_in_no_split_is_named(tmp_path):
    write(tmp_path, "train/cat/a.jpg Validation_set/cat/b.jpg extra/cat/c.jpg", {})
    assert "not read: extra" in load_dataset(str(tmp_path)).warnings[0]
    assert held_out_split(str(tmp_path)) == f"{tmp_path}:val"
