import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import assert_same_weights, command, run_command, tiny

from wsod2_d2.commands.train import train_run
from wsod2_d2.engine.checkpoints import Checkpoints
from wsod2_d2.engine.solver import build_optimizer
from wsod2_d2.engine.trainer import Trainer
from wsod2_d2.errors import UserError

LONG = {"SOLVER.MAX_ITER": 60, "SOLVER.CHECKPOINT_PERIOD": 5, "WSOD.REPORT": False}


def start_training(folder, overrides, *flags):
    """In a process group of its own, and returned once it has saved a checkpoint."""
    arguments = command("wsod2_voc", LONG | {"OUTPUT_DIR": folder} | overrides, "--resume", *flags)
    process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True)
    deadline = time.monotonic() + 300
    while not list(folder.rglob("checkpoint_*")):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    return process, arguments


@pytest.mark.parametrize(
    "number, flags",
    [
        (signal.SIGINT, ()),
        (signal.SIGTERM, ()),
        (signal.SIGKILL, ()),
        (signal.SIGINT, ("--num-gpus", "2")),
    ],
)
def test_a_signal_costs_nothing(number, flags, tmp_path):
    workers = {"DATALOADER.NUM_WORKERS": 1}
    process, arguments = start_training(tmp_path / "stopped", workers, *flags)
    os.killpg(process.pid, number)
    # The pipe closes only when every worker has ended.
    printed = process.communicate(timeout=120)[1]
    assert not (tmp_path / "stopped" / "models").exists()
    if number != signal.SIGKILL:
        assert process.returncode == 130 and "--resume" in printed and "Traceback" not in printed
        assert printed.count("Saving after this step") == 1
    run_command(arguments)
    run_command(command("wsod2_voc", LONG | {"OUTPUT_DIR": tmp_path / "straight"}, *flags))
    assert_same_weights(tmp_path / "straight", tmp_path / "stopped")


def test_a_second_ctrl_c_quits_within_the_step(tmp_path, monkeypatch, capfd):
    went_on = []

    def press_twice(trainer, samples):
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
            went_on.append(capfd.readouterr().err)

    monkeypatch.setattr(Trainer, "_accumulate", press_twice)
    with pytest.raises(KeyboardInterrupt):
        train_run(tiny("wsod2_voc", {"OUTPUT_DIR": str(tmp_path)}))
    assert len(went_on) == 1 and "Ctrl-C again" in went_on[0]


def test_two_machines_share_one_run(tmp_path):
    flags = "--num-machines", "2", "--dist-url", f"file://{tmp_path}/meeting", "--machine-rank"
    run = {"OUTPUT_DIR": tmp_path / "two", "WSOD.NETWORK.DROPOUT": 0.0}
    with subprocess.Popen(command("wsod2_voc", run, *flags, "1")) as second:
        assert "2 x CPU" in run_command(command("wsod2_voc", run, *flags, "0")).stderr
    assert second.returncode == 0
    train_run(tiny("wsod2_voc", run | {"OUTPUT_DIR": str(tmp_path / "one")}))
    assert_same_weights(tmp_path / "one", tmp_path / "two", 1e-5)


def test_more_gpus_than_there_are_accumulate_in_one_process(tmp_path):
    arguments = command(
        "wsod2_voc", {"OUTPUT_DIR": tmp_path, "MODEL.DEVICE": "cuda"}, "--num-gpus", "4"
    )
    printed = run_command(arguments, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}).stderr
    assert "add MODEL.DEVICE cpu" in printed and "1 x CPU" in printed


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step in (1, 2, 3):
        checkpoints.save(step, {"step": step, "weights": torch.zeros(1000)})
    older, newer = sorted(tmp_path.iterdir())
    newer.write_bytes(newer.read_bytes().replace(bytes(2000), b"\1" * 2000))
    assert checkpoints.load_latest()["step"] == 2
    older.write_bytes(older.read_bytes()[:-50])
    with pytest.raises(UserError, match="No checkpoint .* is whole"):
        checkpoints.load_latest()


def test_a_first_step_that_overflows_leaves_no_momentum(monkeypatch):
    layer, scaler = torch.nn.Linear(2, 2), torch.amp.GradScaler("cpu")
    optimizer = build_optimizer(tiny("wsod2_voc", {"SOLVER.WEIGHT_DECAY": 0.0}), layer)
    before = layer.weight.clone()
    monkeypatch.setattr(torch, "empty_like", torch.ones_like)
    for factor in (torch.inf, 0):
        optimizer.zero_grad()
        scaler.scale(layer(torch.ones(2)).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert torch.equal(layer.weight, before)


def test_resume_follows_moved_data_and_never_reuses_other_photos_detections(scenes, tmp_path):
    def train(folder):
        data = {"DATASETS.TRAIN": (f"{folder}:train",), "OUTPUT_DIR": str(tmp_path / "run")}
        tests = {"DATASETS.TEST": (f"{tmp_path}/first:val", f"{folder}:train")}
        return train_run(tiny("wsddn_voc", data | tests), resume=True)

    first, second = (shutil.copytree(scenes, tmp_path / name) for name in ("first", "second"))
    (train(first).stage("evaluate") / "done.json").unlink()
    listing = first / "ImageSets/Main/val.txt"
    listing.write_text("\n".join(listing.read_text().split()[1:]))
    assert train(second).results()[f"{first}:val"]["images"] == 6


def test_a_cache_that_will_not_fit_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=50_000))
    places = {"OUTPUT_DIR": str(tmp_path / "run"), "WSOD.CACHE_DIR": str(tmp_path / "cache")}
    with pytest.raises(UserError, match="Make room"):
        train_run(tiny("fast", places))
    assert len(list(tmp_path.glob("cache/features/*/*/*"))) < 10  # of 31


def test_when_one_rank_dies_the_other_ends(tmp_path):
    process, _ = start_training(tmp_path, {"SOLVER.MAX_ITER": 5000}, "--num-gpus", "2")
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    ranks = [pid for pid in children if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()]
    os.kill(int(ranks[1]), signal.SIGKILL)
    printed = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "--resume" in printed and "Traceback" not in printed


def test_when_one_machine_dies_the_other_ends(tmp_path):
    flags = "--num-machines", "2", "--dist-url", f"file://{tmp_path}/meeting", "--machine-rank"
    keys = {"SOLVER.MAX_ITER": 5000, "OUTPUT_DIR": tmp_path / "run"}
    second = command("wsod2_voc", LONG | keys, "--resume", *flags, "1")
    with subprocess.Popen(second, start_new_session=True) as other:
        process, _ = start_training(tmp_path / "run", keys, *flags, "0")
        os.killpg(other.pid, signal.SIGKILL)
    printed = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "--resume" in printed and "Traceback" not in printed


def test_ranks_end_with_their_launcher(tmp_path):
    process, _ = start_training(tmp_path, {"SOLVER.MAX_ITER": 50_000}, "--num-gpus", "2")
    process.kill()
    assert "Traceback" not in process.communicate(timeout=120)[1]
