"""CSV files in which names stay text when a spreadsheet opens them."""

import codecs
import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from wsod2_d2.data.files import encoded

_FORMULA_STARTS = ("=", "+", "-", "@")


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def csv_lines(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[bytes]:
    """After a byte order mark, without which Excel does not take them for UTF-8."""
    yield codecs.BOM_UTF8
    writer = csv.writer(SimpleNamespace(write=encoded))  # each row comes back as bytes
    for row in itertools.chain([header], rows):
        yield writer.writerow(map(_as_text, row))
