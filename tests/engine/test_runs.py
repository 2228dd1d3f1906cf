import json
import re
import shutil
import statistics
import sys

import numpy as np
import pytest
import torch
from helpers import assert_same_weights, command, run_command, tiny, weights_of

from wsod2_d2 import Detector
from wsod2_d2.cli.train_net import main
from wsod2_d2.commands.eval_only import evaluate_run
from wsod2_d2.commands.train import train_run
from wsod2_d2.data.scenes import write_scenes
from wsod2_d2.engine.trainer import Trainer
from wsod2_d2.errors import UserError
from wsod2_d2.papers.hooks import AlphaDecayHook
from wsod2_d2.run_folder import Run

RECIPES = ["wsod2_voc", "zldn_voc", "fast"]


def train(name, folder, overrides=None, resume=False):
    return train_run(tiny(name, {"OUTPUT_DIR": str(folder), **(overrides or {})}), resume)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train("wsod2_voc", tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize("name", RECIPES)
def test_scrambling_the_true_boxes_changes_no_weight(name, scenes, tmp_path, monkeypatch):
    both = {"DATASETS.TEST": ("voc_2012_train",)}
    first = train(name, tmp_path / "true", both)
    copy, rng = shutil.copytree(scenes, tmp_path / "VOC2012"), np.random.default_rng(0)
    for path in (copy / "Annotations").iterdir():
        text = re.sub(r"(?<=min>)\d+", lambda _: str(rng.integers(1, 50)), path.read_text())
        path.write_text(re.sub(r"(?<=max>)\d+", lambda _: str(rng.integers(51, 110)), text))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    second = train(name, tmp_path / "scrambled", both)
    assert_same_weights(first.root, second.root)
    assert first.results() != second.results()


def test_one_batch_accumulation_and_processes_give_one_update(tmp_path):
    same = {
        "WSOD.NETWORK.DROPOUT": 0.0,
        "INPUT.MIN_SIZE_TRAIN": (80,),
        "SOLVER.MAX_ITER": 2,
        "SOLVER.STEPS": (),
    }
    whole = train("wsod2_voc", tmp_path / "whole", same | {"SOLVER.IMS_PER_PASS": 4})
    train("wsod2_voc", tmp_path / "still", same | {"SOLVER.BASE_LR": 1e-12})
    moved = [
        (x - weights_of(tmp_path / "still")[k]).abs().max()
        for k, x in weights_of(whole.root).items()
    ]
    assert max(moved) > 1e-3

    train("wsod2_voc", tmp_path / "accumulated", same | {"SOLVER.IMS_PER_PASS": 1})
    assert_same_weights(whole.root, tmp_path / "accumulated", 1e-5)
    # Three ranks take two, one and one of the four images.
    for ranks in (2, 3):
        folder = tmp_path / str(ranks)
        run_command(command("wsod2_voc", same | {"OUTPUT_DIR": folder}, "--num-gpus", str(ranks)))
        assert_same_weights(whole.root, folder, 1e-5)
        result, expected = (r.results()["voc_2012_val"] for r in (Run.open(folder), whole))
        assert (result["images"], result["mAP"]) == (7, pytest.approx(expected["mAP"], abs=1e-3))


@pytest.mark.parametrize("name", RECIPES)
def test_runs_under_torchrun(name, tmp_path):
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2")
    torchrun += ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    done = run_command(command(name, {"OUTPUT_DIR": tmp_path}, launcher=torchrun))
    assert "2 x CPU" in done.stderr
    assert Run.open(tmp_path).results()["voc_2012_val"]["images"] == 7


@pytest.mark.parametrize("name", RECIPES)
def test_resuming_after_every_step_and_more_workers_change_nothing(name, tmp_path, monkeypatch):
    train(name, tmp_path / "straight", {"DATALOADER.NUM_WORKERS": 2})
    share = Trainer._share

    def interrupted(trainer, losses):
        trainer._signalled = True
        return share(trainer, losses)

    monkeypatch.setattr(Trainer, "_share", interrupted)
    stops = 0
    while not (tmp_path / "stopped" / "results.json").exists():
        try:
            train(name, tmp_path / "stopped", resume=True)
        except KeyboardInterrupt:
            stops += 1
    assert stops >= 4
    assert_same_weights(tmp_path / "straight", tmp_path / "stopped")
    assert not list(tmp_path.rglob("checkpoint_*"))


def test_cached_frozen_layers_give_the_same_training(tmp_path, monkeypatch):
    frozen = {"MODEL.BACKBONE.FREEZE_AT": 6, "WSOD.CACHE_DIR": str(tmp_path / "cache")}
    train("wsddn_voc", tmp_path / "plain", frozen)
    train("wsddn_voc", tmp_path / "cold", frozen | {"WSOD.CACHE_FROZEN": "maps"})
    assert_same_weights(tmp_path / "plain", tmp_path / "cold", 1e-4)
    for entry in sorted(p for p in (tmp_path / "cache").rglob("*") if p.is_file())[::3]:
        entry.write_bytes(entry.read_bytes()[:-9] + b"different")
    train("wsddn_voc", tmp_path / "damaged", frozen | {"WSOD.CACHE_FROZEN": "maps"})
    assert_same_weights(tmp_path / "cold", tmp_path / "damaged")

    monkeypatch.setattr("wsod2_d2.data.images.Photo._decode", None)
    train(
        "wsddn_voc",
        tmp_path / "warm",
        frozen | {"WSOD.CACHE_FROZEN": "maps", "WSOD.DRAWINGS": 0, "WSOD.REPORT": False},
    )
    assert_same_weights(tmp_path / "cold", tmp_path / "warm")


def test_a_run_is_self_contained(finished, scenes, tmp_path, monkeypatch):
    photo = scenes / "JPEGImages" / "val_0000.jpg"
    before = Detector.of_run(finished)(photo)
    moved = shutil.copytree(finished.root, tmp_path / "moved", ignore=lambda *_: ["stages"])
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path / "nowhere"))
    assert torch.equal(Detector.load(moved)(photo).scores, before.scores)
    assert list((finished.root / "stages" / "train").glob("events.out.tfevents*"))
    assert list((finished.root / "drawings" / "voc_2012_val").glob("*.jpg"))


