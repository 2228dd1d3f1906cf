"""What the page asks and tells, in its own terms: photos by digest, and classes by number."""

import itertools
import os
import shlex
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from wsod2_d2.config.loading import changed
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.errors import UserError
from wsod2_d2.evaluation.estimate import ENOUGH_PHOTOS, aps_on_drawn, needs_more
from wsod2_d2.loading.precomputed import Precomputed
from wsod2_d2.ops.sampling import evenly_spaced
from wsod2_d2.review.box_file import Box, BoxFile, Checked, revision_of
from wsod2_d2.review.order import review_order
from wsod2_d2.review.retraining import Retraining, retraining_config
from wsod2_d2.review.suggestions import ReviewedRun

BOXES_SUFFIX = "-boxes.json"
_GRID_PHOTOS = 12
_OVERHANG = 0.01  # pixels, from rounding


class BadEdit(Exception):
    """An edit that can never be saved."""


class Session:
    def __init__(
        self, run: ReviewedRun, file: BoxFile, open_run: Callable[[Path], ReviewedRun]
    ) -> None:
        self.run, self.file, self._open_run = run, file, open_run
        self._estimate = run.run.estimate()
        self._before: dict[str, float | None] = {}  # the estimates of the run before this one
        self._training: Retraining | None = None
        self._starting = threading.Lock()
        self._cfg = retraining_config(run.run.cfg)
        self._precomputed = Precomputed.from_config(self._cfg)

    def state(self) -> dict[str, Any]:
        training = self._training.status() if self._training else {"state": "none"}
        checked, root = self.file.photos(), self.run.run.root
        classes = []
        for name, boxed in zip(self.run.classes, self._boxed(checked).tolist(), strict=True):
            accuracy = self._estimate.get(name, {}).get("AP")
            figures = {"boxed": boxed, "accuracy": accuracy, "before": self._before.get(name)}
            classes.append({"name": name, "weak": needs_more(boxed, accuracy), **figures})
        return {
            "run": root.resolve().name,
            "file": str(self.file.path),
            "photos": len(self.run.photos),
            "checked": len(checked),
            "classes": classes,
            "advice": _advice(classes),
            "training": training,
            "predict": shlex.join(["wsod2", "predict", str(root), "PHOTOS", "--out", "detections"]),
        }

    def _boxed(self, checked: dict[str, Checked]) -> np.ndarray:
        counts = Counter(name for x in checked.values() for name in {box.name for box in x.boxes})
        return np.array([counts[name] for name in self.run.classes])

    def queue(self) -> list[str]:
        """The unchecked photos, and then the checked ones."""
        photos, checked = self.run.photos, self.file.photos()

        def thumbnail(digest: str) -> np.ndarray:
            return self._precomputed.thumbnail(Photo(photos[digest].path))

        order = review_order(photos, checked, self._boxed(checked), thumbnail)
        return order + list(checked)

    def examples(self, label: int) -> list[dict[str, Any]]:
        """The best box in photos with this tag, evenly from the surest to the least sure."""
        tagged = [(key, x) for key, x in self.run.photos.items() if label in x.tags]
        tagged.sort(key=lambda pair: -pair[1].best_score(label))
        return [
            self._describe(key) | {"corners": photo.boxes_of(label)[0].tolist()}
            for key, photo in evenly_spaced(tagged, _GRID_PHOTOS)
        ]

    def _describe(self, digest: str) -> dict[str, Any]:
        path = self.run.photos[digest].path
        height, width = Photo(path).size
        name = os.path.join(*Path(path).parts[-2:])
        return {"id": digest, "name": name, "width": width, "height": height}

    def photo(self, digest: str) -> dict[str, Any]:
        own, checked, classes = (
            self.run.photos[digest],
            self.file.photos().get(digest),
            self.run.classes,
        )
        boxes = [
            {"label": tag, "corners": corners}
            for tag in own.tags
            for corners in own.boxes_of(tag).tolist()
            if corners[0] < corners[2] and corners[1] < corners[3]
        ]
        doubt = ""
        if (seen := own.contradiction) is not None:
            doubt = f"Is the tagging right? The detector sees “{classes[seen]}” here."
        return self._describe(digest) | {
            "suggestion": {"boxes": boxes, "tags": own.tags},
            "doubt": doubt,
            "edit": checked and _as_edit(checked, classes),
            "revision": revision_of(checked),
        }

    def save(self, digest: str, request: Any) -> None:
        try:
            if request["file"] != str(self.file.path):
                raise UserError("the server now works on another run")
            size, edit = Photo(self.run.photos[digest].path).size, request["edit"]
            checked = None if edit is None else _as_checked(edit, size, self.run.classes)
            revision = request["revision"]
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise BadEdit(f"it is not an edit of one of this run's photos ({error!r})") from None
        self.file.change(digest, checked, revision)

    def retrain(self) -> None:
        with self._starting:
            if self._training and self._training.is_running:
                raise UserError("Training has already started.")
            if not self.file.photos():
                raise UserError("Check a few photos first.")
            values = {"OUTPUT_DIR": str(self._new_folder()), "WSOD.BOXES": str(self.file.path)}
            self._training = Retraining(changed(self._cfg, values), self._take_over)

    def cancel(self) -> None:
        if self._training:
            self._training.cancel()

    def _new_folder(self) -> Path:
        """Beside the run, and named as the boxes are: birds-2, birds-3 and so on."""
        stem = self.file.path.name.removesuffix(BOXES_SUFFIX).removesuffix(".json")
        folders = (self.run.run.root.resolve().with_name(f"{stem}-{n}") for n in itertools.count(2))
        folder = next(folder for folder in folders if not os.path.lexists(folder))
        folder.mkdir()
        return folder

    def _take_over(self, folder: Path) -> None:
        new = self._open_run(folder)
        before = {name: x["AP"] for name, x in self._estimate.items()} or self._scores_on_checked()
        self._before, self._estimate, self.run = before, new.run.estimate(), new

    def _scores_on_checked(self) -> dict[str, float | None]:
        """Of a run that has learned from no boxes. As in an estimate, the tags are given."""
        records, found, classes = [], [], self.run.classes
        for digest, checked in self.file.photos().items():
            rows = [(box.corners, classes.index(box.name), box.crowd) for box in checked.boxes]
            tags = _as_edit(checked, classes)["tags"]
            records.append({"tags": tags, "drawn": TrueBoxes.from_rows(rows)})
            found.append(self.run.photos[digest].found.of_classes(tags))
        return aps_on_drawn(records, classes, found)


