"""One specimen as a file gives it, and what the parsers of landmark files share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dasksphere.io.problems import Malformed, quoted
from dasksphere.io.text import read_lines, require_number


@dataclass
class Specimen:
    points: np.ndarray
    """(landmark, coordinate), before scaling."""
    line: int | None = None
    name: str = ""
    labels: Sequence[str | int] | None = None
    """None where landmarks are known only by their order."""
    scale: float | None = None
    """The size of one unit of `points`, where the file states it."""
    details: dict[str, Any] = field(default_factory=dict)
    path: Path = Path()


@dataclass(frozen=True)
class Options:
    curves: bool = False
    missing: float | None = None
    dimensions: int | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None


class Line(NamedTuple):
    number: int
    text: str


def filled_lines(path: Path, encoding: str | None) -> list[Line]:
    """The lines that are not blank, stripped. Old DOS programs end a file with control-Z."""
    stripped = (line.strip().strip("\x1a") for line in read_lines(path, encoding))
    lines = [Line(number, text) for number, text in enumerate(stripped, start=1) if text]
    if not lines:
        raise Malformed("it is empty.")
    return lines


def parse_count(text: str, what: str, line: int) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise Malformed(f"{what} must be a whole number, not {quoted(text)}.", line)
    return int(text)


def parse_points(lines: Sequence[Line], dimensions: int) -> np.ndarray:
    """One point a line, with a decimal point or a decimal comma."""
    points = []
    for number, text in lines:
        cells = text.split()
        if len(cells) != dimensions:
            raise Malformed(
                f"expected {dimensions} coordinates with spaces between them, not {quoted(text)}.",
                number,
            )
        points.append([require_number(cell, number) for cell in cells])
    return np.array(points, dtype=float).reshape(-1, dimensions)


def blank_out(points: np.ndarray, mark: float | None) -> np.ndarray:
    """NaN for each landmark whose coordinates all equal `mark`, or that lacks one of them."""
    missing = np.isnan(points).any(axis=-1) | (points == mark).all(axis=-1)
    return np.where(missing[..., None], np.nan, points)
