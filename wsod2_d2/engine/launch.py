"""Starting the processes. Detectron2's own `launch` insists on CUDA in its 0.6 release."""

import logging
import os
import signal
import socket
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.multiprocessing
from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.compat import create_local_process_group
from wsod2_d2.config.loading import changed
from wsod2_d2.engine.exits import as_command
from wsod2_d2.errors import UserError
from wsod2_d2.modeling.hardware import available_device

# A rank may wait out another's whole share of a stage. A rank that dies closes its connections,
# which ends the wait at once.
_TIMEOUT = timedelta(days=7)
logger = logging.getLogger(__name__)

Work = Callable[[CfgNode], object]


@dataclass(frozen=True)
class Cluster:
    processes: int = 1  # on each machine
    machines: int = 1
    machine_rank: int = 0
    url: str = "auto"


def launch(work: Work, cfg: CfgNode, cluster: Cluster) -> None:
    """Call `work` in each process, with MODEL.DEVICE set to what the machine has."""
    device = available_device(cfg.MODEL.DEVICE)
    asked_for_cpu = cfg.MODEL.DEVICE == "cpu"
    cfg = changed(cfg, {"MODEL.DEVICE": device})
    if "LOCAL_WORLD_SIZE" in os.environ:  # torchrun has started the processes
        local, world, rank = (
            int(os.environ[k]) for k in ("LOCAL_WORLD_SIZE", "WORLD_SIZE", "RANK")
        )
        _process(rank % local, work, cfg, Cluster(local, world // local, rank // local, "env://"))
        return
    cluster = replace(
        cluster, processes=max(cluster.processes, 1), machines=max(cluster.machines, 1)
    )
    present = max(torch.cuda.device_count(), 1)
    if not asked_for_cpu and cluster.processes > present:
        message = "%d devices asked for, %d here. For several CPU processes, add MODEL.DEVICE cpu."
        logger.info(message, cluster.processes, present)
        cluster = replace(cluster, processes=present)
    if cluster.processes * cluster.machines == 1:
        work(cfg)
    else:
        _spawn(work, cfg, cluster)


def _spawn(work: Work, cfg: CfgNode, cluster: Cluster) -> None:
    if cluster.url == "auto":
        if cluster.machines > 1:
            raise UserError("Several machines need --dist-url tcp://FIRST_MACHINE:PORT.")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            cluster = replace(cluster, url=f"tcp://127.0.0.1:{probe.getsockname()[1]}")
    group = torch.multiprocessing.spawn(
        _process, (work, cfg, cluster), cluster.processes, join=False
    )

    pressed = False

    def forward(number: int, _: object) -> None:
        nonlocal pressed
        if number == signal.SIGINT and pressed:
            for process in group.processes:
                process.kill()
            raise KeyboardInterrupt
        pressed = pressed or number == signal.SIGINT
        for process in group.processes:
            process.terminate()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, forward)
    # Each process has said why it ended.
    logging.getLogger("torch.multiprocessing.spawn").disabled = True
    try:
        while not group.join(grace_period=5):
            pass
    except torch.multiprocessing.ProcessExitedException as error:
        if error.exit_code < 0:
            raise UserError(f"Stopped: {error}. Go on with --resume.") from None
        sys.exit(error.exit_code)


def _process(local_rank: int, work: Work, cfg: CfgNode, cluster: Cluster) -> None:
    rank = cluster.machine_rank * cluster.processes + local_rank
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // cluster.processes, 1))
    if cfg.MODEL.DEVICE != "cpu":
        cfg = changed(cfg, {"MODEL.DEVICE": "cuda"})  # each process takes the card of its number
        torch.cuda.set_device(local_rank)
    dist.init_process_group(
        "gloo" if cfg.MODEL.DEVICE == "cpu" else "nccl",
        cluster.url,
        _TIMEOUT,
        world_size=cluster.processes * cluster.machines,
        rank=rank,
    )
    create_local_process_group(cluster.processes)
    # Detectron2 0.6 raises this on every gather.
    warnings.filterwarnings("ignore", "TypedStorage is deprecated")
    with as_command():
        try:
            work(cfg)
            comm.synchronize()
        except RuntimeError as error:
            # Gloo has no error type of its own.
            if isinstance(error, dist.DistError) or "gloo/transport" in str(error):
                raise UserError(f"Lost another process ({error}). Go on with --resume.") from None
            raise
    dist.destroy_process_group()
