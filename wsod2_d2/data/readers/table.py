"""Tables of tags: tags in a cell, a row a tag, or a column a class."""

import functools
import os
import re
import shlex
from collections import Counter, defaultdict
from dataclasses import replace

from wsod2_d2.data.finding import is_photo, suffix
from wsod2_d2.data.listing import (
    FRACTIONS,
    ListedPhoto,
    Listing,
    Mark,
    first_few,
    number_in,
    stated_frame,
    yes_or_no,
)
from wsod2_d2.data.locating import locate
from wsod2_d2.data.readers.cells import is_structured, marks_in
from wsod2_d2.data.readers.columns import Columns, columns_of, is_flags, names_of
from wsod2_d2.data.readers.sheets import Row, Table
from wsod2_d2.data.readers.voc import voc_box
from wsod2_d2.data.records import ReadOptions, folded
from wsod2_d2.data.splits import WHOLE, Splits, split_key
from wsod2_d2.errors import UserError

# Headers of columns that may say that a row's tag is not in the photo.
_PRESENCE = re.compile(
    r"(is)?(confidence|conf|score|probability|presen(t|ce)|absent|count|quantity|individuals"
    r"|n|number|abundance|value|exists|detected|seen|found|visible|correct|status"
    r"|verified|confirmed|approved|accepted|rejected|deleted|excluded?)"
)
_REFUSALS = ("rejected", "wrong", "incorrect", "deleted", "negative", "absent", "not present")
_EVEN_ODDS = 0.5
_JOINER = re.compile(r"\s*[/+&]\s*|\s+and\s+|\s+")


def table_splits(table: Table, options: ReadOptions) -> Splits:
    columns = columns_of(table, options)
    listing = _listing(table, columns, options)
    if columns.split is None or not table.rows:
        return {WHOLE: lambda: listing}
    parts: dict[str, list[ListedPhoto]] = {}
    for row, photo in zip(table.rows, listing.photos, strict=True):
        if columns.split not in row.cells:
            raise table.error(row, "the split is not filled in")
        parts.setdefault(split_key(row.cells[columns.split]), []).append(photo)
    return {split: functools.partial(replace, listing, photos=own) for split, own in parts.items()}


def _listing(table: Table, columns: Columns, options: ReadOptions) -> Listing:
    paths, reader = _paths(table, columns, options), _RowReader(table, columns, options)
    marks = [reader.marks(row) for row in table.rows]
    photos = [ListedPhoto(*photo) for photo in zip(paths, marks, strict=True)]
    if columns.tags:
        _check_presence(table, columns.unread, photos)
    if not options.tag_separator and not columns.corners:
        _check_joined_tags(table, columns)
    warnings = []
    if columns.unread:
        warnings.append(f"{table.path}: not read as tags: {names_of(table, columns.unread)}.")
    boxes = [mark.box for own in marks for mark in own if mark.box]
    if boxes and not columns.corners:
        photos = [photo._replace(frame=FRACTIONS) for photo in photos]
    elif boxes and max(map(max, boxes)) <= 1:
        photos = [x._replace(marks=[mark._replace(box=None) for mark in x.marks]) for x in photos]
        warnings.append(f"{table.path}: its boxes are not in pixels, so only its tags are read.")
    elif boxes:
        photos = _with_frames(table, photos)
    headers = frozenset(map(folded, table.header.cells.values()))
    return Listing(photos, warnings=warnings, columns=headers)


def _paths(table: Table, columns: Columns, options: ReadOptions) -> list[str]:
    for row in table.rows:
        if columns.photo not in row.cells:
            raise table.error(row, "no photo is named")
    names = table.cells(columns.photo)
    read = {columns.photo, *columns.tags, *columns.classes, *columns.corners}
    read.update(table.named(*options.ignore_columns))
    clues = [table.cells(column) for column in table.keys if column not in read]
    paths = locate(table.path, names, clues)
    if any(map(is_photo, names)):
        for row, name, path in zip(table.rows, names, paths, strict=True):
            if not suffix(name)[1:].isalnum() and not os.path.isfile(path):
                raise table.error(row, f"{name!r} is not a photo. Remove totals and notes.")
    return paths


