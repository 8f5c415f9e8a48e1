"""Parse the rows of delimited text with Arrow."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dasksphere.engine._passes.resources import local_threads
from dasksphere.engine._passes.threads import in_threads
from dasksphere.io._problems import Malformed
from dasksphere.io._tables.dialect import rows_of
from dasksphere.io._tables.table import without_marks
from dasksphere.io._text import Text, count_byte

T = TypeVar("T")
# Arrow takes as long to set up a column of a piece as to parse some hundred cells.
_FEW_ROWS = 300
_PIECE_BYTES_PER_COLUMN = 2**13
_WIDE_PIECE, _TALL_PIECE, _LARGEST_BLOCK = 2**18, 2**20, 2**30  # bytes
_BYTES_SEARCHED = 2**16
_COMMENT = re.compile(rb"#(?<![^\n]#)[ #].*")  # at the start of a line
_NEWLINE, _LINE_END = ord("\n"), re.compile(b"\n")


_PieceParser = Callable[[memoryview], tuple[np.ndarray, pa.Table]]  # gives numbers and text


@dataclass(frozen=True)
class ParsedRows:
    numeric: list[int]
    """The positions of the columns that were parsed as numbers."""
    numbers: np.ndarray
    """(row, one of those columns)."""
    others: dict[int, pa.ChunkedArray]
    """The text of the other columns, by position."""
    lines: Sequence[int]


@dataclass(frozen=True)
class RowParser:
    delimiter: str
    decimal: str
    marks: Collection[str]
    width: int
    first_line: int

    def parse(self, text: Text, start: int, numeric: list[int]) -> ParsedRows:
        """The rows from `start` on. If all are plain, the columns `numeric` are parsed as such."""
        data = memoryview(text)[start:]
        if text.find(b"#", start) >= 0:
            data = memoryview(_COMMENT.sub(b"", data))
        # Arrow would keep a quote that follows a space as a character.
        has_spaced_quote = f'{self.delimiter} "'.encode() in bytes(data[:_BYTES_SEARCHED])
        if numeric and not has_spaced_quote:
            with suppress(pa.ArrowInvalid):
                return self._plain_rows(data[: _end_of_text(data)], numeric)
        data = memoryview(self._tidied(bytes(data).replace(b"\r\n", b"\n")))
        try:
            table = self._reader([pa.string()] * self.width)(pa.py_buffer(data))
        except pa.ArrowInvalid as error:
            self._lines_by_row(data)
            raise Malformed(f"its rows cannot be split: {error}") from None
        lines = self._lines(data, len(table), _count_lines(data[: _end_of_text(data)]))
        return ParsedRows([], np.empty((len(table), 0)), dict(enumerate(table.columns)), lines)

    def _plain_rows(self, data: memoryview, numeric: list[int]) -> ParsedRows:
        """In pieces that stay in the cache, so that Arrow never holds a copy of all the numbers."""
        others = sorted(set(range(self.width)).difference(numeric))
        few = min(self.width, _FEW_ROWS)
        if len(list(islice(_LINE_END.finditer(data), few))) < few:
            parse, size = self._wide(numeric, others), _WIDE_PIECE
        else:
            parse, size = self._tall(numeric, others), self.width * _PIECE_BYTES_PER_COLUMN
            size = max(size, _TALL_PIECE)
        pieces = _pieces(data, size)
        counts = _on_threads([partial(_count_lines, piece) for piece in pieces])
        numbers = np.empty((sum(counts), len(numeric)))
        rooms = np.split(numbers, np.cumsum(counts)[:-1])
        jobs = [partial(_filled, parse, *pair) for pair in zip(pieces, rooms, strict=True)]
        parts, texts = zip(*_on_threads(jobs), strict=True)
        if sum(map(len, parts)) < len(numbers):  # some lines were empty
            numbers = np.vstack(parts)
        text = dict(zip(others, pa.concat_tables(texts).columns, strict=True))
        return ParsedRows(numeric, numbers, text, self._lines(data, len(numbers), sum(counts)))

    def _tall(self, numeric: list[int], others: list[int]) -> _PieceParser:
        types = [pa.string()] * self.width
        for at in numeric:
            types[at] = pa.float64()
        read = self._reader(types)

        def parse(piece: memoryview) -> tuple[np.ndarray, pa.Table]:
            table = read(pa.py_buffer(piece))
            batches = table.select(numeric).combine_chunks().to_batches()
            if len(batches) != 1:
                raise pa.ArrowInvalid("The rows are blank.")
            return np.asarray(batches[0].to_tensor(null_to_nan=True)), table.select(others)

        return parse

    def _wide(self, numeric: list[int], others: list[int]) -> _PieceParser:
        """With a cell on each line, Arrow has only one column to set up."""
        read, is_numeric = self._reader([pa.string()]), np.isin(np.arange(self.width), numeric)

        def parse(piece: memoryview) -> tuple[np.ndarray, pa.Table]:
            column, n_rows = self._as_column(piece)
            (cells,) = read(pa.py_buffer(column)).columns
            if len(cells) != n_rows * self.width:
                raise pa.ArrowInvalid("A quoted cell holds the delimiter.")
            chosen = cells.filter(np.tile(is_numeric, n_rows))
            try:
                numbers = to_floats(chosen, self.decimal)
            except pa.ArrowInvalid:
                numbers = to_floats(without_marks(chosen, self.marks), self.decimal)
            text = {str(at): cells.take(np.arange(at, len(cells), self.width)) for at in others}
            return numbers.reshape(n_rows, -1), pa.table(text)

        return parse

    def _as_column(self, piece: memoryview) -> tuple[np.ndarray, int]:
        """The text with each delimiter turned into a line's end, and the number of its rows."""
        codes = np.append(np.frombuffer(piece, np.uint8, _end_of_text(piece)), np.uint8(_NEWLINE))
        is_delimiter = codes == ord(self.delimiter)
        rows = np.split(is_delimiter, np.flatnonzero(codes == _NEWLINE))[:-1]
        if any(np.count_nonzero(row) != self.width - 1 for row in rows):
            raise pa.ArrowInvalid("A row is irregular.")
        codes ^= is_delimiter * np.uint8(ord(self.delimiter) ^ _NEWLINE)
        return codes, len(rows)

    def _reader(self, types: list[pa.DataType]) -> Callable[[pa.Buffer], pa.Table]:
        names = list(map(str, range(len(types))))
        spellings = {spell(mark) for mark in self.marks for spell in (str, str.upper, str.title)}
        return partial(
            pyarrow.csv.read_csv,
            read_options=pyarrow.csv.ReadOptions(
                column_names=names, block_size=_LARGEST_BLOCK, use_threads=False
            ),
            parse_options=pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=len(types) == self.width,
            ),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)),
                null_values=spellings,
                decimal_point=self.decimal,
            ),
        )

    def _tidied(self, data: bytes) -> bytes:
        """Without spaces before quotes, rows of blank cells, or blanks past the last column."""
        delimiter = self.delimiter.encode()
        mark = re.escape(delimiter)
        if b' "' in data:
            data = re.sub(rb'(?m)(^|%b) +"(?=[^"\n]*" *(?:%b|$))' % (mark, mark), rb'\1"', data)
        is_blank = re.compile(rb'(?:[ \t%b]|"")*+' % mark).fullmatch
        lines = data.split(b"\n")
        for at, line in enumerate(lines):
            if is_blank(line):
                lines[at] = b""
            elif is_blank(line.rpartition(delimiter)[2]):
                n_cells = 1 + sum(part.count(delimiter) for part in line.split(b'"')[::2])
                kept, *extra = line.rsplit(delimiter, max(n_cells - self.width, 0))
                lines[at] = kept if all(map(is_blank, extra)) else line
        return b"\n".join(lines)

    def _lines(self, data: memoryview, n_rows: int, n_lines: int) -> Sequence[int]:
        if n_rows == n_lines and not _has_open_quote(data):
            return range(self.first_line, self.first_line + n_rows)
        return self._lines_by_row(data)

    def _lines_by_row(self, data: memoryview) -> list[int]:
        """The line on which each row starts. This finds a row that is ragged or badly quoted."""
        lines = []
        for row in rows_of(b"\n" * (self.first_line - 1) + data, self.delimiter, strict=True):
            if len(row.cells) != self.width:
                raise Malformed(
                    f"this row has {len(row.cells)} cells, but the table has {self.width} columns. "
                    "Complete the row, or delete it if it is a note; a value that holds the "
                    "delimiter needs quotes.",
                    row.line,
                )
            lines.append(row.line)
        return lines


