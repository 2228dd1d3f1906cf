"""The tags in one cell of a table."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from wsod2_d2.data.listing import Box, Mark, real_box

_SEPARATOR = re.compile(r"[,;|\n，；、]")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_PIECE_OF_LIST = re.compile(r"""^\s*[\[{(]\s*['"]|['"]\s*[\]}]\s*$""")
_BRACKETED = re.compile(r"c?[\[({](.*)[\])}]", re.DOTALL)
# Where labelling tools put an object's class, and its list of objects.
_CLASS_KEY = re.compile(r"\w*labels?|choices|categor(y|ies)|class(es)?")
_INNER_KEYS = ("result", "value", "detections", "classifications")
_NAMES_A_CLASS = re.compile(rf"""[\[{{].*["']({_CLASS_KEY.pattern})["']\s*:""", re.DOTALL)


def holds_objects(cell: str) -> bool:
    """Whether it is a labelling tool's record of classes."""
    return bool(_NAMES_A_CLASS.match(cell))


def is_structured(cell: str) -> bool:
    """Whether its own quotes show where each tag ends."""
    return holds_objects(cell) or _is_quoted_list(cell)


def marks_in(cell: str, separator: str = "") -> list[Mark]:
    """From separated tags, a printed list, or a labelling tool's records. Raises ValueError.

    Any boxes are in fractions of the photo.
    """
    inside = _BRACKETED.fullmatch(cell)
    if inside and re.match(r"""\[?\s*\{\s*["'][^"']*["']\s*:""", cell):
        try:
            return list(_objects(_literal(cell)))
        except (SyntaxError, TypeError, KeyError, RecursionError) as error:
            raise ValueError(f"{cell[:40]}... is not a list of objects ({error!r})") from None
    if _is_quoted_list(cell):
        tags = [json.loads(f'"{double}"') or single for single, double in _QUOTED.findall(cell)]
    elif inside and cell[0] in "[{" and cell[0] not in inside[1]:
        is_numbers = re.fullmatch(r"[\d\s]+", inside[1])
        pieces = inside[1].split() if is_numbers else _split(inside[1], separator)
        tags = [piece.strip(' "') for piece in pieces]
    else:
        tags = _split(cell, separator)
    if any(map(_PIECE_OF_LIST.search, tags)):
        raise ValueError(f"{cell!r} is part of a list. Put the whole list in one cell, in quotes")
    return [Mark(tag) for tag in tags if tag.strip()]


def _is_quoted_list(cell: str) -> bool:
    """As JSON, Python, numpy or R prints one."""
    inside = _BRACKETED.fullmatch(cell)
    return not _QUOTED.sub("", inside[1] if inside else cell).strip(", \n")


def _split(text: str, separator: str) -> list[str]:
    return text.split(separator) if separator else _SEPARATOR.split(text)


def _literal(cell: str) -> Any:
    return ast.literal_eval(cell) if re.match(r"\[?\s*\{\s*'", cell) else json.loads(cell)


def _objects(value: Any, box: Box | None = None) -> Iterator[Mark]:
    if isinstance(value, list):
        for item in value:
            yield from _objects(item, box)
    elif isinstance(value, dict):
        if value.get("was_cancelled"):
            raise ValueError("this photo was skipped, not tagged. Export without skipped tasks")
        keys = [k for k in value if _CLASS_KEY.fullmatch(k)] or value.keys() & _INNER_KEYS
        if len(keys) != 1:
            raise ValueError(f"which of {', '.join(keys or value)} is the class?")
        yield from _objects(value[next(iter(keys))], _fractions(value))
    elif value is not None:
        yield Mark(str(value), box)


def _fractions(item: dict[str, Any]) -> Box | None:
    if "rectanglelabels" in item and not item.get("rotation"):  # Label Studio's, in percent
        x, y, width, height = (item[key] / 100 for key in ("x", "y", "width", "height"))
    elif item.get("bounding_box"):  # FiftyOne's
        x, y, width, height = item["bounding_box"]
    else:
        return None
    return real_box(x, y, x + width, y + height)
