"""What each column of a table means. Where that is not certain, reading stops."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from wsod2_d2.data.finding import as_path, is_photo
from wsod2_d2.data.listing import first_few, number_in, yes_or_no
from wsod2_d2.data.readers.cells import holds_objects
from wsod2_d2.data.readers.sheets import PHOTO_HEADERS, TAGS_HEADER, Table
from wsod2_d2.data.readers.voc import CORNERS
from wsod2_d2.data.records import ReadOptions
from wsod2_d2.data.splits import is_split
from wsod2_d2.errors import UserError

# Headers of columns that hold no tags.
_NEVER_TAGS = ("", "index", "unnamed0", "id", "difficult", "iscrowd", "truncated", "occluded")
# Nor do these, unless their cells are yes and no: a date may be the fruit.
_BOOKKEEPING = re.compile(
    r"notes?|comments?|remarks?|date|time|datetime|timestamp|(image)?(width|height)|predictions|drafts"
)
# Headers of yes-or-no columns that may divide the photos into splits. `train` alone is the vehicle.
_SPLIT_FLAG = re.compile(r"is(train|training)|(is)?(val|valid|validation|test)|k?fold")
_SAMPLE = 50


@dataclass(frozen=True)
class Columns:
    photo: int
    split: int | None
    tags: list[int]  # their cells hold tags
    classes: list[int]  # their headers are tags
    corners: list[int]
    unread: list[int]  # those that nothing accounts for


def columns_of(table: Table, options: ReadOptions) -> Columns:
    ignored = table.named(*options.ignore_columns)
    free = [column for column in table.keys if column not in ignored]
    photo = _photo_column(table, free, options)
    tags, classes = table.named(*options.tag_columns), table.named(*options.class_columns)
    conditions = table.named(*(condition.partition("=")[0] for condition in options.absent_if))
    free = [column for column in free if column not in (photo, *tags, *classes, *conditions)]
    split = _split_column(table, free)
    corners = [c for c in map(table.column, CORNERS) if c is not None and c in free]
    corners = corners if len(corners) == len(CORNERS) else []
    free = [
        column
        for column in free
        if column not in (split, *corners)
        and table.keys[column] not in _NEVER_TAGS
        and not (_BOOKKEEPING.fullmatch(table.keys[column]) and not is_flags(table, column))
        and not _holds_photos(table, column)
    ]
    if not tags and not classes:
        tags, classes = _tag_and_class_columns(table, free)
        _check_no_more_tags(table, tags, free)
        _check_no_split_flag(table, classes)
    unread = [column for column in free if column not in tags + classes and table.values[column]]
    return Columns(photo, split, tags, classes, corners, unread)


def is_flags(table: Table, column: int) -> bool:
    """Whether its cells are all yes, no or empty."""
    return all(yes_or_no(cell) is not None for cell in table.values[column])


def names_of(table: Table, columns: Iterable[int]) -> str:
    return first_few((table.header.cells[column] for column in columns), 10)


def _holds_photos(table: Table, column: int) -> bool:
    sample = [row.cells[column] for row in table.rows[:_SAMPLE] if column in row.cells]
    return 2 * sum(is_photo(cell) and "://" not in cell for cell in sample) > len(sample)


def _photo_column(table: Table, free: list[int], options: ReadOptions) -> int:
    if given := table.named(options.photo_column):
        return given[0]
    known = [c for key in PHOTO_HEADERS for c in free if table.keys[c] == key]
    holding = [column for column in free if _holds_photos(table, column)]
    candidates = [column for column in known if column in holding] or holding
    firsts = {column: as_path(next(iter(table.values[column]))) for column in candidates}
    for column, path in firsts.items():
        if all(f"/{path}".endswith(f"/{other}") for other in firsts.values()):
            return column  # the others say the same with fewer folders
    if known and not candidates:
        return next((column for column in known if not is_flags(table, column)), known[0])
    if not table.rows:
        raise UserError(f"{table.path} lists no photos.")
    choices = names_of(table, candidates or free)
    raise table.error(table.header, f"which of {choices} names the photo? Pass --photo-column.")


def _split_column(table: Table, free: list[int]) -> int | None:
    """Known by its header, or by its cells."""
    named = [c for c in free if table.keys[c] in ("split", "subset") and not is_flags(table, c)]
    filled = [
        column
        for column in free
        if len(cells := table.values[column]) > 1
        and not TAGS_HEADER.fullmatch(table.keys[column])
        and all(cell.isalpha() and is_split(cell) for cell in cells)
    ]
    return next(iter(named + filled), None)


def _tag_and_class_columns(table: Table, free: list[int]) -> tuple[list[int], list[int]]:
    """Of the `free` columns, those whose cells are tags, and those whose headers are."""
    flags = [column for column in free if is_flags(table, column)]
    if len(flags) == len(free) > 2:
        return [], flags  # even if one of the classes is called `label`
    objects = [c for c in free if any(map(holds_objects, table.values[c]))]
    tags = [c for c in free if c in objects or TAGS_HEADER.fullmatch(table.keys[c])]
    tags = [column for column in tags if table.values[column]] or tags
    if len({table.keys[column].rstrip("0123456789") for column in tags}) > 1:
        cause = f"which of {names_of(table, tags)} holds the tags? Pass --tag-column."
        raise table.error(table.header, cause)
    if not tags:
        if flags == free:
            return [], flags
        raise table.error(table.header, _two_readings(table, free, flags))
    answered = [c for c in flags if len(set(map(yes_or_no, table.values[c]))) > 1]
    rivals = [column for column in answered if column not in tags]
    # Several yes-or-no columns may be the classes, and so may one beside a yes-or-no `label`.
    may_be_classes = len(rivals) > 1 or (rivals and set(tags) <= set(answered))
    if may_be_classes and not objects and table.column("xmin") is None:
        raise table.error(table.header, _two_readings(table, tags + rivals, rivals))
    return tags, []


def _check_no_more_tags(table: Table, tags: list[int], free: list[int]) -> None:
    """A column with the same names in other rows may be a second species, or a correction."""
    names = {cell for column in tags for cell in table.values[column] if number_in(cell) is None}
    for column in free:
        if column in tags or names.isdisjoint(table.values[column]):
            continue
        for row in table.rows:
            cell = row.cells.get(column, "")
            if cell in names and all(cell not in row.cells.get(own, "") for own in tags):
                choices = names_of(table, [*tags, column])
                cause = f"which of {choices} hold tags? Pass --tag-column for each that does."
                raise table.error(row, cause)


def _check_no_split_flag(table: Table, classes: list[int]) -> None:
    for column in classes:
        if _SPLIT_FLAG.fullmatch(table.keys[column]):
            header = shlex.quote(table.header.cells[column])
            raise table.error(
                table.header,
                f"is {header} a class? If not, pass --ignore-column {header}\n"
                "If so, name every class with --class-column.",
            )


def _two_readings(table: Table, free: list[int], flags: list[int]) -> str:
    """The question for a table that may have tags in its cells, or a column a class."""
    others = [column for column in free if column not in flags]
    numeric = [c for c in free if all(number_in(cell) is not None for cell in table.values[c])]
    lines = [
        "which columns hold the tags?",
        f"If it is one of {names_of(table, others)}, name it with --tag-column.",
    ]
    for column in others:
        if any(map(yes_or_no, table.values[column])):
            row = next(r for r in table.rows if yes_or_no(r.cells.get(column, "0")) is None)
            cell, header = row.cells[column], table.header.cells[column]
            lines.insert(1, f"In {table.unit} {row.line}, {header} is {cell!r}, not 0 or 1.")
    if numeric:
        named = " ".join(f"--class-column {shlex.quote(table.header.cells[c])}" for c in numeric)
        lines.append(f"If each of these is a class, with a count or a yes or no, pass {named}")
    if flags:
        lines.append(f"Or leave out each of {names_of(table, others)} with --ignore-column.")
    return "\n".join(lines)
