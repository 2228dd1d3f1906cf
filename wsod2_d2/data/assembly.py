"""From what a reader found to a data set."""

import os
from collections import Counter
from functools import partial
from typing import Any

from wsod2_d2.data.class_names import classes_of, tag_key
from wsod2_d2.data.listing import ListedPhoto, Listing, first_few, stem
from wsod2_d2.data.records import ReadOptions, TaggedDataset, folded
from wsod2_d2.data.true_boxes import LazyTruth, true_boxes
from wsod2_d2.errors import UserError


def assemble(name: str, listing: Listing, options: ReadOptions) -> TaggedDataset:
    """Sorted, so that the same photos and tags give the same data set in any format."""
    photos = one_a_file(listing.photos)
    if not photos:
        raise UserError(f"{name} lists no photos.")
    classes, spelled = classes_of(name, listing, options)
    number = {spelling: index for spelling, index in spelled.items() if index is not None}
    stems = [stem(photo.path) for photo in photos]
    ids = _image_ids(name, photos, stems)
    records = []
    # By file name first: folders are what differs between formats.
    for index in sorted(range(len(photos)), key=lambda i: (stems[i], photos[i].path)):
        marks = [mark for mark in photos[index].marks if mark.name in number]
        records.append(
            {
                "file_name": photos[index].path,
                "image_id": ids[index],
                "tags": sorted({number[mark.name] for mark in marks if not mark.ignored}),
                "position": (index, len(photos)),
            }
        )
    has_boxes = any(mark.box and mark.name in number for photo in photos for mark in photo.marks)
    scored = has_boxes and not options.tags_only
    by_id = dict(zip(ids, photos, strict=True))
    truth = LazyTruth(partial(true_boxes, by_id, number)) if scored else {}
    tags = set(map(folded, spelled))
    matched = {value for value in options.negatives if tag_key(value) in tags}
    matched |= {value for value in options.column_names if folded(value) in listing.columns}
    warnings = tuple(listing.warnings)
    return TaggedDataset(
        name, classes, records, truth, listing.ap_rule, warnings, frozenset(matched)
    )


def one_a_file(photos: list[ListedPhoto]) -> list[ListedPhoto]:
    """One entry a file. Photos that the source tells apart by id stay apart."""
    merged: dict[tuple[str, Any], ListedPhoto] = {}
    for photo in photos:
        path = os.path.abspath(photo.path)
        key = path, photo.image_id
        entry = merged.setdefault(key, photo._replace(path=path, marks=[]))
        entry.marks.extend(photo.marks)
        if photo.frame and not entry.frame:
            merged[key] = entry._replace(frame=photo.frame)
    return list(merged.values())


def _image_ids(name: str, photos: list[ListedPhoto], stems: list[str]) -> list[Any]:
    if photos[0].image_id is not None:
        ids = [photo.image_id for photo in photos]
        if repeated := [image_id for image_id, count in Counter(ids).items() if count > 1]:
            raise UserError(
                f"{name}: photos share the id {first_few(repeated)}. Give each its own."
            )
        return ids
    if len(set(stems)) == len(stems):
        return stems
    shared = os.path.commonprefix([photo.path for photo in photos]).rfind(os.sep) + 1
    return [photo.path[shared:].replace(os.sep, "/") for photo in photos]