def to_floats(cells: pa.ChunkedArray, decimal: str) -> np.ndarray:
    """Text as numbers, and nulls as NaN. Raises `ArrowInvalid` at anything else."""
    if decimal == ",":  # A point must then fail.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    return np.require(cells.cast(pa.float64()).to_numpy(), requirements="W")


def _pieces(data: memoryview, size: int) -> list[memoryview]:
    """Whole lines, about so many bytes of them in each."""
    cuts = [0]
    while (end := _LINE_END.search(data, cuts[-1] + size)) and end.end() < len(data):
        cuts.append(end.end())
    return [data[start:stop] for start, stop in pairwise([*cuts, len(data)])]


def _on_threads(jobs: Sequence[Callable[[], T]]) -> list[T]:
    return list(in_threads(jobs, local_threads()))


def _filled(
    parse: _PieceParser, piece: memoryview, room: np.ndarray
) -> tuple[np.ndarray, pa.Table]:
    """The part of `room`, which has a row for each line, that the numbers take; and the text."""
    numbers, text = parse(piece)
    if len(numbers) > len(room) or not _is_plain(numbers):
        raise pa.ArrowInvalid("The rows need a closer look.")
    room[: len(numbers)] = numbers
    return room[: len(numbers)], text


def _is_plain(numbers: np.ndarray) -> bool:
    """Infinity is a fault, and a row without numbers may be blank."""
    suspects = numbers[np.isnan(numbers[:, 0])]
    return not np.isinf(numbers).any() and not np.isnan(suspects).all(axis=1).any()


def _end_of_text(data: memoryview) -> int:
    end = len(data)
    while end and data[end - 1] in b"\r\n":
        end -= 1
    return end


def _count_lines(data: memoryview) -> int:
    return 1 + count_byte(data[:-1], b"\n")


def _has_open_quote(data: memoryview) -> bool:
    """Arrow takes the end of the text to close a quote, though it may be that of a cut file."""
    last_line = bytes(data[: _end_of_text(data)][-_BYTES_SEARCHED:]).rpartition(b"\n")[2]
    return last_line.count(b'"') % 2 == 1
