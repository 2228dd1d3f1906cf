"""Where Detectron2's 0.6 release and its main branch differ. Both call themselves 0.6."""

import torch.distributed as dist
from detectron2.utils import comm
from detectron2.utils.file_io import PathManager


def create_local_process_group(workers_per_machine: int) -> None:
    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(workers_per_machine)
    else:
        # 0.6 does this inside `launch`, which insists on CUDA.
        comm._LOCAL_PROCESS_GROUP = dist.new_subgroups(workers_per_machine)[0]


def stop_file_telemetry() -> None:
    """iopath 0.1.10's fails on the first file that Detectron2 opens, and prints a traceback."""
    if hasattr(PathManager, "set_logging"):
        PathManager.set_logging(False)
