"""Tables of tags, as CSV or TSV: tags in a cell, a row a tag, or a 0/1 column a class."""

import csv
import functools
import itertools
import os
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wsod2_d2.data.finding import is_photo, locate, read_text, subfolders, suffix
from wsod2_d2.data.listing import WHOLE, ListedPhoto, Listing, Mark, Splits, first_few
from wsod2_d2.data.readers.voc import CORNERS, voc_box
from wsod2_d2.data.records import folded
from wsod2_d2.errors import UserError

# Headers, without case, spaces or punctuation. Of several file columns the earliest here counts.
_FILE_HEADERS = (
    *("filepath", "imagepath", "file", "filename", "imagefile", "imagefilename", "imagename"),
    *("path", "image", "images", "img", "photo", "picture", "imageid", "id", "name"),
)
_TAGS_HEADER = re.compile(r"(tags?|labels?|class|classes|classname|category|categories|species)\d*")
_SPLIT_HEADERS = ("split", "subset")
_FLAG_WORDS = dict.fromkeys(("true", "yes", "y", "x"), 1) | dict.fromkeys(("false", "no", "n"), 0)
_TITLE_ROWS = 30


class _Row(NamedTuple):
    line: int
    cells: dict[int, str]  # by column, without the empty ones
    length: int


@dataclass(frozen=True)
class _Table:
    path: Path
    header: _Row
    rows: list[_Row]

    @functools.cached_property
    def keys(self) -> dict[int, str]:
        return _keys(self.header)

    def column(self, *headers: str) -> int | None:
        return next((c for name in headers for c, key in self.keys.items() if key == name), None)

    def error(self, row: _Row, cause: str) -> UserError:
        return UserError(f"{self.path}, line {row.line}: {cause}")


def table_splits(path: Path) -> Splits:
    table = _parsed(path)
    listing = _listing(table)
    column = table.column(*_SPLIT_HEADERS)
    if column is None or not table.rows:
        return {WHOLE: lambda: listing}
    parts: dict[str, list[ListedPhoto]] = {}
    for row, photo in zip(table.rows, listing.photos, strict=True):
        if column not in row.cells:
            raise table.error(row, "the split is not filled in")
        parts.setdefault(folded(row.cells[column]), []).append(photo)
    return {
        split: functools.partial(Listing, photos, warnings=listing.warnings)
        for split, photos in parts.items()
    }


def _keys(row: _Row) -> dict[int, str]:
    return {column: re.sub(r"[\W_]", "", folded(cell)) for column, cell in row.cells.items()}


@functools.lru_cache(maxsize=1024)
def _flag(cell: str) -> bool | None:
    """None for a cell that says neither yes nor no."""
    try:
        value = float(_FLAG_WORDS.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return None
    return {0.0: False, 1.0: True}.get(value)


def _flag_columns(header: _Row) -> set[int]:
    """Where no column holds tags, those that may each be a class."""
    keys = _keys(header)
    if any(map(_TAGS_HEADER.fullmatch, keys.values())):
        return set()
    reserved = (*_FILE_HEADERS, *_SPLIT_HEADERS, "", "index", "unnamed0")
    return {column for column, key in keys.items() if key not in reserved}


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r".*\n|.+", text))


