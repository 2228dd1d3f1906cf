"""Proposals in files: our own format, and those of other programs matched to their photos."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.files import replacing
from wsod2_d2.data.finding import files_under, is_photo, suffix
from wsod2_d2.data.images import Photo
from wsod2_d2.data.listing import first_few, stem
from wsod2_d2.data.records import Record
from wsod2_d2.errors import UserError
from wsod2_d2.ops.boxes import best_first, clip
from wsod2_d2.proposals.foreign import EXCLUSIVE, Corners, Stored, parsing, read_mats, read_pickle

MAX_PROPOSALS = 100_000  # a photo
_SLACK = 1  # pixels: programs round differently at a photo's edge
_FORMAT, _VERSION = "wsod2_d2 proposals", "1"

_Entry = tuple[Corners, Any, Any]  # with one photo's boxes and scores


def read_proposals(path: Path, records: Sequence[Record]) -> list[Arrays]:
    """Each record's `boxes` [N, 4] and falling `scores` [N], with N at least 1."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if path.is_dir():
        entries = _from_folder(path, records)
    elif path.suffix.lower() == ".mat":
        (stored,) = read_mats([path])
        entries = _matched(path, stored, records)
    elif path.suffix.lower() in (".pkl", ".pickle"):
        entries = _matched(path, read_pickle(path), records)
    else:
        entries = _from_own_file(path, records)
    proposals = []
    for record, entry in zip(records, entries, strict=True):
        try:
            proposals.append(_checked(*entry, Photo(record["file_name"])))
        except (ValueError, TypeError, OverflowError) as error:
            raise UserError(f"{path}, for {record['file_name']}: {error}") from None
    return proposals


def write_proposals(path: Path, records: Sequence[Record], proposals: Sequence[Arrays]) -> None:
    """Keyed by content, so that the file holds however the photos are renamed or moved.

    A file of ours at `path` keeps its other photos. Any other file there is an error.
    """
    by_digest = ProposalFile(path).entries() if path.exists() else {}
    by_digest |= {Photo(r["file_name"]).digest: x for r, x in zip(records, proposals, strict=True)}
    entries = by_digest.values()
    arrays: Arrays = {
        "digests": np.frombuffer(" ".join(by_digest).encode(), np.uint8),
        "starts": np.cumsum([0, *(len(entry["boxes"]) for entry in entries)], dtype=np.int64),
        "boxes": np.concatenate([entry["boxes"] for entry in entries], dtype=np.float32),
        "scores": np.concatenate([entry["scores"] for entry in entries], dtype=np.float32),
    }
    arrays["boxes"] = np.ascontiguousarray(arrays["boxes"])
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, {"format": _FORMAT, "version": _VERSION}))


