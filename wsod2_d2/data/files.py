"""Writing that leaves either the old file or the whole new one."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from wsod2_d2.errors import UserError


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Write `path` atomically. A `durable` file also survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make `folder`, and keep other processes from working in it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another process is working in {folder}.") from None
    with lock:
        yield


def file_stem(text: str) -> str:
    """Any name as one harmless part of a path."""
    return re.sub(r"[^\w.-]+", "_", text).strip("._-")[-100:] or "_"


def encoded(text: str) -> bytes:
    """A file name that is not UTF-8 becomes an escape, which JSON reads back as it was."""
    return text.encode(errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(encoded(text))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
