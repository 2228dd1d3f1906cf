import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_same_weights, run_command, tiny_values
from PIL import Image

from wsod2_d2 import Detector, load_dataset
from wsod2_d2.cli.parser import main
from wsod2_d2.ops.boxes import pairwise_iou
from wsod2_d2.structures import Detections
from wsod2_d2.writers.labels import write_labels

ODD = "<b>=1+1/é"


def keys(name, **overrides):
    values = tiny_values(name, overrides)
    own = {k: v for k, v in values.items() if not k.startswith("DATASETS.")}
    return ["--config", name, *(str(x) for pair in own.items() for x in pair)]


def wsod2(*words):
    main([str(word) for word in words])


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo's run, with its output."""
    out = tmp_path_factory.mktemp("demo") / "run"
    done = run_command([sys.executable, "-m", "wsod2_d2.cli.demo", "--out", out], cwd=ROOT)
    return out / "run", done.stderr


@pytest.fixture
def table(tmp_path):
    dataset = load_dataset("voc_2012_train")
    names = [ODD, *dataset.classes[1:]]
    rows = [f"{r['file_name']},{';'.join(names[t] for t in r['tags'])}" for r in dataset.records]
    (tmp_path / "tags.csv").write_text("\n".join(["file,tags", *rows]), encoding="utf-8")
    return tmp_path / "tags.csv"


def test_the_demo_learns(demo):
    run, printed = demo
    result = next(iter(json.loads((run / "results.json").read_text()).values()))
    assert result["mAP"] > 80 and result["CorLoc"] > 80
    assert "mAP, CorLoc" in printed and list((run / "drawings").glob("*/*.jpg"))
    assert "unmeasured" not in printed + (run / "report.html").read_text(encoding="utf-8")
    assert (run / "drawings/best_and_worst.jpg").exists()


def test_a_run_without_true_boxes_says_that_it_is_unmeasured(table, tmp_path, capsys):
    run = tmp_path / "my run"
    wsod2("train", table, "--out", run, *keys("wsddn_voc"))
    printed, page = capsys.readouterr().err, (run / "report.html").read_text(encoding="utf-8")
    assert "unmeasured" in printed and f"wsod2 review '{run}'" in printed
    assert "unmeasured" in page and "<h3>High and low scores" in page and "<h3>Best" not in page


def test_labels_come_back_as_boxes_and_the_run_says_what_to_box_next(demo, tmp_path, capsys):
    wsod2("label", demo[0], "voc_2012_train", "--format", "yolo", "--out", tmp_path / "labels")
    options = ["--out", tmp_path / "run", "--boxes", tmp_path / "labels"]
    wsod2("train", "voc_2012_train", *options, *keys("fast"))
    printed = capsys.readouterr()
    assert "estimated AP" in printed.err and "Box more photos of" in printed.err
    assert printed.out.splitlines()[-1].split() == ["wsod2", "review", str(tmp_path / "run")]


def test_help_imports_nothing_heavy():
    code = "import sys, wsod2_d2.cli.parser as p; p.build_parser(); print(sorted(sys.modules))"
    modules = run_command([sys.executable, "-c", code], cwd=ROOT).stdout
    assert "'argparse'" in modules and "'torch'" not in modules and "'numpy'" not in modules


def test_a_rotated_phone_photo_gets_boxes_on_the_upright_object(demo, tmp_path):
    dataset = load_dataset(f"{demo[0].parent}/scenes/VOC2012:val")
    record = next(r for r in dataset.records if len(r["tags"]) == 1)
    truth = dataset.truth[record["image_id"]].boxes * 20
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = Image.open(record["file_name"]).resize((2880, 2240))
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "phone.JPG", exif=exif)
    wsod2("predict", demo[0], tmp_path / "phone.JPG", "--out", tmp_path / "out")

    best = json.loads((tmp_path / "out/detections.json").read_text())[0]
    assert best["class"] == dataset.classes[record["tags"][0]]
    assert pairwise_iou(np.array([best["box"]]), truth).max() > 0.6
    drawing = Image.open(tmp_path / "out/drawings/phone.jpg")
    changed = np.abs(np.int16(drawing) - np.int16(upright.resize(drawing.size))).max(axis=2) > 40
    x1, y1, _, y2 = (np.array(best["box"]) * drawing.width / 2880).astype(int)
    assert changed[y1:y2, x1 + 2].mean() > 0.8 > 0.2 > changed.mean()


