"""COCO's JSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wsod2_d2.data.finding import read_text
from wsod2_d2.data.listing import ListedPhoto, Listing, Mark, real_box, stated_frame
from wsod2_d2.data.locating import locate
from wsod2_d2.errors import UserError

# LVIS adds these to an image: the classes that are there though not boxed, and those that are not.
_LVIS_KEYS = ("not_exhaustive_category_ids", "neg_category_ids")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path), object_hook=_without_outlines)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON ({error})") from None


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and "images" in content


def read_coco(path: Path, content: Any = None, photos_folder: Path | None = None) -> Listing:
    """`content` is the file's, if it has been read."""
    content = content or read_json(path)
    for section, default in (("images", None), ("categories", None), ("annotations", [])):
        found = content.get(section, default) if isinstance(content, dict) else None
        if not isinstance(found, list):
            raise UserError(f'{path}: not COCO annotations, for it has no list of "{section}".')
    categories = _by_id(path, content, "categories", "name")
    images = _by_id(path, content, "images", "file_name")
    marks: dict[int | str, list[Mark]] = {image_id: [] for image_id in images}
    for index, item in enumerate(content.get("annotations") or []):
        with _item_errors(path, "annotations", index):
            image_id, category_id = _id(item["image_id"]), _id(item["category_id"])
            if image_id not in images:
                raise ValueError(f"no image has the id {image_id}")
            if category_id not in categories:
                raise ValueError(f"no category has the id {category_id}")
            x, y, width, height = (float(value) for value in item.get("bbox") or (0, 0, 0, 0))
            box = real_box(x, y, x + width, y + height)
            is_crowd = item.get("iscrowd") in (1, "1", "true")
            marks[image_id].append(Mark(categories[category_id], box, is_crowd))
    names = list(images.values())
    paths = [str(photos_folder / n) for n in names] if photos_folder else locate(path, names)
    photos, located = {}, dict(zip(images, paths, strict=True))
    for index, image in enumerate(content["images"]):
        image_id, frame = _id(image["id"]), stated_frame(image.get("height"), image.get("width"))
        with _item_errors(path, "images", index):
            unboxed, absent = (_named(image.get(key) or [], categories) for key in _LVIS_KEYS)
        own = [*marks[image_id], *map(Mark, unboxed)]
        photos[image_id] = ListedPhoto(located[image_id], own, image_id, frame, absent)
    return Listing(list(photos.values()), "coco")


def _named(ids: list[Any], categories: dict[int | str, str]) -> tuple[str, ...]:
    if unknown := [value for value in ids if _id(value) not in categories]:
        raise ValueError(f"no category has the id {unknown[0]}")
    return tuple(categories[_id(value)] for value in ids)


def _without_outlines(item: dict[str, Any]) -> dict[str, Any]:
    """They would take most of the memory."""
    item.pop("segmentation", None)
    return item


def _id(value: Any) -> int | str:
    """5, 5.0 and "5" are one id."""
    if not isinstance(value, int | float | str):
        raise ValueError(f"{value!r} is not an id")
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.isdecimal() else text


def _by_id(path: Path, content: dict[str, Any], section: str, key: str) -> dict[int | str, str]:
    found: dict[int | str, str] = {}
    for index, item in enumerate(content[section]):
        with _item_errors(path, section, index):
            if not isinstance(item[key], str | int):
                raise ValueError(f'its "{key}" is not text')
            if found.setdefault(_id(item["id"]), str(item[key])) != str(item[key]):
                raise ValueError(f"the id {item['id']} is used twice")
    return found


@contextmanager
def _item_errors(path: Path, section: str, index: int) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"{path}, {section}[{index}]: {error} is missing") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise UserError(f"{path}, {section}[{index}]: {error}") from None
