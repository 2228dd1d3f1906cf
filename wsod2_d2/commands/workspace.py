"""Working in a run's folder: its lock and its log."""

import contextlib
import logging
from collections.abc import Iterator

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.data.files import locked
from wsod2_d2.modeling.hardware import mixed_precision
from wsod2_d2.run_folder import Run

logger = logging.getLogger(__name__)


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """The terminal has the line, and the next file that matters reports a full disk."""


@contextlib.contextmanager
def working_in(run: Run) -> Iterator[None]:
    """Hold the run's lock, and copy the log into it."""
    if not comm.is_main_process():
        yield
        return
    with locked(run.root):
        package = logging.getLogger("wsod2_d2")
        handler = _LogFile(run.root / "log.txt", encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        package.addHandler(handler)
        try:
            logger.info("Running on %s.", _describe_hardware(run.cfg))
            yield
        finally:
            package.removeHandler(handler)
            handler.close()


def _describe_hardware(cfg: CfgNode) -> str:
    on_cpu = cfg.MODEL.DEVICE == "cpu"
    device = f"CPU ({torch.get_num_threads()} threads)" if on_cpu else torch.cuda.get_device_name()
    precision = str(mixed_precision(cfg) or torch.float32).removeprefix("torch.")
    return f"{comm.get_world_size()} x {device}, in {precision}"