def test_detector_takes_paths_pictures_arrays_and_folders(demo, scenes, tmp_path):
    detector, path = (
        Detector.load(demo[0]),
        shutil.copy(scenes / "JPEGImages/val_0001.jpg", tmp_path),
    )
    expected = detector(path, 0).pred_boxes.tensor
    others = Image.open(path), np.array(Image.open(path))
    for found in [*(detector(x, 0) for x in others), detector(tmp_path, 0)[path]]:
        assert found.pred_boxes.tensor.equal(expected)
    assert len(detector(path)) < len(expected)


def test_predict_lists_bad_photos_and_keeps_the_rest(demo, scenes, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    shutil.copy(scenes / "JPEGImages/val_0001.jpg", photos)
    (photos / "broken.jpg").write_text("no")
    with pytest.raises(SystemExit, match="inside the data"):
        wsod2("predict", demo[0], photos, "--out", photos / "out")
    with pytest.raises(SystemExit, match="broken.jpg"):
        wsod2("predict", demo[0], photos, "--out", tmp_path / "out", "--min-score", 0)
    assert json.loads((tmp_path / "out/detections.json").read_text())
    assert len(list(photos.iterdir())) == 2


@pytest.mark.parametrize("form", ["coco", "voc", "yolo"])
def test_label_gives_each_tag_a_box_and_no_other_class_one(demo, form, tmp_path, capsys):
    wsod2("label", demo[0], "voc_2012_train", "--format", form, "--out", tmp_path / "labels")
    labelled = load_dataset(capsys.readouterr().out.strip().removeprefix("The labels are in "))
    source = load_dataset("voc_2012_train")
    assert [labelled.truth[r["image_id"]].tags for r in labelled.records] == [
        r["tags"] for r in source.records
    ]


def test_eval_prints_json_for_a_name_or_a_path(demo, monkeypatch, capsys):
    scenes, results = demo[0].parent / "scenes" / "VOC2012", []
    monkeypatch.setenv("DETECTRON2_DATASETS", str(scenes.parent))
    for data in ("voc_2012_val", f"{scenes}:val"):
        wsod2("eval", demo[0], data, "--json")
        results.append(json.loads(capsys.readouterr().out))
    assert results[0] == results[1] and results[0]["mAP"] > 70
    counts = results[0]["error_types"].values()
    assert sum(sum(c.values()) for c in counts) == sum(
        len(t.boxes) for t in load_dataset("voc_2012_val").truth.values()
    )


def test_every_form_of_the_same_photos_trains_the_same_model(scenes, tmp_path):
    source = load_dataset("voc_2012_train")
    truth = [source.truth[r["image_id"]] for r in source.records]
    found = [Detections(t.boxes, np.ones(len(t.boxes)), t.classes) for t in truth]
    forms = [
        write_labels(form, tmp_path / form, source.records, source.classes, found)
        for form in ("voc", "coco", "yolo")
    ]
    rows = [
        f"{r['file_name']},{';'.join(source.classes[t] for t in r['tags'])}" for r in source.records
    ]
    (tmp_path / "tags.csv").write_text("\n".join(["file,tags", *rows[::-1]]))
    for index, data in enumerate([*forms, tmp_path / "tags.csv"]):
        wsod2(
            "train", data, "--out", tmp_path / str(index), *keys("wsod2_voc"), "WSOD.REPORT", False
        )
        assert_same_weights(tmp_path / "0", tmp_path / str(index))


def test_an_odd_class_name_stays_text(table, tmp_path, capsys):
    wsod2("inspect", table, "--json")
    assert ODD in json.loads(capsys.readouterr().out)["classes"]
    wsod2("inspect", table)
    assert ODD in capsys.readouterr().out
    wsod2("train", table, "--out", tmp_path / "run", *keys("zldn_voc"))
    assert "no true boxes" in capsys.readouterr().err
    (tmp_path / "run/report.html").unlink()
    wsod2("report", tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;=1+1/é" in page and ODD not in page
    assert (
        "<polyline" in page
        and 'src="data:image/jpeg' in page
        and "http" not in page.split("<style>")[1].split("base64")[0]
    )
    assert not [p for p in tmp_path.rglob("*") if set(p.name) & set("<>=")]
    # The stored settings are enough to resume.
    wsod2("train", table, "--out", tmp_path / "run", "--resume")
    assert "report (done)" in capsys.readouterr().err


def test_bad_photos_are_listed_first_or_skipped_and_recorded(table, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(
        Path(load_dataset("voc_2012_val").records[0]["file_name"]).read_bytes()[:900]
    )
    table.write_text(
        table.read_text(encoding="utf-8") + "\ncut.jpg,tent\ngone.jpg,tent", encoding="utf-8"
    )
    arguments = ["train", table, "--out", tmp_path / "run", *keys("wsddn_voc")]
    with pytest.raises(SystemExit, match="(?s)cut.jpg.*gone.jpg.*--skip-bad-photos"):
        wsod2(*arguments)
    assert not (tmp_path / "run").exists()
    wsod2(*arguments, "--skip-bad-photos")
    assert len(json.loads((tmp_path / "run/skipped.json").read_text())) == 2


def test_tags_that_cannot_teach_stop_training(table, tmp_path):
    lines = table.read_text(encoding="utf-8").splitlines()
    table.write_text("\n".join([lines[0], *(f"{x};photo" for x in lines[1:])]), encoding="utf-8")
    with pytest.raises(SystemExit, match="Every photo is tagged 'photo'"):
        wsod2("train", table, "--out", tmp_path / "run", *keys("wsddn_voc"))


def test_proposals_written_to_a_file_train_the_same_model(tmp_path, capsys):
    file = tmp_path / "proposals.safetensors"
    for split in ("train", "val"):
        options = ["--method", "edge-boxes", "--out", file, "WSOD.PROPOSALS.COUNT", 20]
        wsod2("proposals", f"voc_2012_{split}", *options)
    assert "IoU 0.7" in capsys.readouterr().out
    common = ["train", "voc_2012_train", "--val", "voc_2012_val", *keys("wsddn_voc")]
    wsod2(*common, "--out", tmp_path / "made")
    other = ["WSOD.PROPOSALS.METHOD", "selective-search", "WSOD.PROPOSALS.FILE", file]
    wsod2(*common, *other, "--out", tmp_path / "read")
    assert_same_weights(tmp_path / "made", tmp_path / "read")


def test_a_table_runs_once_and_prints_beside_the_paper(tmp_path, capsys):
    pairs = [x for pair in tiny_values("wsod2_voc").items() for x in pair]
    arguments = ["table", "wsod2_table2", "--out", tmp_path, "--seeds", 2, *pairs]
    wsod2(*arguments)
    first = capsys.readouterr().out
    assert [line.split()[-1] for line in first.splitlines()[2:]] == [
        "43.3",
        "45.1",
        "45.9",
        "48.1",
        "50.3",
    ]
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("train.safetensors")}
    wsod2(*arguments)
    assert capsys.readouterr().out == first
    assert len(stamps) == 10 and all(path.stat().st_mtime_ns == x for path, x in stamps.items())


def test_clearing_the_cache_spares_other_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WSOD2_CACHE", str(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")
    wsod2("proposals", "voc_2012_val")
    wsod2("cache", "--clear")
    assert ["proposals", "7"] in [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["notes.txt"]
