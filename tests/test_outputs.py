"""What the commands write and say, with a small stored run."""

import errno
import json
import os
import shutil

import pytest
from data.sources import put
from helpers import ROOT

from wsod2_d2 import Detector, load_dataset
from wsod2_d2.cli.parser import main
from wsod2_d2.commands import train as training
from wsod2_d2.data import cache
from wsod2_d2.writers.names import distinct_names

RUN = ROOT / "tests/stored/format-1/fast"


def wsod2(*words):
    main([str(word) for word in words])


def detections(out):
    return json.loads((out / "detections.json").read_bytes())


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def place(scenes, tmp_path):
    """Copies a different scene to each of some paths, and gives the folder."""

    def copy(*names):
        for name, source in zip(names, sorted((scenes / "JPEGImages").iterdir()), strict=False):
            (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, tmp_path / "photos" / name)
        return tmp_path / "photos"

    return copy


def predict(photos, out, *more):
    wsod2("predict", RUN, photos, "--out", out, "--min-score", 0, *more)


def test_a_second_predict_loses_nothing(place, tmp_path):
    photos, out = place("1/a.jpg", "2/a.jpg"), tmp_path / "out"
    put(out / "drawings/a.jpg", "mine")
    predict(photos / "1", out)
    first, before = detections(out), files(out)
    with pytest.raises(SystemExit, match="already holds predictions. Add --resume"):
        predict(photos / "2", out)
    with pytest.raises(SystemExit, match="--min-score was 0.0, and is now 0.5"):
        predict(photos / "2", out, "--resume", "--min-score", 0.5)
    assert files(out) == before
    predict(photos / "2", out, "--resume")
    assert first and detections(out)[: len(first)] == first
    assert detections(out)[-1]["file"] == str(photos / "2/a.jpg")
    assert sorted(os.listdir(out / "drawings")) == ["a-2.jpg", "a-3.jpg", "a.jpg"]
    assert (out / "drawings/a.jpg").read_text() == "mine"
    shutil.copy(photos / "2/a.jpg", photos / "1/a.jpg")
    with pytest.raises(SystemExit, match="1/a.jpg: has changed"):
        predict(photos, out, "--resume")


@pytest.mark.parametrize("name", ["detections.json", "counts.csv", "photos.jsonl"])
def test_predict_spares_a_users_file_of_the_same_name(name, place, tmp_path):
    mine = put(tmp_path / "out" / name, "mine")
    with pytest.raises(SystemExit, match="Choose another --out"):
        predict(place("a.jpg"), tmp_path / "out", "--resume")
    assert mine.read_text() == "mine"


def test_resuming_spares_corrections_and_tells_equal_names_apart(place, tmp_path, monkeypatch):
    photos, out = place("1/a.jpg", "2/a.jpg"), tmp_path / "out"
    monkeypatch.chdir(photos / "1")
    predict("a.jpg", out)
    stale = (out / "detections.json").read_text()
    monkeypatch.chdir(photos / "2")
    predict("a.jpg", out, "--resume")
    put(out / "detections.json", stale)  # as a kill leaves it
    predict("a.jpg", out, "--resume")
    assert {row["file"] for row in detections(out)} == {"a.jpg", str(photos / "2/a.jpg")}
    mine = put(out / "detections.json", stale.replace("a.jpg", "mine.jpg"))
    with pytest.raises(SystemExit, match="has been edited"):
        predict("a.jpg", out, "--resume")
    assert "mine.jpg" in mine.read_text()


def test_an_interrupted_predict_keeps_its_results_and_resumes(place, tmp_path, monkeypatch):
    photos, out, seen = place("a.jpg", "b.jpg", "c.jpg"), tmp_path / "out", []
    predict(photos, tmp_path / "straight")
    expected, detect = detections(tmp_path / "straight"), Detector.detect

    def stop_at_the_second(detector, sample, photo):
        seen.append(photo.path.name)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return detect(detector, sample, photo)

    monkeypatch.setattr(Detector, "detect", stop_at_the_second)
    with pytest.raises(SystemExit, match="130"):
        predict(photos, out)
    assert detections(out) == [row for row in expected if row["file"].endswith("a.jpg")] != []
    with (out / "photos.jsonl").open("a") as log:
        log.write('{"file": "cut short by a kill')
    predict(photos, out, "--resume")
    assert (detections(out), seen) == (expected, ["a.jpg", "b.jpg", "b.jpg", "c.jpg"])
    assert sorted(os.listdir(out / "drawings")) == ["a.jpg", "b.jpg", "c.jpg"]