def _rows(path: Path, text: str, delimiter: str, flags: Container[int] = ()) -> Iterator[_Row]:
    """The columns `flags` lose their noes, which are nearly all of a wide table."""
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            filled = {
                column: cell
                for column, cell in enumerate(map(str.strip, cells))
                if cell and not (column in flags and _flag(cell) is False)
            }
            if filled:
                yield _Row(line, filled, len(cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: is a quote left open? ({error})") from None


def _parsed(path: Path) -> _Table:
    """The header is the row that looks most like one, under whichever delimiter."""
    text = read_text(path)
    # Cut short, since under the wrong delimiter all of it can be one cell, too long for csv.
    opening = "".join(itertools.islice(_lines(text), _TITLE_ROWS))[: csv.field_size_limit()]
    headers = [
        (not any(map(_TAGS_HEADER.fullmatch, keys)), -len(keys), row.line, delimiter)
        for delimiter in ",;\t|"
        for row in _rows(path, opening, delimiter)
        if len(keys := _keys(row).values()) > 1 and not set(keys).isdisjoint(_FILE_HEADERS)
    ]
    if not headers:
        raise UserError(f"{path}: no header was found. Begin the table with the row: file,tags")
    *_, line, delimiter = min(headers)
    header = next(row for row in _rows(path, text, delimiter) if row.line == line)
    rows = (row for row in _rows(path, text, delimiter, _flag_columns(header)) if row.line > line)
    # Tables that were pasted together repeat their header.
    table = _Table(path, header, [row for row in rows if row.cells != header.cells])
    for row in table.rows:
        for cell in row.cells.values():
            if "\n" in cell and any(map(is_photo, re.split(r"\s*[,;\t|\n]", cell))):
                raise table.error(row, "a quote is left open")
    return table


def _listing(table: _Table) -> Listing:
    paths = _paths(table)
    columns = [column for column, key in table.keys.items() if _TAGS_HEADER.fullmatch(key)]
    if len({table.keys[column].rstrip("0123456789") for column in columns}) > 1:
        names = first_few(table.header.cells[column] for column in columns)
        raise table.error(table.header, f"which of {names} holds the tags? Rename the others.")
    warnings: list[str] = []
    if columns:
        marks = [_marks(table, row, columns) for row in table.rows]
        boxes = [mark.box for found in marks for mark in found if mark.box]
        if boxes and max(map(max, boxes)) <= 1:
            marks = [[mark._replace(box=None) for mark in found] for found in marks]
            warnings = [f"{table.path}: its boxes are not in pixels, so only its tags are read."]
    else:
        classes, warnings = _class_columns(table)
        marks = [
            [classes[c] for c, cell in row.cells.items() if c in classes and _flag(cell)]
            for row in table.rows
        ]
    return Listing([ListedPhoto(*x) for x in zip(paths, marks, strict=True)], warnings=warnings)


def _paths(table: _Table) -> list[str]:
    column = table.column(*_FILE_HEADERS)
    for row in table.rows:
        if column not in row.cells:
            raise table.error(row, "no photo is named")
    names = [row.cells[column or 0] for row in table.rows]
    home = table.path.parent
    paths = locate(table.path, names, [*subfolders(home), *subfolders(home / "images")])
    if any(map(is_photo, names)):
        for row, name, path in zip(table.rows, names, paths, strict=True):
            if not suffix(name)[1:].isalnum() and not os.path.isfile(path):
                raise table.error(row, f"{name!r} is not a photo. Remove totals and notes.")
    return paths


def _marks(table: _Table, row: _Row, columns: list[int]) -> list[Mark]:
    last = max(table.header.cells)
    beyond = [column for column in row.cells if column > last]
    # Tags typed with the table's own delimiter run on past the last column.
    if beyond and not (last in columns and table.header.length == last + 1):
        raise table.error(row, f"{row.cells[beyond[0]]!r} is in a column without a header")
    cells = [row.cells[column] for column in columns + beyond if column in row.cells]
    corners = [row.cells.get(c, "") for c in map(table.column, CORNERS) if c is not None]
    if len(corners) < len(CORNERS) or not any(corners):
        return [Mark(tag) for cell in cells for tag in _tags(cell)]
    try:
        box = voc_box([corner.replace(",", ".") for corner in corners])
    except ValueError:
        raise table.error(row, f"the box {first_few(corners)} is not four numbers") from None
    if box and not cells:
        raise table.error(row, "the box has no class")
    hard = table.column("difficult", "iscrowd")
    ignored = hard is not None and _flag(row.cells.get(hard, "")) is True
    return [Mark(cell, box, ignored) for cell in cells]


def _tags(cell: str) -> list[str]:
    # pandas writes a list as ['cat', 'dog'].
    if listed := re.fullmatch(r"""\[((?:['"].*['"])?)\]""", cell):
        return [tag.strip(" '\"") for tag in listed[1].split(",") if tag]
    return [tag for tag in re.split(r"[,;|\n，；、]", cell) if tag.strip()]


def _class_columns(table: _Table) -> tuple[dict[int, Mark], list[str]]:
    """The columns that hold only 0 and 1, and a warning about the others."""
    classes = {column: Mark(table.header.cells[column]) for column in _flag_columns(table.header)}
    flagged, first_other, last = set(), {}, max(table.header.cells)
    for row in table.rows:
        if max(row.cells) > last:
            raise table.error(row, "there are more cells than headers")
        for column, cell in row.cells.items():
            if _flag(cell):
                flagged.add(column)
            elif column in classes and column not in first_other:
                first_other[column] = row
    for column, row in first_other.items():
        if column in flagged:
            raise table.error(row, f"{classes[column].name} is {row.cells[column]!r}, not 0 or 1")
    skipped = [classes.pop(column).name for column in first_other]
    if not classes:
        raise table.error(table.header, "no column is called tags, and none holds only 0 and 1")
    warning = (
        f"{table.path}: columns that hold more than 0 and 1 are not classes: {first_few(skipped)}."
    )
    return classes, [warning] * bool(skipped)
