"""A table's header and rows, from CSV, a workbook or JSON records."""

import csv
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from wsod2_d2.data.finding import is_photo, lines_of, read_text
from wsod2_d2.data.listing import yes_or_no
from wsod2_d2.data.records import ReadOptions, folded
from wsod2_d2.data.tree import DELIMITERS
from wsod2_d2.errors import UserError

# Headers, without case, spaces or punctuation. Of several photo columns the earliest here counts.
PHOTO_HEADERS = (
    *("filepath", "imagepath", "file", "filename", "imagefile", "imagefilename", "imagename"),
    *("path", "image", "images", "img", "photo", "picture", "imageid", "id", "name"),
)
TAGS_HEADER = re.compile(
    r"(tags?|(groundtruth)?labels?|labelname|class|classes|classname|category|categories|species"
    r"|keywords?|choices?)\d*"
)
_TITLE_ROWS = 30
_MOST_CELLS = 20_000_000  # of a sheet, which is held whole

# Each call gives every row's number and cells.
_Reading = Callable[[], Iterable[tuple[int, Sequence[str]]]]


class Row(NamedTuple):
    line: int
    cells: dict[int, str]  # by column, without the empty ones
    length: int  # with the empty ones


@dataclass(frozen=True)
class Table:
    path: Path
    header: Row
    rows: list[Row]
    unit: str = "line"  # what a row's number counts

    @functools.cached_property
    def keys(self) -> dict[int, str]:
        """Each column's header, without case, spaces or punctuation."""
        return _keys(self.header)

    def column(self, *keys: str) -> int | None:
        return next((c for name in keys for c, key in self.keys.items() if key == name), None)

    def named(self, *headers: str) -> list[int]:
        wanted = set(map(folded, headers))
        return [column for column, cell in self.header.cells.items() if folded(cell) in wanted]

    def cells(self, column: int) -> list[str]:
        return [row.cells.get(column, "") for row in self.rows]

    @functools.cached_property
    def values(self) -> dict[int, dict[str, None]]:
        """The distinct cells of each column that has a header, in order."""
        values: dict[int, dict[str, None]] = {column: {} for column in self.header.cells}
        for row in self.rows:
            for column, cell in row.cells.items():
                if column in values:
                    values[column][cell] = None
        return values

    def error(self, row: Row, cause: str) -> UserError:
        return UserError(f"{self.path}, {self.unit} {row.line}: {cause}")


def read_sheets(path: Path, options: ReadOptions) -> dict[str, Table]:
    """By the sheet's name. A file of text is one sheet."""
    if path.suffix.lower() == ".jsonl":
        return {"": _records_table(path, _json_lines(path), "line")}
    if path.suffix.lower() == ".xlsx":
        sheets = _workbook(path).items()
        found = {name: _table(path, [rows.items], options, "row") for name, rows in sheets}
    else:
        text = read_text(path)
        readings = [functools.partial(_csv_rows, path, text, delimiter) for delimiter in DELIMITERS]
        found = {"": _table(path, readings, options, "line")}
    if tables := {name: table for name, table in found.items() if table}:
        return tables
    raise UserError(
        f"{path}: no header was found. Begin the table with the row: file,tags\n"
        "Or name its columns with --photo-column and --tag-column."
    )


def _keys(row: Row) -> dict[int, str]:
    return {column: re.sub(r"[\W_]", "", folded(cell)) for column, cell in row.cells.items()}


def _filled(reading: _Reading, flags: frozenset[int] = frozenset()) -> Iterator[Row]:
    """The rows that are not blank. To save memory, a 0 or a no in `flags` is left out."""
    for line, cells in reading():
        filled = {
            column: cell
            for column, cell in enumerate(map(str.strip, cells))
            if cell and not (column in flags and yes_or_no(cell) is False)
        }
        if filled:
            yield Row(line, filled, len(cells))


def _table(
    path: Path, readings: Sequence[_Reading], options: ReadOptions, unit: str
) -> Table | None:
    """The header is the row that looks most like one, under whichever reading."""
    given = set(map(folded, options.column_names))
    headers = []
    for reading in readings:
        opening = list(_opening(reading))
        data = [row.line for row in opening if any(map(is_photo, row.cells.values()))]
        above_data = [row for row in opening if data and row.line < data[0]][-1:]
        for row in opening:
            keys = _keys(row).values()
            is_given = not given.isdisjoint(map(folded, row.cells.values()))
            has_tags = any(map(TAGS_HEADER.fullmatch, keys))
            is_known = not set(keys).isdisjoint(PHOTO_HEADERS)
            is_above_data = row in above_data
            if len(keys) > 1 and row.line not in data and (is_given or is_known or is_above_data):
                merit = is_given, is_known, has_tags, is_above_data, len(keys), -row.line
                headers.append((merit, row, reading))
    if not headers:
        return None
    _, header, reading = max(headers, key=lambda candidate: candidate[0])
    flags = _may_be_flags(header, options)
    rows = (row for row in _filled(reading, flags) if row.line > header.line)
    # Tables that were pasted together repeat their header.
    table = Table(path, header, [row for row in rows if row.cells != header.cells], unit)
    for row in table.rows:
        for cell in row.cells.values():
            if "\n" in cell and any(map(is_photo, re.split(r"\s*[,;\t|\n]", cell))):
                raise table.error(row, "a quote is left open")
    return table


