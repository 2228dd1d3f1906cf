import signal

import mishaps
import numpy as np
import pytest
from helpers import assert_same_weights, tiny

from wsod2_d2.run_folder import Run

RECIPES = ["wsod2_voc", "zldn_voc", "fast"]


def start(name, folder, cache=None, **options):
    places = {"OUTPUT_DIR": str(folder / "run"), "WSOD.CACHE_DIR": str(cache or folder / "cache")}
    cfg = tiny(name, places | {"SOLVER.CHECKPOINT_PERIOD": 1, "WSOD.REPORT": name == "fast"})
    process = mishaps.FORKS.Process(target=mishaps.train, args=(cfg,), kwargs=options)
    process.start()
    return process


def status_of(process):
    process.join(300)
    return process.exitcode


def assert_same_run(first, second):
    assert_same_weights(first / "run", second / "run")
    assert Run.open(first / "run").results() == Run.open(second / "run").results()
    assert not list((second / "run").rglob("*.partial"))


@pytest.fixture(scope="module", params=RECIPES)
def straight(request, tmp_path_factory):
    """A recipe, its run from an empty cache, and that run's seconds and number of files."""
    for _ in range(2):  # the first may compile
        folder = tmp_path_factory.mktemp("straight")
        assert status_of(start(request.param, folder, tally=folder / "tally")) == 0
    seconds, files = (folder / "tally").read_text().split()
    return request.param, folder, float(seconds), int(files)


def test_ten_kills_at_random_moments_change_nothing(straight, tmp_path):
    (name, expected, seconds, files), rng = straight, np.random.default_rng(0)
    moments = [{"after": share * seconds} for share in rng.uniform(0, 0.9, 4)]
    moments += [{"write": int(n), "place": "/cache/"} for n in rng.integers(files // 4, size=2)]
    moments += [{"write": int(n), "place": "/checkpoint_"} for n in rng.choice(4, 2, False)]
    moments += [
        {"write": 0, "place": "/models/"},
        {"write": int(rng.integers(8)), "place": "/run/"},
    ]
    for index, moment in enumerate(moments):
        folder = tmp_path / str(index)
        assert status_of(start(name, folder, mishap=mishaps.die, **moment)) == -signal.SIGKILL
        assert status_of(start(name, folder)) == 0, moment
        assert_same_run(expected, folder)


@pytest.mark.parametrize("place", ["/cache/", "/checkpoint_"])
def test_a_full_disk_keeps_the_last_good_state(straight, place, tmp_path):
    name, expected, *_ = straight
    full = {"mishap": mishaps.fill_the_disk, "write": 2, "place": place, "said": tmp_path / "said"}
    assert status_of(start(name, tmp_path, **full)) == 1
    assert "the disk is full" in (tmp_path / "said").read_text()
    assert len(list(tmp_path.rglob("checkpoint_*"))) == 2 * (place == "/checkpoint_")
    assert status_of(start(name, tmp_path)) == 0
    assert_same_run(expected, tmp_path)


def test_two_runs_fill_one_cache_at_once(straight, tmp_path):
    name, expected, *_ = straight
    runs = [start(name, tmp_path / own, tmp_path / "cache") for own in "ab"]
    assert list(map(status_of, runs)) == [0, 0]
    for own in "ab":
        assert_same_run(expected, tmp_path / own)
