"""The file of the user's boxes: COCO's JSON, with LVIS's two lists for the tags."""

import hashlib
import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from wsod2_d2.data.files import write_text
from wsod2_d2.data.finding import read_text
from wsod2_d2.errors import UserError

FORMAT = 1  # docs/review.md says what the file holds
_FORMAT_KEY = "wsod2_review_format"
_DECIMALS = 2


class Box(NamedTuple):
    name: str
    corners: tuple[float, ...]  # x1 y1 x2 y2, in pixels of the upright photo
    crowd: bool = False


class Checked(NamedTuple):
    """What the user says of one photo."""

    size: tuple[int, int]
    boxes: tuple[Box, ...]
    unboxed: tuple[str, ...]  # classes that are in the photo, and have no box yet
    absent: tuple[str, ...]

    def rounded(self) -> "Checked":
        """As it will be read back."""
        boxes = tuple(
            box._replace(corners=tuple(round(float(x), _DECIMALS) + 0.0 for x in box.corners))
            for box in self.boxes
        )
        return self._replace(boxes=boxes)


def revision_of(checked: Checked | None) -> str:
    return hashlib.sha256(json.dumps(checked).encode()).hexdigest()[:16] if checked else ""


class Conflict(Exception):
    """The photo was changed elsewhere since the page loaded it."""


def is_box_file(path: Path) -> bool:
    return path.suffix == ".json" and path.is_file() and _FORMAT_KEY.encode() in path.read_bytes()


class BoxFile:
    """Photos are known by their digests. Several threads and processes may share the file."""

    def __init__(self, path: Path, classes: list[str], paths: Mapping[str, str]) -> None:
        """`paths` are today's photos. The boxes of any other are set aside, and never dropped."""
        self.path, self._classes, self._paths = path, classes, paths
        self._thread_lock = threading.Lock()
        self._version: tuple[int, ...] = ()
        self._photos: dict[str, Checked] = {}
        self._names: dict[str, str] = {}  # as the file has them

    def photos(self) -> dict[str, Checked]:
        """Those of today's photos that have been checked, in the order of checking."""
        with self._thread_lock:
            self._refresh()
            return {key: x for key, x in self._photos.items() if key in self._paths}

    def change(self, digest: str, checked: Checked | None, revision: str) -> None:
        """None makes the photo unchecked. `revision` is that of the state that was edited."""
        checked = checked and checked.rounded()
        with self._changing() as photos:
            if revision_of(photos.get(digest)) not in (revision, revision_of(checked)):
                raise Conflict
            if checked:
                photos[digest] = checked
            else:
                photos.pop(digest, None)

    def add(self, others: Mapping[str, Checked]) -> None:
        """Those that the file lacks. This also writes down where each photo lies today."""
        with self._changing() as photos:
            photos |= {key: x.rounded() for key, x in others.items() if key not in photos}

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Checked]]:
        with self._thread_lock, filelock.FileLock(self.path.with_name(f".{self.path.name}.lock")):
            self._refresh()
            photos = dict(self._photos)
            yield photos
            write_text(self.path, json.dumps(self._as_coco(photos), ensure_ascii=False))
            self._photos, self._version = photos, self._file_version()

    def _file_version(self) -> tuple[int, ...]:
        status = self.path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _refresh(self) -> None:
        if not self.path.exists() or (version := self._file_version()) == self._version:
            return
        try:
            content = json.loads(read_text(self.path), parse_constant=int)  # which refuses NaN
            if content["info"][_FORMAT_KEY] > FORMAT:
                raise UserError(f"{self.path} was written by a newer wsod2_d2. Upgrade to open it.")
            self._photos, self._names = _from_coco(content)
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"{self.path} was not written by `wsod2 review`, or is damaged. It is left as it "
                "is. Name a new file with --boxes."
            ) from None
        self._version = version

    def _as_coco(self, photos: dict[str, Checked]) -> dict[str, Any]:
        used = (name for x in photos.values() for name in class_names(x))
        ids = {name: i for i, name in enumerate(dict.fromkeys([*self._classes, *used]), 1)}
        here: dict[str, list] = {"images": [], "annotations": []}
        aside: dict[str, list] = {"images": [], "annotations": []}
        for image_id, (digest, photo) in enumerate(photos.items(), 1):
            part = here if digest in self._paths else aside
            if part is here:
                self._names[digest] = os.path.relpath(self._paths[digest], self.path.parent)
            part["images"].append(
                {
                    "id": image_id,
                    "file_name": self._names[digest],
                    "height": photo.size[0],
                    "width": photo.size[1],
                    "digest": digest,
                    "not_exhaustive_category_ids": [ids[name] for name in photo.unboxed],
                    "neg_category_ids": [ids[name] for name in photo.absent],
                }
            )
            for box in photo.boxes:
                names = {"id": len(part["annotations"]) + 1, "category_id": ids[box.name]}
                part["annotations"].append(names | {"image_id": image_id} | _annotation(box))
        categories = [{"id": number, "name": name} for name, number in ids.items()]
        head = {"info": {_FORMAT_KEY: FORMAT}, "licenses": [], "categories": categories}
        return head | here | {"set_aside": aside}


def class_names(photo: Checked) -> list[str]:
    return [*(box.name for box in photo.boxes), *photo.unboxed, *photo.absent]


def _annotation(box: Box) -> dict[str, Any]:
    x1, y1, x2, y2 = box.corners
    width, height = round(x2 - x1, _DECIMALS), round(y2 - y1, _DECIMALS)
    area = round(width * height, _DECIMALS)
    return {"bbox": [x1, y1, width, height], "area": area, "iscrowd": int(box.crowd)}


def _from_coco(content: dict[str, Any]) -> tuple[dict[str, Checked], dict[str, str]]:
    classes = {category["id"]: category["name"] for category in content["categories"]}
    photos, names = {}, {}
    for part in (content, content["set_aside"]):
        boxes = defaultdict(list)
        for item in part["annotations"]:
            x, y, width, height = item["bbox"]
            corners, name = (x, y, x + width, y + height), classes[item["category_id"]]
            boxes[item["image_id"]].append(Box(name, corners, bool(item["iscrowd"])))
        for image in part["images"]:
            names[image["digest"]] = image["file_name"]
            photos[image["digest"]] = Checked(
                (image["height"], image["width"]),
                tuple(boxes[image["id"]]),
                tuple(classes[number] for number in image["not_exhaustive_category_ids"]),
                tuple(classes[number] for number in image["neg_category_ids"]),
            ).rounded()
    return photos, names
