"""The boxes that a user passes with --boxes: the only true boxes that reach training."""

import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wsod2_d2.data.images import Photo
from wsod2_d2.data.listing import ListedPhoto, first_few
from wsod2_d2.data.records import Record, TrueBoxes, folded
from wsod2_d2.data.true_boxes import true_boxes
from wsod2_d2.errors import UserError
from wsod2_d2.ops.boxes import areas, clip, rescale

# A path -> the photo that it shows, if that is a known one
Matcher = Callable[[str], str | None]


class Drawing(NamedTuple):
    """What the user says of one photo. It outranks the photo's tags."""

    objects: TrueBoxes
    present: frozenset[int]
    absent: frozenset[int]

    def summary(self) -> tuple[list, ...]:
        """Equal for equal drawings, in whatever order or format they were saved."""
        return _rows(self.objects), sorted(self.present), sorted(self.absent)


def _rows(objects: TrueBoxes) -> list[list[float]]:
    corners = objects.boxes.astype(np.float64).round(1)
    return sorted(np.column_stack([objects.classes, corners, objects.ignored]).tolist())


def drawings_of(
    source: str,
    photos: Sequence[ListedPhoto],
    classes: Sequence[str],
    match: Matcher,
    trained_on: Collection[str],
) -> tuple[dict[str, Drawing], int]:
    """By digest, for the photos `trained_on`; and how many other known photos were passed over.

    Tools export the photos that nobody has boxed yet too, so a photo without boxes says nothing,
    unless it names classes as absent.
    """
    photos = [x for x in photos if x.absent or any(mark.box for mark in x.marks)]
    originals = [(photo, match(photo.path)) for photo in photos]
    if unknown := [photo.path for photo, original in originals if not original]:
        raise UserError(
            f"{source} has boxes on photos that are not in the training data: {first_few(unknown)}."
            "\nAdd them to the data, or take their boxes out. A cropped, padded or mirrored copy "
            "is another photo."
        )
    pairs = [(x, own) for x, own in originals if own and Photo(own).digest in trained_on]
    number = _class_numbers(source, [photo for photo, _ in pairs], classes)
    # Where the export holds no photos, its boxes were drawn on the originals.
    located = [x if os.path.isfile(x.path) else x._replace(path=original) for x, original in pairs]
    truth, drawings = true_boxes(dict(enumerate(located)), number), dict[str, Drawing]()
    for index, (listed, (_, original)) in enumerate(zip(located, pairs, strict=True)):
        drawing = _drawing(listed, truth[index], Photo(original), number)
        if drawings.setdefault(Photo(original).digest, drawing).summary() != drawing.summary():
            raise UserError(f"{source} has two copies of {original} with different boxes.")
    if not drawings:
        raise UserError(f"{source} has no boxes on the training photos.")
    return drawings, len(photos) - len(pairs)


def _class_numbers(
    source: str, photos: Sequence[ListedPhoto], classes: Sequence[str]
) -> dict[str, int]:
    """For each spelling of a known class."""
    known = {folded(name): index for index, name in enumerate(classes)}
    boxed = {mark.name: photo.path for photo in photos for mark in photo.marks if mark.box}
    if unknown := [
        f"{name!r} on {path}" for name, path in boxed.items() if folded(name) not in known
    ]:
        raise UserError(
            f"{source} has boxes of a class that no training photo is tagged with: "
            f"{first_few(unknown)}.\nThe classes are {first_few(classes, 10)}."
        )
    names = {name for x in photos for name in [*x.absent, *(mark.name for mark in x.marks)]}
    return {name: known[folded(name)] for name in names if folded(name) in known}


def _drawing(
    listed: ListedPhoto, objects: TrueBoxes, original: Photo, number: dict[str, int]
) -> Drawing:
    boxes = clip(rescale(objects.boxes, Photo(listed.path).size, original.size), original.size)
    if not areas(boxes).all():
        raise UserError(f"A box on {listed.path} lies outside the photo.")
    present = {number[x.name] for x in listed.marks if x.name in number and not x.ignored}
    absent = {number[name] for name in listed.absent if name in number} - present
    return Drawing(replace(objects, boxes=boxes), frozenset(present), frozenset(absent))


def with_drawings(records: Sequence[Record], drawings: dict[str, Drawing]) -> list[Record]:
    """A photo that has a drawing gets its boxes as `drawn`, and its tags corrected."""

    def corrected(record: Record) -> Record:
        drawing = drawings.get(Photo(record["file_name"]).digest)
        if drawing is None:
            return record
        tags = drawing.present.union(record["tags"]) - drawing.absent
        return record | {"tags": sorted(tags), "drawn": drawing.objects}

    return list(map(corrected, records))


def boxed_tags(record: Record) -> list[int]:
    """The tags whose objects the user has boxed in this photo."""
    return record["drawn"].tags if "drawn" in record else []


def boxed_photos(records: Sequence[Record], classes: int) -> np.ndarray:
    """[C]: how many photos have each class boxed."""
    return np.bincount([tag for record in records for tag in boxed_tags(record)], None, classes)


def boxes_digest(records: Sequence[Record]) -> str:
    """Names the drawn boxes. Empty if there are none."""
    drawn = [(i, _rows(record["drawn"])) for i, record in enumerate(records) if "drawn" in record]
    return hashlib.sha256(repr(drawn).encode()).hexdigest() if drawn else ""
