"""A folder of predictions, which gains a photo or a video at a time and loses nothing.

Its log, photos.jsonl, has the format's version and the settings, then a line for each finished
file. The summaries are made from it.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wsod2_d2.data.files import encoded, replacing
from wsod2_d2.data.images import Photo
from wsod2_d2.errors import UserError, listed
from wsod2_d2.writers.disk_map import DiskMap
from wsod2_d2.writers.summaries import SUMMARIES, Entry, Summary

_FORMAT = 1


def identity(path: str) -> dict[str, Any]:
    """The part of an entry by which its file is known again."""
    return {"path": os.path.abspath(path), "digest": Photo(path).digest, "stamp": _stamp(path)}


class Predictions:
    def __init__(
        self, folder: Path, settings: dict[str, Any], classes: list[str], resume: bool
    ) -> None:
        """Earlier results in `folder` must have the same `settings`."""
        self.folder, self.log, self.classes = folder, folder / "photos.jsonl", classes
        self.header = {"format": _FORMAT, "settings": settings}
        self.photos = self.frames = self.objects = 0
        self._done = DiskMap()  # by path: its stamp and digest
        self._names = DiskMap()  # as the summaries give them
        if not os.path.lexists(self.log):
            for path in (folder / summary.name for summary in SUMMARIES):
                if os.path.lexists(path):
                    raise UserError(f"{path} already exists. Choose another --out.")
        elif resume:
            self._take_over()
        else:
            raise UserError(
                f"{folder} already holds predictions. Add --resume to keep them and add the "
                "photos that they lack, or choose another --out."
            )

    def has(self, path: str) -> bool:
        """Raises UserError if the results are for what the file held before."""
        if (done := self._done.get(os.path.abspath(path))) is None:
            return False
        if os.path.exists(path) and _stamp(path) != done[0] and Photo(path).digest != done[1]:
            raise UserError(f"{path}: has changed since its results here. Choose another --out.")
        return True

    def add(self, entry: Entry) -> None:
        if self._names.get(entry["file"]):  # from another working folder, it meant another photo
            entry = entry | {"file": entry["path"]}
        if not self.log.exists():
            with replacing(self.log) as first:
                first.write(_line(self.header))
        with self.log.open("ab") as file:
            file.write(_line(entry))
        self._note(entry)

    def write_summaries(self) -> None:
        for summary in SUMMARIES if self.log.exists() else ():
            with replacing(self.folder / summary.name) as file:
                file.writelines(summary.pieces(self._entries(), self.classes))
                file.write(summary.ending)

    def _note(self, entry: Entry) -> None:
        self._done[entry["path"]] = entry["stamp"], entry["digest"]
        self._names[entry["file"]] = True
        self.photos += "frames" not in entry
        self.frames += len(entry.get("frames", ()))
        self.objects += len(entry["detections"])

    def _entries(self) -> Iterator[Entry]:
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
        for summary in SUMMARIES:
            self._check_summary(summary)
        os.truncate(self.log, whole)  # a kill can leave half a line

    def _check_summary(self, summary: Summary) -> None:
        """After a kill it lacks the log's last photos. Any other difference is the user's work."""
        path = self.folder / summary.name
        if not path.exists():
            return
        with path.open("rb") as file:
            same = 0
            for piece in summary.pieces(self._entries(), self.classes):
                if file.read(len(piece)) != piece:
                    break
                same += len(piece)
            file.seek(same)
            if file.read(len(summary.ending) + 1) != summary.ending:
                raise UserError(f"{path} has been edited. Rename it, so that it is kept.")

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