def _advice(classes: list[dict[str, Any]]) -> str:
    if any(own["boxed"] < ENOUGH_PHOTOS for own in classes):
        return f"Box every object in {ENOUGH_PHOTOS} photos of each class, and then retrain."
    if all(own["accuracy"] is None for own in classes):
        return "That is enough to start with. Retrain to see what it gains."
    rough = (
        "Accuracy is estimated on your boxed photos, and is rough while they are few. "
        "Boxes that you accept unchanged flatter the detector that drew them."
    )
    weak = ", ".join(own["name"] for own in classes if own["weak"])
    return f"{rough} Box more photos of: {weak}." if weak else rough


def _as_edit(checked: Checked, classes: list[str]) -> dict[str, Any]:
    boxes = [
        {"label": classes.index(box.name), "corners": box.corners, "crowd": box.crowd}
        for box in checked.boxes
    ]
    names = {*checked.unboxed, *(box.name for box in checked.boxes)}
    return {"boxes": boxes, "tags": sorted(map(classes.index, names))}


def _as_checked(edit: Any, size: tuple[int, int], classes: list[str]) -> Checked:
    """A checked photo holds its tags' classes, and no others."""
    names, boxes = dict(enumerate(classes)), []
    for box in edit["boxes"]:
        x1, y1, x2, y2 = map(float, box["corners"])
        if not (0 <= x1 < x2 <= size[1] + _OVERHANG and 0 <= y1 < y2 <= size[0] + _OVERHANG):
            raise ValueError("a box is empty, or outside the photo")
        boxes.append(Box(names[box["label"]], (x1, y1, x2, y2), bool(box.get("crowd"))))
    boxed, tagged = {box.name for box in boxes}, {names[tag] for tag in edit["tags"]}
    unboxed = tuple(name for name in classes if name in tagged - boxed)
    return Checked(
        size, tuple(boxes), unboxed, tuple(x for x in classes if x not in tagged | boxed)
    )
