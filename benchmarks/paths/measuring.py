"""What the rows share: a clock, a gauge of peak memory, and the photos."""

import importlib
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from wsod2_d2 import load_dataset
from wsod2_d2.config.loading import find_config, load_config
from wsod2_d2.modeling.hardware import available_device

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
plain = importlib.import_module("plain")

DATA = "voc_2007_test"
KEYS: list[str] = []  # from the command line, for every config


class Cost(NamedTuple):
    seconds: float
    megabytes: float | None = None

    def each_of(self, count: int) -> "Cost":
        return Cost(self.seconds / count, self.megabytes)


# What is timed and its cost, then its baseline and that one's cost
Rows = Iterator[tuple[str, Cost, str, Cost]]


def _resident(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1e3


def cost(work: Callable[[], Any], repeats: int = 3, *, gpu: bool = False) -> Cost:
    """The fastest of a few runs, which leaves warming up out, and the memory that the last added.

    With `gpu`, the memory is all that torch holds on the card at the peak.
    """
    times = []
    for _ in range(repeats):
        Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the peak
        if gpu:
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        before, started = _resident("VmRSS"), time.perf_counter()
        work()
        if gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    used = torch.cuda.max_memory_allocated() / 1e6 if gpu else _resident("VmHWM") - before
    return Cost(min(times), used)


# A process starts with its parent's peak memory, so a small one stands between.
_GO_BETWEEN = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=sys.stderr)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
"""


def process_cost(*arguments: Any, repeats: int = 1) -> Cost:
    """Of a whole Python process."""
    command, costs = [sys.executable, "-c", _GO_BETWEEN, *map(str, arguments)], []
    for _ in range(repeats):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        costs.append(Cost(*map(float, done.stdout.split())))
    return min(costs)


def mean(costs: Sequence[Cost]) -> Cost:
    return Cost(sum(c.seconds for c in costs) / len(costs), max(c.megabytes or 0 for c in costs))


def some_records(count: int) -> list[dict[str, Any]]:
    records = load_dataset(DATA).records
    return records[:: max(len(records) // count, 1)][:count]


def config(name: str, *overrides: Any) -> Any:
    device = ["MODEL.DEVICE", available_device("cuda")]
    return load_config(find_config(name), [*device, *KEYS, *overrides])