def test_a_name_that_is_not_utf_8(place, tmp_path):
    photos = place(os.fsdecode(b"M\xfcller.jpg"))
    predict(photos, tmp_path / "out")
    assert os.path.isfile(detections(tmp_path / "out")[0]["file"])
    wsod2("label", RUN, photos, "--format", "voc", "--out", tmp_path / "labels")
    originals = json.loads((tmp_path / "labels/originals.json").read_bytes())["originals"]
    assert originals == {"JPEGImages/M_ller.jpg": str(next(photos.iterdir()))}


def test_numbering_takes_no_photos_own_name():
    names = distinct_names(["1/a.jpg", "2/A.png", "a-2.jpg", "#1.jpg"])
    assert list(names) == ["a", "A-3", "a-2", "_1"]


def test_label_keeps_every_split_and_detects_where_there_are_no_tags(place, tmp_path):
    photos = place("train/ball/a.jpg", "train/bare/b.jpg", "val/tent/c.jpg", "test/d.jpg")
    label = "label", RUN, photos, "--format", "coco", "--min-score", 0, "--out"

    def tags(name):
        dataset = load_dataset(str(tmp_path / name))
        return [[dataset.classes[tag] for tag in record["tags"]] for record in dataset.records]

    wsod2(*label, tmp_path / "out", "--negatives", "bare")
    assert (tags("out:train"), tags("out:val")) == ([["ball"], []], [["tent"]])
    test = load_dataset(f"{tmp_path}/out:test")
    expected = Detector.load(RUN)(photos / "test/d.jpg", 0).pred_boxes.tensor.numpy()
    assert test.truth[1].boxes == pytest.approx(expected, abs=0.02) and len(expected)
    wsod2(*label, tmp_path / "more", "--negatives", "bare", "--untagged")
    assert tags("more:train")[0] == ["ball"] and tags("more:train")[1]
    with pytest.raises(SystemExit, match="(?s)'bare'.*--ignore-tags"):
        wsod2(*label, tmp_path / "all")
    wsod2(*label, tmp_path / "all", "--ignore-tags")
    assert len(tags("all")) == 4 and all(tags("all"))


def test_eval_writes_the_servers_files_and_replaces_none(place, tmp_path, monkeypatch):
    root = place("VOC2012/JPEGImages/2008_1.jpg")
    put(root / "VOC2012/ImageSets/Main/test.txt", "2008_1\n")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(root))
    run = shutil.copytree(RUN, tmp_path / "run")
    wsod2("eval", run, "voc_2012_test")
    written = {path.name: text for path, text in files(run / "voc_2012_server").items()}
    assert sorted(written) == [f"comp4_det_test_{x}.txt" for x in ("ball", "crate", "tent")]
    assert b"".join(written.values()).startswith(b"2008_1 ")
    mine = put(run / "voc_2012_server/comp4_det_test_tent.txt", "mine")
    with pytest.raises(SystemExit, match="already exists"):
        wsod2("eval", run, "voc_2012_test", "--out", mine.parent)
    wsod2("eval", run, "voc_2012_test")
    assert {p.name: text for p, text in files(run / "voc_2012_server-2").items()} == written
    assert mine.read_text() == "mine"


def test_train_shows_what_inspect_does_before_it_starts(place, tmp_path, monkeypatch, capsys):
    photos = place("dog/a.jpg", "dogs/b.jpg", "others/c.jpg")
    wsod2("inspect", photos, "--negatives", "others/")
    shown = capsys.readouterr().out.removesuffix("Nothing here would stop training.\n")
    monkeypatch.setattr(training, "stages_of", lambda *_: pytest.fail("started"))
    with pytest.raises(pytest.fail.Exception, match="started"):
        wsod2("train", photos, "--out", tmp_path / "run", "--negatives", photos / "others")
    assert shown in capsys.readouterr().err and "respell: 'dog' and 'dogs'" in shown
    with pytest.raises(SystemExit, match="No folder, tag or column is called 'othre'"):
        wsod2("train", photos, "--out", tmp_path / "run", "--negatives", "othre")


def test_a_runs_own_negatives_need_not_be_in_later_data(tmp_path, capsys):
    run = shutil.copytree(RUN, tmp_path / "run")
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("NEGATIVES: []", "NEGATIVES: [bare]"))
    wsod2("eval", run, "voc_2012_val")
    assert "Scored on 7 photos." in capsys.readouterr().out
    with pytest.raises(SystemExit, match="is called 'bear'"):
        wsod2("eval", run, "voc_2012_val", "--negatives", "bear")


def test_a_full_cache_is_named(place, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("WSOD2_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "replacing", fail)
    with pytest.raises(SystemExit, match=f"the cache is, in {tmp_path}/cache. ") as stop:
        wsod2("inspect", place("cat/a.jpg"), "--skip-bad-photos")
    assert "--resume" not in str(stop.value)