@pytest.mark.parametrize("name", RECIPES)
def test_eval_only_repeats_the_runs_own_scores(name, tmp_path):
    expected = train(name, tmp_path).results()
    (tmp_path / "results.json").unlink()
    assert evaluate_run(tiny(name, {"OUTPUT_DIR": str(tmp_path)})).results() == expected
    assert expected["voc_2012_val"]["models"] == (3 if name == "zldn_voc" else 1)


def test_eval_only_scores_a_file_and_leaves_the_runs_results_alone(finished, tmp_path):
    before, alone = finished.results(), shutil.copy(finished.weights("train"), tmp_path)
    for weights, out in ((finished.weights("train"), finished.root), (alone, tmp_path / "new")):
        keys = {"MODEL.WEIGHTS": str(weights), "OUTPUT_DIR": str(out)}
        scored = evaluate_run(tiny("wsod2_voc", keys))
        assert scored.results() == before and scored.root.parent == out / "inference"
    evaluate_run(
        tiny("wsod2_voc", keys | {"OUTPUT_DIR": str(finished.root), "TEST.AUG.FLIP": False})
    )
    assert finished.results() == before


@pytest.mark.parametrize("name, stage", [("wsod2_voc", "train"), ("zldn_voc_cpu", "wsddn")])
def test_eval_only_scores_an_unfinished_runs_checkpoint(name, stage, tmp_path, monkeypatch):
    def stop_at_the_last_step(trainer, losses, share=Trainer._share):
        trainer._signalled = trainer.iter == trainer.max_iter - 1
        return share(trainer, losses)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_share", stop_at_the_last_step)
        train(name, tmp_path)
    (checkpoint,) = tmp_path.glob(f"stages/{stage}/checkpoint_*")
    keys = {"MODEL.WEIGHTS": str(checkpoint), "OUTPUT_DIR": str(tmp_path)}
    scored = evaluate_run(tiny(name, keys)).results()
    run = train(name, tmp_path, resume=True)
    own = run.root if stage == "train" else run.stage("score-wsddn")
    assert scored == json.loads((own / "results.json").read_text())


