"""Videos, tables, streams, ranks and the ONNX file."""

import csv
import json
import pickle
import re
import shutil
import struct
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, run_command, tiny
from PIL import Image

from wsod2_d2 import Detector
from wsod2_d2.cli.parser import main
from wsod2_d2.commands.train import train_run
from wsod2_d2.data.video import read_frames
from wsod2_d2.errors import UserError
from wsod2_d2.modeling.encoder import Encoder
from wsod2_d2.writers.predictions import Predictions

DOCS = (ROOT / "docs/deploy.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keys = {"OUTPUT_DIR": str(tmp_path_factory.mktemp("run")), "WSOD.REPORT": False}
    return train_run(tiny("fast", keys | {"WSOD.MIN_SCORE": 0.0})).root


@pytest.fixture
def photos(scenes, tmp_path):
    (tmp_path / "photos").mkdir()
    return [Path(shutil.copy(x, tmp_path / "photos")) for x in sorted(scenes.rglob("val_*.jpg"))]


def predict(*words):
    main(["predict", *map(str, words)])


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_video(path, pictures, rate=10, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("mpeg4" if path.suffix == ".avi" else "libx264", rate)
        stream.height, stream.width = pictures[0].shape[:2]
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
    return path


def noise(count):
    return list(np.random.default_rng(0).integers(256, size=(count, 48, 64, 3), dtype=np.uint8))


@pytest.mark.parametrize("suffix", [".mp4", ".MOV", ".mkv", ".avi", ".mts"])
def test_frames_come_at_the_chosen_rate(suffix, tmp_path):
    greys = [np.full((48, 64, 3), 4 * i, np.uint8) for i in range(61)]
    path = str(write_video(tmp_path / f"a{suffix}", greys, Fraction(30)))
    frames = list(read_frames(path, 2))
    assert [(x.number, x.time) for x in frames] == [(15 * i, i / 2) for i in range(5)]
    assert [x.photo.pixels((1, 1)).mean() for x in frames] == pytest.approx(
        range(0, 241, 60), abs=4
    )
    assert len(list(read_frames(path, 0))) == len(list(read_frames(path, 100))) == 61


def test_a_phones_video_is_turned_upright(tmp_path):
    picture = np.zeros((48, 64, 3), np.uint8)
    picture[:, :16] = 255
    path, one = write_video(tmp_path / "a.mp4", [picture]), 1 << 16
    level, clockwise = (struct.pack(">5i", *x) for x in [(one, 0, 0, 0, one), (0, one, 0, -one, 0)])
    before, _, after = path.read_bytes().rpartition(level)  # the track's matrix
    path.write_bytes(before + clockwise + after)
    (frame,) = read_frames(str(path), 0)
    assert frame.photo.size == (64, 48) and frame.photo.pixels((4, 1))[0].min() > 200


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi"])
def test_a_video_that_is_cut_short_is_named_and_leaves_nothing(suffix, run, photos, tmp_path):
    index_first = {"movflags": "faststart"} if suffix == ".mov" else {}
    video = write_video(photos[0].with_name(f"cut{suffix}"), noise(60), **index_first)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    with pytest.raises(SystemExit, match=f"cut{suffix}: cannot be decoded"):
        predict(run, video, photos[0], "--out", tmp_path / "out")
    assert [row["file"] for row in rows(tmp_path / "out/counts.csv")] == [str(photos[0])]
    assert [path.name for path in (tmp_path / "out/drawings").iterdir()] == [photos[0].name]


def test_joined_clips_are_read_to_the_end(tmp_path):
    clip = write_video(tmp_path / "a.mts", noise(20))
    clip.write_bytes(clip.read_bytes() * 2)
    assert [frame.time for frame in read_frames(str(clip), 1)] == [0, 1, 2, 3]


def test_an_unknown_codec_is_named_and_a_title_may_be_in_any_encoding(tmp_path):
    sound = write_video(tmp_path / "a.avi", noise(2)).read_bytes()
    (tmp_path / "latin.avi").write_bytes(sound.replace(b"Lavf", b"L\xe4vf"))
    assert len(list(read_frames(str(tmp_path / "latin.avi"), 0))) == 2
    (tmp_path / "odd.avi").write_bytes(sound.replace(b"FMP4", b"QQQQ"))
    with pytest.raises(UserError, match="odd.avi: cannot be decoded"):
        list(read_frames(str(tmp_path / "odd.avi"), 0))


def test_a_playlist_is_no_video(tmp_path):
    write_video(tmp_path / "other.mp4", noise(2))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(UserError, match="list.mp4: cannot be decoded"):
        list(read_frames(str(tmp_path / "list.mp4"), 0))


def test_a_videos_detections_are_its_frames_and_are_drawn(run, photos, tmp_path):
    video = write_video(tmp_path / "a.mp4", [np.asarray(Image.open(x)) for x in photos], rate=2)
    predict(run, video, "--out", tmp_path / "out", "--fps", 1)
    found = json.loads((tmp_path / "out/detections.json").read_bytes())
    frame = list(read_frames(str(video), 0))[4].photo.pixels((112, 144))
    expected = Detector.load(run)(frame).pred_boxes.tensor.tolist()
    assert [x["box"] for x in found if (x["frame"], x["time"]) == (4, 2)] == expected != []
    assert [row["frame"] for row in rows(tmp_path / "out/counts.csv")] == ["0", "2", "4", "6"]
    assert [x.time for x in read_frames(str(tmp_path / "out/drawings/a.mp4"), 0)] == [0, 1, 2, 3]


def test_tables_agree_count_zeros_and_hold_no_formula(run, photos, tmp_path, monkeypatch):
    own = shutil.copytree(run, tmp_path / "run")
    (own / "run.json").write_text((own / "run.json").read_text().replace('"ball"', '"=1+1"'))
    monkeypatch.chdir(photos[0].parent)
    names = [photos[0].rename('@a,"é".jpg').name, *(photo.name for photo in photos[1:])]
    best = sorted(float(x.scores[0]) for x in Detector.load(own)(names))
    predict(own, *names, "--out", tmp_path / "out", "--min-score", sum(best[:2]) / 2)
    found, counts = (rows(tmp_path / f"out/{name}.csv") for name in ("detections", "counts"))
    assert [row["file"] for row in counts] == ["'" + names[0], *names[1:]]
    assert list(counts[0]) == ["file", "frame", "time", "'=1+1", "crate", "tent"]
    for row in counts:
        own_rows = [x["class"] for x in found if x["file"] == row["file"]]
        assert all(int(row[name]) == own_rows.count(name) for name in list(row)[3:])
    assert len({row["file"] for row in found}) == len(names) - 1
    assert len(found) == len(json.loads((tmp_path / "out/detections.json").read_bytes()))


def test_an_edited_table_is_not_replaced(run, photos, tmp_path):
    predict(run, photos[0], "--out", tmp_path / "out")
    with (tmp_path / "out/counts.csv").open("a") as file:
        file.write("my total")
    with pytest.raises(SystemExit, match="counts.csv has been edited"):
        predict(run, photos[1], "--out", tmp_path / "out", "--resume")


def test_the_results_take_no_memory(tmp_path):
    results = Predictions(tmp_path, {}, ["a"], resume=False)
    found = [{"class": "a", "score": 1, "box": [0, 0, 1, 1]}]
    tracemalloc.start()
    for name in map(str, range(5000)):
        results.add({"file": name, "path": name, "stamp": [], "digest": "", "detections": found})
    results.write_summaries()
    assert Predictions(tmp_path, {}, ["a"], resume=True).photos == 5000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


@pytest.mark.parametrize("launcher", ["--num-gpus", "torchrun"])
def test_two_processes_write_what_one_does(launcher, run, photos, tmp_path):
    folder, two = photos[0].parent, tmp_path / "two"
    write_video(folder / "val_0003.mp4", noise(9))
    (folder / "val_0002 broken.jpg").write_text("no")
    with pytest.raises(SystemExit, match="broken.jpg"):
        predict(run, folder, "--out", tmp_path / "one")
    predict(run, photos[0], "--out", two)
    words = ["-m", "wsod2_d2", "predict", run, folder, "--out", two, "--resume"]
    if launcher == "torchrun":
        words = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            "--nproc-per-node=2",
            *words,
        ]
    else:
        words += ["--num-gpus", "2"]
    done = run_command([sys.executable, *words, "MODEL.DEVICE", "cpu"], status=1)
    assert "broken.jpg: not a" in done.stderr and done.stdout.count("7 photos and 2 frames") == 1
    for name in ("detections.json", "counts.csv", "drawings/val_0004.jpg"):
        assert (two / name).read_bytes() == (tmp_path / "one" / name).read_bytes()


def test_the_detector_reads_an_iterator_only_as_far_as_is_asked(run, photos):
    detector, left = Detector.load(run, {"MODEL.DEVICE": "cpu"}), iter(photos)
    assert next(detector(left)).scores.equal(detector(photos[0]).scores)
    assert next(left) == photos[1]


def test_detectors_serve_threads_and_other_processes(run, photos):
    keys = {"MODEL.DEVICE": "cpu", "WSOD.NETWORK.ONNX_RUNTIME": True}
    detectors = [Detector.load(run, keys) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda detector: detector(photos[0]).scores, detectors)
    assert first.equal(second) and first.equal(
        pickle.loads(pickle.dumps(detectors[0]))(photos[0]).scores
    )
    with pytest.raises(UserError, match="got Tensor"):
        detectors[0](torch.zeros(3, 9, 9))


def test_batches_give_each_photos_own_boxes_in_order(run, photos, monkeypatch):
    detector, sizes = Detector.load(run, {"WSOD.NETWORK.ONNX_RUNTIME": False}), []
    images = [*photos[:2], Image.open(photos[2]).rotate(90, expand=True), *photos[3:]]
    expected, of_batch = [detector(image) for image in images], Encoder.of_batch
    monkeypatch.setattr(
        Encoder, "of_batch", lambda own, x: sizes.append(len(x)) or of_batch(own, x)
    )
    detector.batch_size = 4
    found = detector([*images, "missing.jpg"])
    for alone in expected:
        torch.testing.assert_close(next(found).scores[:5], alone.scores[:5], atol=0, rtol=1e-3)
    with pytest.raises(UserError, match="missing.jpg"):
        next(found)
    assert sizes == [3, 1, 3]


def test_the_documented_line_gives_supervisions_detections(run, photos):
    tools = Path(sys.prefix, "labelling-tools/bin/python")
    if not tools.exists():
        pytest.skip("./run test installs supervision")
    line = re.search(r"detections = supervision\..*", DOCS)[0]
    setup = "import sys, supervision, wsod2_d2; detector = wsod2_d2.Detector.load(sys.argv[1])"
    code = f"{setup}; instances = detector(sys.argv[2]); {line}; print(detections.xyxy.tolist())"
    printed = run_command([tools, "-c", code, run, photos[0]]).stdout
    expected = Detector.load(run)(photos[0]).pred_boxes.tensor
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-2)


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "birds.onnx"
    main(["export", str(run), "--out", str(path)])
    assert list(path.parent.iterdir()) == [path]
    return path