class ProposalFile:
    """A file from `write_proposals`, read a photo at a time. Each process opens it for itself."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.path,)

    def get(self, digest: str) -> Arrays | None:
        file, spans = self._opened
        if digest not in spans:
            return None
        with parsing(self.path):
            if spans[digest].start == spans[digest].stop:  # safetensors refuses an empty slice
                return {"boxes": np.zeros((0, 4), np.float32), "scores": np.zeros(0, np.float32)}
            return {name: file.get_slice(name)[spans[digest]] for name in ("boxes", "scores")}

    def entries(self) -> dict[str, Arrays]:
        return {digest: found for digest in self._opened[1] if (found := self.get(digest))}

    @functools.cached_property
    def _opened(self) -> tuple[Any, dict[str, slice]]:
        with parsing(self.path):
            file = safetensors.safe_open(self.path, "numpy")
            about = file.metadata() or {}
            if about.get("format") != _FORMAT:
                raise ValueError("it was not written by `wsod2 proposals`")
            if about.get("version") != _VERSION:
                raise ValueError(f"its format is version {about.get('version')}; update wsod2_d2")
            digests = file.get_tensor("digests").tobytes().decode().split()
            starts = file.get_tensor("starts").tolist()
            return file, dict(zip(digests, map(slice, starts, starts[1:]), strict=True))


def _from_own_file(path: Path, records: Sequence[Record]) -> Iterator[_Entry]:
    file = ProposalFile(path)
    found = [file.get(Photo(record["file_name"]).digest) for record in records]
    for entry in _all_found(path, records, found):
        yield EXCLUSIVE, entry["boxes"], entry["scores"]


def _from_folder(folder: Path, records: Sequence[Record]) -> Iterator[_Entry]:
    files = [file for file in files_under(folder) if suffix(file) == ".mat"]
    names = [stem(file).removesuffix("_boxes") for file in files]
    paths = [Path(files[index]) for index in _by_name(folder, names, records)]
    for path, stored in zip(paths, read_mats(paths), strict=True):
        if len(stored.boxes) != 1:
            raise UserError(f"{path} is for several photos. Give the file, not its folder.")
        yield stored.corners, stored.boxes[0], stored.scores and stored.scores[0]


def _matched(path: Path, stored: Stored, records: Sequence[Record]) -> Iterator[_Entry]:
    count = len(stored.boxes)
    if any(items is not None and len(items) != count for items in (stored.scores, stored.ids)):
        raise UserError(f"{path}: its lists of boxes, scores and ids differ in length.")
    if stored.ids is not None:
        indices = _by_name(path, stored.ids, records)
    else:
        positions = [record.get("position", (i, len(records))) for i, record in enumerate(records)]
        if others := {total for _, total in positions} - {count}:
            raise UserError(
                f"{path} has proposals for {count} photos and does not name them, "
                f"but the data set has {max(others)}. Is it another split's?"
            )
        indices = [index for index, _ in positions]
    for index in indices:
        yield stored.corners, stored.boxes[index], stored.scores and stored.scores[index]


def _key(name: Any) -> str:
    """5, "000005" and "000005.jpg" are one photo, and so are 2008000001 and "2008_000001"."""
    text = name.decode("latin1") if isinstance(name, bytes) else str(name).strip()
    text = stem(text) if is_photo(text) else text
    if number := re.fullmatch(r"(\d+|\d{4}_\d{6})(\.0)?", text):
        return number[1].replace("_", "").lstrip("0")
    return text


def _by_name(path: Path, names: list[Any], records: Sequence[Record]) -> list[int]:
    indices: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if not isinstance(name, str | bytes | int | float | np.generic):
            raise UserError(f"{path}: id {index} is neither a name nor a number.")
        indices.setdefault(_key(name), []).append(index)
    # One way for all photos: an id of one could otherwise match the file name of another.
    by_id = [indices.get(_key(record.get("image_id"))) for record in records]
    by_stem = [indices.get(_key(stem(record["file_name"]))) for record in records]
    found = _all_found(path, records, min(by_id, by_stem, key=lambda x: x.count(None)))
    users: dict[int, str] = {}
    for record, (first, *others) in zip(records, found, strict=True):
        if others or users.setdefault(first, record["file_name"]) != record["file_name"]:
            raise UserError(f"{path}: the name {names[first]} stands for more than one photo.")
    return [first for (first,) in found]


def _all_found(path: Path, records: Sequence[Record], found: list[Any]) -> list[Any]:
    if absent := [r["file_name"] for r, x in zip(records, found, strict=True) if x is None]:
        raise UserError(
            f"{path} has no proposals for {len(absent)} of {len(records)} photos: "
            f"{first_few(absent)}"
        )
    return found


def _checked(corners: Corners, stored: Any, scores: Any, photo: Photo) -> Arrays:
    if len(stored) > MAX_PROPOSALS:
        raise ValueError(f"{len(stored):,} proposals, and the limit is {MAX_PROPOSALS:,} a photo")
    rows = _numbers(stored)
    rows = rows if rows.size else rows.reshape(0, 4)
    if rows.ndim != 2 or rows.shape[1] not in (4, 5):
        raise ValueError(f"expected boxes of shape N x 4, got {rows.shape}")
    if scores is None:
        scores = rows[:, 4] if rows.shape[1] == 5 else np.linspace(1, 0, len(rows), endpoint=False)
    scores = _numbers(scores).ravel()
    if len(scores) != len(rows):
        raise ValueError(f"{len(rows)} boxes, but {len(scores)} scores")
    boxes = rows[:, :4] @ corners.matrix + corners.shift
    height, width = photo.size
    inside = clip(boxes, photo.size)
    misfits = (abs(boxes - inside) > _SLACK).any(axis=1) | (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    if misfits.any():
        raise ValueError(
            f"box {misfits.argmax()}, {rows[misfits.argmax(), :4].tolist()}, does not fit a photo "
            f"{width} wide and {height} high. Is the file another data set's, or are x and y "
            "swapped?"
        )
    order = best_first(scores)
    order = order[(inside[order, 2:] > inside[order, :2]).all(axis=1)]
    if not len(order):  # as our own methods do for a flat photo
        return {"boxes": np.array([[0, 0, width, height]], "f4"), "scores": np.ones(1, "f4")}
    return {"boxes": inside[order].astype(np.float32), "scores": scores[order].astype(np.float32)}


def _numbers(stored: Any) -> np.ndarray:
    values = np.asarray(stored, np.float64)
    if not (abs(values) <= np.finfo(np.float32).max).all():
        raise ValueError("a corner or a score is not a finite number")
    return values
