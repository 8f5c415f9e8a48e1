"""Turn the rows of a file into a `Table`, refusing whatever could be misread."""

import re
from array import array
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from dasksphere.errors import InputError, require_choice
from dasksphere.extras import require
from dasksphere.io.paths import suffix_of
from dasksphere.io.problems import Malformed, parsed_as
from dasksphere.io.tables.cells import Row, delimited_rows, worksheet_rows
from dasksphere.io.tables.header import (
    UNNAMED,
    filled_width,
    holds_numbers,
    is_id_name,
    split_header,
)
from dasksphere.io.tables.numbers import cell_number, find_decimal, row_numbers
from dasksphere.io.tables.table import Table, table_from_frame
from dasksphere.io.text import MISSING_MARKS, to_label, to_number, unescape_formula

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES)
_HEAD_CELLS = 5000
_SUMMARY_LABEL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


def load_table(
    path: Path,
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    as_text: Collection[str] = (),
    is_strict: Callable[[str], bool] = lambda name: True,
) -> Table:
    """Read any kind of table.

    Columns in `as_text` are never numbers. A word among numbers is a fault where `is_strict` holds
    for the column's name; elsewhere it makes the column text.
    """
    if decimal is not None:
        require_choice("decimal", decimal, (".", ","))
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"delimiter must be one character, such as ';', not {delimiter!r}.")
    suffix = suffix_of(path)
    if suffix in (".xls", ".ods"):
        raise Malformed(f"{suffix} workbooks are not read; save it as .xlsx or .csv.")
    if suffix in PARQUET_SUFFIXES:
        require("pyarrow", extra="tables")
        with parsed_as("Parquet"):
            return table_from_frame(pd.read_parquet(path), as_text)
    if suffix in WORKBOOK_SUFFIXES:
        rows = worksheet_rows(path, sheet)
    else:
        delimiter, rows = delimited_rows(path, delimiter, encoding)
    names, head = split_header(_take_head(rows), header)
    all_rows = (_fit(row, names, pad=suffix in WORKBOOK_SUFFIXES) for row in chain(head, rows))
    folded = {name.casefold() for name in as_text}
    table = _Parser(names, decimal, delimiter, folded, is_strict).parse(all_rows)
    _refuse_summary_row(table)
    return table


def _take_head(rows: Iterator[Row]) -> list[Row]:
    """Enough rows to judge the table by; the rest are streamed."""
    head, n_cells = [], 0
    for row in rows:
        head.append(row)
        n_cells += len(row.cells)
        if len(head) >= 5 and n_cells >= _HEAD_CELLS:
            break
    return head


def _fit(row: Row, names: list[str], pad: bool) -> Row:
    """Check that a row has a cell for each column. Worksheets leave out their last empty ones."""
    width = len(names)
    if len(row.cells) == width:
        return row
    if filled_width(row.cells) > width or (len(row.cells) < width and not pad):
        raise Malformed(
            f"this row has {max(filled_width(row.cells), min(len(row.cells), width))} cells, but "
            f"the table has {width} columns. Complete the row, or delete it if it is a note; a "
            "value that holds the delimiter needs quotes.",
            row.line,
        )
    return Row(row.line, (row.cells + [""] * width)[:width])


@dataclass(frozen=True)
class _Parser:
    """Columns that start with numbers are parsed as the rows stream by; others are judged whole."""

    names: list[str]
    decimal: str | None
    delimiter: str | None
    as_text: Collection[str]
    is_strict: Callable[[str], bool]

    def parse(self, rows: Iterator[Row]) -> Table:
        head = _take_head(rows)
        streamed = [
            at
            for at, name in enumerate(self.names)
            if self._may_be_numeric(name)
            and self.is_strict(name)
            and holds_numbers([row.cells[at] for row in head])
        ]
        numbers, held, lines = self._stream(head, rows, streamed)
        late = {
            at: self._column_numbers(self.names[at], cells, lines)
            for at, cells in held.items()
            if self._is_numeric(self.names[at], cells)
        }
        order = [*streamed, *late]
        if late:
            numbers = np.column_stack([numbers, *late.values()])[:, np.argsort(order)]
        text = {at: _labels(cells) for at, cells in held.items() if at not in late}
        kept = [at for at in text if self.names[at] not in ("", UNNAMED) or text[at].any()]
        titles = [name or f"column {at + 1}" for at, name in enumerate(self.names)]
        return Table(
            [titles[at] for at in sorted(order)],
            numbers,
            {titles[at]: text[at] for at in kept},
            lines,
        )

    def _stream(
        self, head: list[Row], rest: Iterator[Row], streamed: list[int]
    ) -> tuple[np.ndarray, dict[int, list[str]], array]:
        """The numbers of the columns `streamed`, the cells of the others, and each row's line."""
        sample = [Row(line, [cells[at] for at in streamed]) for line, cells in head]
        mark = self.decimal or find_decimal(sample, self.delimiter)
        names = [self.names[at] for at in streamed]
        others = sorted(set(range(len(self.names))) - set(streamed))
        held: dict[int, list[str]] = {at: [] for at in others}
        values, lines = array("d"), array("q")
        for line, cells in chain(head, rest):
            lines.append(line)
            for at, column in held.items():
                column.append(cells[at])
            values.fromlist(row_numbers([cells[at] for at in streamed], names, mark, line))
        return np.frombuffer(values).reshape(len(lines), len(streamed)), held, lines

    def _may_be_numeric(self, name: str) -> bool:
        return name.casefold() not in self.as_text and not is_id_name(name)

    def _is_numeric(self, name: str, cells: list[str]) -> bool:
        if not self._may_be_numeric(name):
            return False
        if not self.is_strict(name) and None in map(to_number, cells):
            return False
        return bool(holds_numbers(list(islice(filter(str.strip, cells), _HEAD_CELLS))))

    def _column_numbers(self, name: str, cells: list[str], lines: array) -> list[float]:
        rows = [Row(line, [cell]) for line, cell in zip(lines, cells, strict=True)]
        mark = self.decimal or find_decimal(rows, self.delimiter)
        return [cell_number(row.cells[0], name, mark, row.line) for row in rows]


def _labels(cells: list[str]) -> np.ndarray:
    labels = {cell: unescape_formula(to_label(cell)) for cell in set(cells)}
    if all(label.lower() in MISSING_MARKS for label in labels.values()):
        labels = dict.fromkeys(labels, "")
    return np.array([labels[cell] for cell in cells], dtype=object)


def _refuse_summary_row(table: Table) -> None:
    """A last row of totals or means would pass for one more sample."""
    if len(table.numbers) < 3:
        return
    labels = [values[-1] for values in table.text.values() if values[-1] not in values[:-1]]
    last = table.numbers[-1]
    with np.errstate(all="ignore"):
        sums = np.nansum(table.numbers[:-1], axis=0)
        adds_up = np.count_nonzero(sums) > 1 and np.allclose(last, sums, rtol=1e-9, atol=0)
    if any(map(_SUMMARY_LABEL.fullmatch, labels)) or (adds_up and len(table.numbers) > 4):
        raise Malformed(
            "this last row sums up the rows above, and is not a sample; delete it.", table.line(-1)
        )