@pytest.mark.parametrize(
    "overrides, resume, message",
    [
        ({}, False, "already holds a run"),
        ({"SOLVER.BASE_LR": 0.5}, True, "SOLVER.BASE_LR was 0.001, and is now 0.5"),
        ({"DATASETS.TRAIN": ("voc_2012_val",)}, True, "photos or their tags have changed"),
    ],
)
def test_a_finished_run_is_never_overwritten(finished, overrides, resume, message):
    with pytest.raises(UserError, match=message):
        train("wsod2_voc", finished.root, overrides, resume)


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="not a run"):
        train("wsod2_voc", tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_newer_format_is_refused(finished, tmp_path):
    manifest = json.loads((finished.root / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"format": manifest["format"] + 1}))
    with pytest.raises(UserError, match="newer"):
        Run.open(tmp_path)


@pytest.mark.parametrize(
    "overrides, message",
    [
        ({"DATASETS.TRAIN": "voc_2007_trainval"}, "Set DETECTRON2_DATASETS"),
        ({"SOLVER.BASELR": 1}, "Did you mean SOLVER.BASE_LR"),
        ({"SOLVER.BASE_LR": "fast"}, "takes a value like 0.001"),
        ({"MODEL.ROI_HEADS.NAME": "Other"}, "Choose from: .*WSOD2ROIHeads"),
        ({"WSOD.CUES": "colour"}, "Choose from: straddling"),
        ({"SOLVER.IMS_PER_BATCH": 0}, "above 0"),
        ({"WSOD.FAST.EDGE_FACTOR": -1}, "0 or more"),
        ({"WSOD.NETWORK.STRIDE": 14}, "takes one of"),
        ({"WSOD.NETWORK.WEIGHTS": "none.pth"}, "No weights file"),
        ({"WSOD.CACHE_FROZEN": "maps"}, "FREEZE_AT"),
    ],
)
def test_mistakes_get_a_short_message_and_leave_no_run(overrides, message, tmp_path):
    with pytest.raises(SystemExit, match=f"(?s)^error: .*{message}") as stop:
        main(command("wsod2_voc", {"OUTPUT_DIR": tmp_path, **overrides})[2:])
    assert len(str(stop.value)) < 400
    assert not Run.exists(tmp_path)


def test_a_config_cannot_run_code(tmp_path):
    (tmp_path / "bad.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir ['{tmp_path}/ran']")
    with pytest.raises(SystemExit, match="not a readable config"):
        main(["--config-file", str(tmp_path / "bad.yaml")])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "options, step, steps, alpha",
    [
        ({}, 1999, 80_000, 0),
        ({}, 2000, 80_000, 0.975),
        ({}, 2000, 160_000, 0.9875),
        ({}, 19, 800, 0),
        ({}, 20, 800, 0.975),
        ({"gamma": 2}, 40_000, 80_000, 0.75),
        ({"gamma": 0.5}, 20_000, 80_000, 0.5),
        ({"curve": "cosine"}, 20_000, 60_000, 0.75),
        ({"curve": "constant", "value": 0.5}, 79_999, 80_000, 0.5),
    ],
)
def test_alpha_curves(options, step, steps, alpha):
    assert AlphaDecayHook(**options).alpha(step, steps) == pytest.approx(alpha)


def test_wsod2_learns_the_scenes_from_scratch(tmp_path, monkeypatch):
    write_scenes(tmp_path / "VOC2012", {"train": 160, "val": 50})
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    learning = {
        "MODEL.BACKBONE.FREEZE_AT": 0,
        "INPUT.MIN_SIZE_TRAIN": (96, 112),
        "TEST.AUG.MIN_SIZES": (112,),
        "SOLVER.IMS_PER_PASS": 4,
        "SOLVER.OPTIMIZER": "adamw",
        "SOLVER.BASE_LR": 0.0005,
        "SOLVER.MAX_ITER": 400,
        "SOLVER.STEPS": (320,),
        "WSOD.NETWORK.DROPOUT": 0.1,
        "WSOD.PROPOSALS.COUNT": 40,
        "WSOD.REGIONS.FEATURE_PRIOR": 0.1,
    }
    result = train("wsod2_voc", tmp_path / "run", learning).results()["voc_2012_val"]
    # With some seeds, and so with some CPUs' rounding, one of the three classes settles on a part.
    for measure in ("AP", "CorLoc"):
        assert statistics.median(x[measure] for x in result["per_class"].values()) > 85