def test_the_onnx_file_gives_the_detectors_boxes_at_any_size(run, exported, photos):
    session = onnxruntime.InferenceSession(exported)
    detector = Detector.load(run, {"TEST.TILES": "never"})
    for size in [(144, 112), (90, 301), (1000, 700), (400, 21)]:
        image = np.asarray(Image.open(photos[1]).resize(size))
        boxes, scores, classes = (x[:5] for x in session.run(None, {"image": image}))
        expected = detector(image)[:5]
        np.testing.assert_allclose(scores, expected.scores, rtol=2e-2)
        np.testing.assert_allclose(boxes, expected.pred_boxes.tensor, atol=max(size) / 200)
        assert classes.tolist() == expected.pred_classes.tolist()


def test_the_documented_onnx_example_needs_none_of_our_code(run, exported, photos):
    (example,) = re.findall(r"```python\n(import json.*?)```", DOCS, re.S)
    shutil.copy(photos[1], exported.with_name("garden.jpg"))
    barred = "import sys; sys.modules.update(torch=None, wsod2_d2=None, cv2=None)\n"
    command = [sys.executable, "-c", barred + example]
    done = subprocess.run(command, cwd=exported.parent, capture_output=True, text=True)
    detector = Detector.load(run)
    expected, (name, score, *_) = detector(photos[1]), done.stdout.split()
    assert name == detector.classes[expected.pred_classes[0]] and "[W:" not in done.stderr
    assert float(score) == pytest.approx(float(expected.scores[0]), rel=1e-2)
