"""A folder of predictions, which gains a photo at a time and loses nothing.

photos.jsonl     the format's version and the settings, then a line for each finished photo
detections.json  every detection in photos.jsonl, as one list
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wsod2_d2.data.files import encoded, replacing
from wsod2_d2.data.images import Photo
from wsod2_d2.errors import UserError, listed

_FORMAT = 1
_END_OF_SUMMARY = b"\n]\n"


class Predictions:
    def __init__(self, folder: Path, settings: dict[str, Any], resume: bool) -> None:
        """Earlier results in `folder` must have the same `settings`."""
        self.log, self.summary = folder / "photos.jsonl", folder / "detections.json"
        self.header = {"format": _FORMAT, "settings": settings}
        self.objects = 0
        self._done: dict[str, tuple[list[int], str]] = {}  # by path: its stamp and digest
        self._names: set[str] = set()  # as detections.json gives them
        if not os.path.lexists(self.log):
            if os.path.lexists(self.summary):
                raise UserError(f"{self.summary} already exists. Choose another --out.")
        elif resume:
            self._take_over()
        else:
            raise UserError(
                f"{folder} already holds predictions. Add --resume to keep them and add the "
                "photos that they lack, or choose another --out."
            )

    def __len__(self) -> int:
        return len(self._done)

    def has(self, path: str) -> bool:
        """Raises UserError if the results are for what the file held before."""
        if (done := self._done.get(os.path.abspath(path))) is None:
            return False
        if os.path.exists(path) and _stamp(path) != done[0] and Photo(path).digest != done[1]:
            raise UserError(f"{path}: has changed since its results here. Choose another --out.")
        return True

    def add(self, path: str, drawing: Path | None, detections: list[dict[str, Any]]) -> None:
        entry = {
            # Given from another working folder, one name can mean two photos.
            "file": os.path.abspath(path) if path in self._names else path,
            "drawing": drawing.name if drawing else None,
            "detections": detections,
            "path": os.path.abspath(path),
            "stamp": _stamp(path),
            "digest": Photo(path).digest,
        }
        if not self.log.exists():
            with replacing(self.log) as first:
                first.write(_line(self.header))
        with self.log.open("ab") as file:
            file.write(_line(entry))
        self._note(entry)

    def write_summary(self) -> None:
        if not self.log.exists():
            return
        with replacing(self.summary) as file:
            file.writelines(self._summary_parts())

    def _summary_parts(self) -> Iterator[bytes]:
        yield b"["
        separator = b"\n"
        for entry in self._entries():
            for found in entry["detections"]:
                yield separator + _line({"file": entry["file"], **found}).rstrip()
                separator = b",\n"
        yield _END_OF_SUMMARY

    def _note(self, entry: dict[str, Any]) -> None:
        self._done[entry["path"]] = entry["stamp"], entry["digest"]
        self._names.add(entry["file"])
        self.objects += len(entry["detections"])

    def _entries(self) -> Iterator[dict[str, Any]]:
        with self.log.open("rb") as file:
            next(file)
            yield from (json.loads(line) for line in file if line.endswith(b"\n"))

    def _take_over(self) -> None:
        try:
            with self.log.open("rb") as file:
                self._check_header(json.loads(file.readline()))
                whole = file.tell() + sum(len(line) for line in file if line.endswith(b"\n"))
            for entry in self._entries():
                self._note(entry)
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self.log} is damaged, or not ours. Choose another --out.") from None
        self._check_summary()
        os.truncate(self.log, whole)  # a kill can leave half a line

    def _check_summary(self) -> None:
        """After a kill it lacks the log's last photos. Any other difference is the user's work."""
        if not self.summary.exists():
            return
        written = self.summary.read_bytes().removesuffix(_END_OF_SUMMARY)
        if not b"".join(self._summary_parts()).startswith(written):
            raise UserError(f"{self.summary} has been edited. Rename it, so that it is kept.")

    def _check_header(self, header: dict[str, Any]) -> None:
        if header["format"] > _FORMAT:
            raise UserError(f"{self.log} was written by a newer wsod2_d2. Upgrade to add to it.")
        before, now = header["settings"], json.loads(_line(self.header))["settings"]
        if differences := [
            f"{key} was {before[key]!r}, and is now {now[key]!r}"
            for key in before
            if before[key] != now.get(key, before[key])
        ]:
            title = f"Cannot add to {self.log.parent}:"
            raise UserError(f"{listed(title, differences)}\nPut these back, or use another --out.")


def _stamp(path: str) -> list[int]:
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns]


def _line(value: Any) -> bytes:
    return encoded(json.dumps(value, ensure_ascii=False) + "\n")
