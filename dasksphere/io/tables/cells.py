"""The rows of a delimited text file or a worksheet, as text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from dasksphere.extras import require
from dasksphere.io.problems import Malformed, listed, parsed_as
from dasksphere.io.text import read_lines, to_number

# In order of preference: a comma may be a decimal mark, and a space part of a name.
DELIMITERS = "\t;|, "
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]


def delimited_rows(
    path: Path, delimiter: str | None, encoding: str | None
) -> tuple[str, Iterator[Row]]:
    """The delimiter of a CSV file or the like, and the rows that are not blank."""
    lines = read_lines(path, encoding)
    head = list(islice(lines, 50))
    if head and (declared := _DECLARED_DELIMITER.fullmatch(head[0])):
        head[0], delimiter = "\n", delimiter or declared[1]
    delimiter = delimiter or _find_delimiter(head)
    return delimiter, split_rows(chain(head, lines), delimiter)


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise Malformed(f"the row cannot be split ({error}); check its quotes.", line) from None


def _find_delimiter(head: list[str]) -> str:
    """Of the delimiters that split most lines, the one that sets the most numbers free."""
    sample = [line[:2000] for line in head if line.strip()]
    scores: dict[str, tuple[int, int]] = {}
    for delimiter in DELIMITERS:
        rows = list(csv.reader(sample, delimiter=delimiter, skipinitialspace=True))
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        if 2 * widths.total() >= len(rows) > 0 and not (delimiter == " " and scores):
            values = (to_number(cell) for cells in rows for cell in cells if cell.strip())
            scores[delimiter] = sum(value is not None for value in values), max(widths.values())
    return max(scores, key=scores.__getitem__, default="\t")


def worksheet_rows(path: Path, sheet: str | None) -> Iterator[Row]:
    """The rows of an Excel sheet that are not blank. Formulas give their saved values."""
    openpyxl = require("openpyxl", extra="tables")
    with path.open("rb") as file, parsed_as("an Excel workbook"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        yield from _filled_rows(_choose_sheet(book, sheet))


def _choose_sheet(book: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name in sheets:
        return sheets[name]
    filled = [sheet for sheet in sheets.values() if next(_filled_rows(sheet), None)]
    if name is not None or len(filled) > 1:
        raise Malformed(f"pass sheet= to choose one of its sheets: {listed(sheets, 20)}.")
    return (filled or book.worksheets)[0]


def _filled_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs record too small a range, which would drop data.
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        cells = ["" if value is None else str(value) for value in values]
        if any(map(str.strip, cells)):
            yield Row(line, cells)
