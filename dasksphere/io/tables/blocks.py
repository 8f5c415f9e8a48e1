"""Parse a table's rows, many at a time, once its columns are known."""

import io
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dasksphere.io.problems import Malformed
from dasksphere.io.tables.cells import Batch, Row, split_rows
from dasksphere.io.tables.header import filled_width
from dasksphere.io.tables.numbers import row_numbers

_FEWEST_LINES_FOR_PANDAS = 100  # It spends as long on setting up a column as on this many cells.
# pandas would read these as 1 and 0. Called missing, they send the batch the careful way.
_BOOLEANS = ["True", "TRUE", "true", "False", "FALSE", "false"]
# Before 3.1, pandas parses the last digit exactly only on request.
_PANDAS = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


class Block(NamedTuple):
    numbers: np.ndarray
    cells: list[list[str]]  # of each column that is not parsed as numbers
    lines: Sequence[int]


def fit_row(row: Row, width: int, pad: bool) -> Row:
    """Check that a row has a cell for each column. Worksheets leave out their last empty ones."""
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
class BlockParser:
    names: list[str]
    numeric: list[int]
    others: list[int]
    decimal: str
    delimiter: str | None  # None for a worksheet

    def parse_rows(self, rows: Iterable[Row]) -> Block:
        names = [self.names[at] for at in self.numeric]
        values, lines = array("d"), []
        columns: list[list[str]] = [[] for _ in self.others]
        for row in rows:
            line, cells = fit_row(row, len(self.names), pad=self.delimiter is None)
            lines.append(line)
            for at, column in zip(self.others, columns, strict=True):
                column.append(cells[at])
            values.fromlist(
                row_numbers([cells[at] for at in self.numeric], names, self.decimal, line)
            )
        return Block(np.frombuffer(values).reshape(len(lines), len(names)), columns, lines)

    def parse_batch(self, batch: Batch) -> Block:
        assert self.delimiter is not None
        block = self._parse_plain(batch) if batch.n_lines >= _FEWEST_LINES_FOR_PANDAS else None
        return block or self.parse_rows(
            split_rows(io.StringIO(batch.text), self.delimiter, batch.first_line)
        )

    def _parse_plain(self, batch: Batch) -> Block | None:
        """Through pandas, which is much faster; or None if any line is not a plain, full row."""
        text = batch.text
        if "\0" in text or not self.numeric:
            return None
        try:
            frame = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=self.delimiter,
                decimal=self.decimal,
                header=None,
                dtype=self._dtypes(),
                na_values=_BOOLEANS,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=self.delimiter == " " or ('"' in text and ' "' in text),
                **_EXACT,
            )
        except ValueError:
            return None
        if frame.shape != (batch.n_lines, len(self.names)):
            return None
        cells = [frame.pop(at).tolist() for at in self.others]
        may_be_short = len(self.names) - 1 in self.others and "" in cells[-1]
        if may_be_short or any(pd.isna(np.array(column, object)).any() for column in cells):
            return None
        numbers = frame.to_numpy(np.float64)
        lines = range(batch.first_line, batch.first_line + len(numbers))
        return Block(numbers, cells, lines) if np.isfinite(numbers).all() else None

    def _dtypes(self) -> Any:
        by_column = dict.fromkeys(self.numeric, np.float64) | dict.fromkeys(self.others, object)
        return by_column if self.others else np.float64