def _opening(reading: _Reading) -> Iterator[Row]:
    try:
        yield from itertools.islice(_filled(reading), _TITLE_ROWS)
    except UserError:
        return  # under the wrong delimiter, all the rest can be one overlong cell


def _may_be_flags(header: Row, options: ReadOptions) -> frozenset[int]:
    """The columns that may each be a class, in a table whose header names no column of tags."""
    keys = _keys(header)
    is_named = options.photo_column or options.tag_columns or options.absent_if
    if is_named or any(map(TAGS_HEADER.fullmatch, keys.values())):
        return frozenset()
    return frozenset(column for column, key in keys.items() if key not in PHOTO_HEADERS)


def _csv_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: is a quote left open? ({error})") from None


def _workbook(path: Path) -> dict[str, dict[int, list[str]]]:
    import openpyxl  # slow to import, and seldom needed

    try:
        values, formulas = (openpyxl.load_workbook(path, data_only=x) for x in (True, False))
    except Exception as error:  # it lets its zip and XML libraries' errors through
        raise UserError(f"{path}: not a readable workbook ({error})") from None
    visible = [sheet for sheet in values.worksheets if sheet.sheet_state == "visible"]
    return {sheet.title: _sheet_rows(path, sheet, formulas[sheet.title]) for sheet in visible}


def _sheet_rows(path: Path, sheet: Any, formulas: Any) -> dict[int, list[str]]:
    if sheet.max_row * sheet.max_column > _MOST_CELLS:
        raise UserError(f"{path}: {sheet.title} has over {_MOST_CELLS:,} cells. Save it as CSV.")
    rows = {}
    for number, cells in enumerate(sheet.iter_rows(), 1):
        for cell in cells:
            is_blank = cell.value is None and cell.data_type == "n"
            is_unsaved = is_blank and formulas.cell(number, cell.column).data_type == "f"
            if is_unsaved or (cell.data_type == "e" and cell.value != "#N/A"):
                raise UserError(
                    f"{path}, {sheet.title}!{cell.coordinate}: the formula has no result. "
                    "Open the workbook, mend any error, and save it."
                )
        rows[number] = ["" if cell.value is None else str(cell.value) for cell in cells]
    # A cell merged down several rows holds for each of them.
    for area in sheet.merged_cells.ranges:
        for number in range(area.min_row, area.max_row):
            rows[number + 1][area.min_col - 1] = rows[number][area.min_col - 1]
    return rows


def _json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    for number, line in lines_of(path):
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {number}: not valid JSON ({error})") from None


def json_table(path: Path, content: Any) -> Table:
    """From a list of records, or from FiftyOne's `samples` or its `labels` by photo."""
    if isinstance(content, dict) and isinstance(content.get("labels"), dict):
        names = dict(enumerate(content.get("classes") or []))
        labels = content["labels"].items()
        content = [{"file": photo, "labels": _with_names(own, names)} for photo, own in labels]
    elif isinstance(content, dict):
        content = content.get("samples")
    if not isinstance(content, list):
        raise UserError(f'{path}: neither COCO, with its list of "images", nor a list of records.')
    return _records_table(path, enumerate(content, 1), "record")


def _with_names(labels: Any, names: dict[int, str]) -> Any:
    if isinstance(labels, list):
        return [_with_names(label, names) for label in labels]
    if isinstance(labels, dict):
        return labels | {"label": _with_names(labels.get("label"), names)}
    return names.get(labels, labels)


def _records_table(path: Path, records: Iterable[tuple[int, Any]], unit: str) -> Table:
    columns: dict[str, int] = {}
    rows = []
    for number, record in records:
        if not isinstance(record, dict):
            raise UserError(f"{path}, {unit} {number}: expected names with their values")
        # Label Studio keeps a task's own fields under `data`.
        own = record.pop("data") if isinstance(record.get("data"), dict) else {}
        cells = {columns.setdefault(k, len(columns)): _text(x) for k, x in (record | own).items()}
        rows.append(Row(number, {column: x for column, x in cells.items() if x}, len(cells)))
    return Table(path, Row(1, dict(enumerate(columns)), len(columns)), rows, unit)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)
