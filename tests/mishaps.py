"""Training with something going wrong. Importable by name, so that other processes can run it."""

import errno
import itertools
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
from detectron2.utils import comm

from wsod2_d2.cli.parser import main
from wsod2_d2.commands import train as training
from wsod2_d2.engine.exits import as_command
from wsod2_d2.engine.launch import Cluster, launch
from wsod2_d2.engine.stages import Stage

# A process that has imported everything forks the others, which saves three seconds each.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["wsod2_d2.cli.handlers", "timm", "torch.utils.tensorboard"])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def train(cfg, mishap=None, after=None, write=None, place="", tally=None, said=None):
    """`mishap` comes `after` some seconds, or halfway through the `write`th file in `place`."""
    torch.set_num_threads(1)
    writes, replace, started = itertools.count(), Path.replace, time.monotonic()

    def finish_writing(partial, path):
        if place in str(path) and next(writes) == write:
            os.truncate(partial, partial.stat().st_size // 2)
            mishap()
        return replace(partial, path)

    if said:
        sys.stderr = said.open("w", buffering=1)
    Path.replace = finish_writing
    if after is not None:
        threading.Timer(after, mishap).start()
    with as_command():
        training.train_run(cfg, resume=True)
    if tally:
        tally.write_text(f"{time.monotonic() - started} {next(writes)}")


def train_with_a_slow_rank(cfg):
    """The first rank ends its second stage later than the shortened time-outs allow."""
    stages_of = training.stages_of

    def slow(stage):
        return Stage(stage.name, lambda f: (stage.work(f), time.sleep(4 * comm.is_main_process())))

    training.stages_of = lambda *job: [
        slow(s) if i == 1 else s for i, s in enumerate(stages_of(*job))
    ]
    training.train_run(cfg)


def launch_two(work, cfg):
    with as_command():
        launch(work, cfg, Cluster(2))


def run_capped(arguments, said):
    """`wsod2`, with 500 MB more than its imports took, and 20 seconds of a processor."""
    torch.set_num_threads(1)
    sys.stderr = said.open("w", buffering=1)
    cap = (
        int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize() + 500 * 2**20
    )
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    main(arguments)


if os.getenv("SHORT_TIME_OUTS"):
    torch.distributed.distributed_c10d.default_pg_timeout = timedelta(seconds=3)