class _RowReader:
    def __init__(self, table: Table, columns: Columns, options: ReadOptions) -> None:
        self.table, self.columns = table, columns
        self.classes = {column: Mark(table.header.cells[column]) for column in columns.classes}
        self.last = max(table.header.cells)
        self.hard = table.column("difficult", "iscrowd")
        self.marks_in = functools.cache(lambda cell: marks_in(cell, options.tag_separator))
        self.absences = []
        for condition in options.absent_if:
            header, equals, value = condition.partition("=")
            if not equals:
                raise UserError(f"--absent-if takes COLUMN=VALUE, not {condition!r}.")
            self.absences += [(column, _meaning(value)) for column in table.named(header)]

    def marks(self, row: Row) -> list[Mark]:
        if any(_meaning(row.cells.get(column, "")) == no for column, no in self.absences):
            return []
        try:
            return self._tags(row) + self._classes(row)
        except ValueError as error:
            raise self.table.error(row, str(error)) from None

    def _tags(self, row: Row) -> list[Mark]:
        tags = self.columns.tags
        beyond = [column for column in row.cells if column > self.last]
        # Tags typed with the table's own delimiter run on past the last column.
        if beyond and not (self.last in tags and self.table.header.length == self.last + 1):
            raise ValueError(f"{row.cells[beyond[0]]!r} is in a column without a header")
        cells = [row.cells[column] for column in tags + beyond if column in row.cells]
        corners = [row.cells.get(column, "") for column in self.columns.corners]
        if not any(corners):
            return [mark for cell in cells for mark in self.marks_in(cell)]
        try:
            box = voc_box([corner.replace(",", ".") for corner in corners])
        except ValueError:
            raise ValueError(f"the box {first_few(corners)} is not four numbers") from None
        if box and not cells:
            raise ValueError("the box has no class")
        ignored = self.hard is not None and yes_or_no(row.cells.get(self.hard, "")) is True
        return [Mark(cell, box, ignored) for cell in cells]

    def _classes(self, row: Row) -> list[Mark]:
        marks = []
        for column, cell in row.cells.items():
            if column in self.classes:
                count = number_in(cell)
                if count is None or count < 0 or not count.is_integer():
                    raise ValueError(f"{self.classes[column].name} is {cell!r}, not a count")
                if count:
                    marks.append(self.classes[column])
        return marks


def _meaning(cell: str) -> float | str:
    """Equal for 0, 0.0 and no."""
    number = number_in(cell.strip())
    return folded(cell) if number is None else number


def _check_presence(table: Table, unread: list[int], photos: list[ListedPhoto]) -> None:
    """Some tables also list the tags that a photo was checked for, and does not have."""
    tagged = [(row, photo) for row, photo in zip(table.rows, photos, strict=True) if photo.marks]
    for column in unread:
        doubtful = _doubtful_cells(table, column, tagged)
        for row, _ in tagged if doubtful else ():
            if (cell := row.cells.get(column, "")) in doubtful:
                header = table.header.cells[column]
                raise table.error(
                    row,
                    f"{header} is {cell!r}. Does this column say whether a tag is in the photo?\n"
                    "If so, give each value that means it is not, as in "
                    f"--absent-if {shlex.quote(f'{header}={cell}')}\n"
                    f"If not, pass --ignore-column {shlex.quote(header)}",
                )


def _doubtful_cells(table: Table, column: int, tagged: list[tuple[Row, ListedPhoto]]) -> set[str]:
    """The column's values that may mean that a row's tag is absent."""
    values = table.values[column]
    doubtful = {cell for cell in values if cell.lower() in _REFUSALS}
    is_named, has_flags = _PRESENCE.fullmatch(table.keys[column]), is_flags(table, column)
    # Under any other header, a yes or no is about the photo (night) or about a box (occluded),
    # unless it differs between one photo's tags.
    answers = defaultdict(set)
    for row, photo in tagged if is_named or has_flags else ():
        if is_named or not photo.marks[0].box:
            answers["" if is_named else photo.path].add(_meaning(row.cells.get(column, "")))
    if any(len(own) > 1 for own in answers.values()):
        doubtful |= {x for x in values if (n := number_in(x)) is not None and n < _EVEN_ODDS}
        doubtful |= {""} if has_flags else set()
    return doubtful


def _check_joined_tags(table: Table, columns: Columns) -> None:
    """`cat dog` may be two tags, and `hot dog` one."""
    cells = [cell for column in columns.tags for cell in table.values[column]]
    found = [marks_in(cell) for cell in cells]
    if any(len(marks) > 1 for marks in found) or any(map(is_structured, cells)):
        return  # this table has another way to write several
    words = {folded(x.name): _JOINER.split(folded(x.name)) for marks in found for x in marks}
    uses = Counter(word for own in words.values() for word in set(own))
    # A few tags in many combinations give fewer different words than different cells.
    are_combinations = len(uses) < len(words)

    def may_be_several(own: list[str]) -> bool:
        # Every word turns up in another cell, and one is a tag by itself.
        recurs = all(uses[word] > 1 for word in own) and any(word in words for word in own)
        return len(own) > 1 and (are_combinations or recurs)

    joined = [tag for tag, own in words.items() if may_be_several(own)]
    if joined:
        joiner = _JOINER.findall(joined[0])[0]
        raise UserError(
            f"{table.path}: is {joined[0]!r} one tag or several?\n"
            f"If several, pass --tag-separator {shlex.quote(joiner)}\n"
            "If one, pass --tag-separator ';'"
        )


def _with_frames(table: Table, photos: list[ListedPhoto]) -> list[ListedPhoto]:
    height, width = table.column("height", "imageheight"), table.column("width", "imagewidth")
    if height is None or width is None:
        return photos
    frames = map(stated_frame, table.cells(height), table.cells(width))
    framed = [photo._replace(frame=frame) for photo, frame in zip(photos, frames, strict=True)]
    # These columns may be the size of the box, which starts a pixel before xmin.
    is_box_size = all(
        abs(mark.box[2] - mark.box[0] - photo.frame[1]) <= 1
        for photo in framed
        for mark in photo.marks
        if mark.box and photo.frame
    )
    return photos if is_box_size else framed
