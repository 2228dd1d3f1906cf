"""Training a new run in a process of its own, so that the page stays quick and can cancel it."""

import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from wsod2_d2.config.loading import changed, find_config, load_config, to_yaml, values_under
from wsod2_d2.data.files import write_text
from wsod2_d2.errors import UserError
from wsod2_d2.modeling.hardware import available_device

_STAGE_LINE = re.compile(r"Stage (\d+) of (\d+): (\S+)")
_ERROR_CHARACTERS = 1000


def retraining_config(cfg: CfgNode) -> CfgNode:
    """A run's own settings; or, if its recipe takes no boxes, the default recipe's."""
    if cfg.WSOD.RECIPE != "fast":
        kept = values_under(cfg, ("DATASETS.T", "WSOD.DATA.", "WSOD.CACHE_DIR"))
        cfg = changed(load_config(find_config("fast")), kept)
    device = "cpu" if cfg.MODEL.DEVICE == "cpu" else available_device("cuda")
    # The page needs the detections in the training photos, and waits for no others.
    return changed(cfg, {"MODEL.DEVICE": device, "DATASETS.TEST": cfg.DATASETS.TRAIN})


class Retraining:
    """Trains into `cfg`'s OUTPUT_DIR, an empty folder that is removed unless training finishes."""

    def __init__(self, cfg: CfgNode, when_finished: Callable[[Path], None]) -> None:
        self.out, self._started = Path(cfg.OUTPUT_DIR), time.monotonic()
        self._state, self._output, self._cancelled = "running", "", False
        self._folder = tempfile.TemporaryDirectory()
        config, self._log = Path(self._folder.name, "retrain.yaml"), Path(self._folder.name, "log")
        write_text(config, to_yaml(cfg))
        command = [sys.executable, "-P", "-m", "wsod2_d2.cli.train_net", "--config-file", config]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)  # type: ignore[arg-type]
        self._watcher = threading.Thread(target=self._watch, args=(when_finished,))
        self._watcher.start()

    @property
    def is_running(self) -> bool:
        return self._state == "running"

    def status(self) -> dict[str, Any]:
        if not self.is_running:
            return {"state": self._state, "message": self._output}
        stages = _STAGE_LINE.findall(self._read_log())
        number, count, name = stages[-1] if stages else (1, 1, "start")
        share, seconds = (int(number) - 1) / int(count), round(time.monotonic() - self._started)
        return {"state": "running", "stage": name, "share": share, "seconds": seconds}

    def cancel(self) -> None:
        self._cancelled = True
        self._process.kill()
        self._watcher.join()

    def _read_log(self) -> str:
        return self._log.read_text(errors="replace")

    def _watch(self, when_finished: Callable[[Path], None]) -> None:
        state = "failed"
        try:
            if self._process.wait() == 0:
                when_finished(self.out)
                state = "finished"
                return
            shutil.rmtree(self.out)
            if self._cancelled:
                state = "cancelled"
            else:
                self._output = self._read_log().rpartition("error: ")[2][-_ERROR_CHARACTERS:]
        except (UserError, OSError) as error:
            self._output = str(error)
        finally:
            self._state = state
