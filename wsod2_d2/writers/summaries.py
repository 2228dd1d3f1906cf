"""The files that sum up a log of predictions. Each is made a piece at a time, in flat memory."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from wsod2_d2.data.files import encoded
from wsod2_d2.writers.spreadsheets import csv_lines

Entry = dict[str, Any]  # a photo's or a video's line of the log


class Summary(NamedTuple):
    name: str
    pieces: Callable[[Iterable[Entry], list[str]], Iterator[bytes]]  # from entries and classes
    ending: bytes = b""


def _detections_json(entries: Iterable[Entry], _: list[str]) -> Iterator[bytes]:
    yield b"["
    separator = "\n"
    for entry in entries:
        for found in entry["detections"]:
            yield encoded(
                separator + json.dumps({"file": entry["file"], **found}, ensure_ascii=False)
            )
            separator = ",\n"


def _detections_csv(entries: Iterable[Entry], _: list[str]) -> Iterator[bytes]:
    rows = (
        [entry["file"], x.get("frame"), x.get("time"), x["class"], round(x["score"], 4)]
        + [round(corner, 1) for corner in x["box"]]
        for entry in entries
        for x in entry["detections"]
    )
    return csv_lines(("file", "frame", "time", "class", "score", "x1", "y1", "x2", "y2"), rows)


def _counts_csv(entries: Iterable[Entry], classes: list[str]) -> Iterator[bytes]:
    def rows() -> Iterator[list[Any]]:
        for entry in entries:
            counts = Counter((x.get("frame"), x["class"]) for x in entry["detections"])
            for frame, time in entry.get("frames", [(None, None)]):
                yield [entry["file"], frame, time, *(counts[frame, name] for name in classes)]

    return csv_lines(("file", "frame", "time", *classes), rows())


SUMMARIES = (
    Summary("detections.json", _detections_json, b"\n]\n"),
    Summary("detections.csv", _detections_csv),
    Summary("counts.csv", _counts_csv),
)
