"""Training state on disk. Unlike Detectron2's checkpointer, it writes atomically."""

import io
import logging
import zipfile
from pathlib import Path
from typing import Any

import torch

from wsod2_d2.data.files import replacing
from wsod2_d2.errors import UserError

_KEPT = 2
logger = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("checkpoint_*.pth"))

    def save(self, step: int, state: dict[str, Any]) -> None:
        # Through memory, since torch reports a full disk as an internal error.
        buffer = io.BytesIO()
        torch.save(state, buffer)
        path = self.folder / f"checkpoint_{step:09d}.pth"
        with replacing(path) as file:
            file.write(buffer.getbuffer())
        sound = [file for file in self._files() if file <= path]
        for old in set(self._files()) - set(sound[-_KEPT:]):
            old.unlink()

    def load_latest(self) -> dict[str, Any] | None:
        files = self._files()
        for path in reversed(files):
            if _is_sound(path):
                return torch.load(path, map_location="cpu", weights_only=True)
            logger.warning("%s is damaged; trying the checkpoint before it.", path)
        if files:
            raise UserError(f"No checkpoint in {self.folder} is whole. Delete them to start anew.")
        return None


def _is_sound(path: Path) -> bool:
    """torch writes checksums, but does not read them."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, OSError, ValueError):
        return False
