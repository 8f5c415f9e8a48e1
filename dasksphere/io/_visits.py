"""Which samples are visits of one person, by their BIDS names or by a table's columns."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dasksphere.io._tables.header import is_id_name

SUBJECTS_COORD = "participant"
BIDS = {key: re.compile(rf"(?<![^\W_]){key}-[A-Za-z0-9]+(?![^\s_:/.])") for key in ("sub", "ses")}
VISIT_COLUMNS = ("session_id", "session", "visit_id", "visit")
_PERSON = re.compile(r"(participant|subject|individual|patient)[ _.-]?(id)?", re.IGNORECASE)
_FEWEST_REPLICATED = 10  # a column called sample may also name a few groups


def as_text(value: Any) -> str:
    return "" if pd.isna(value) else f"{value:.15g}" if isinstance(value, float) else str(value)


def visits_in(columns: Mapping[str, Any], names: Sequence[str] = VISIT_COLUMNS) -> list[str] | None:
    """The first column that has one of these `names`, as text."""
    by_name = {name.casefold(): values for name, values in columns.items()}
    return next((list(map(as_text, by_name[name])) for name in names if name in by_name), None)


def bids_entities(key: str, ids: Sequence[str]) -> list[str] | None:
    """Each ID's BIDS entity, or None if none has it. The rows of a file are searched once."""
    if f"{key}-" not in "".join(ids):
        return None
    files = [name.partition(":")[0] for name in ids]
    found = {name: match[0] if (match := BIDS[key].search(name)) else "" for name in set(files)}
    return list(map(found.__getitem__, files))


def are_bids_subjects(ids: pd.Index) -> bool:
    """Whether each ID names a subject and nothing else, so that none needs to be searched."""
    names = pa.array(ids.astype(str))
    is_label = pc.ascii_is_alnum(pc.utf8_slice_codeunits(names, len("sub-")))
    return pc.all(pc.and_(pc.starts_with(names, "sub-"), is_label)).as_py()


def people_in(columns: Mapping[str, Any]) -> list[str] | None:
    """A column of IDs that repeat, if its name or a column of visits shows them to be people's, or
    if they are too many to be groups, and so are those of replicates."""
    has_visits = any(name.casefold() in VISIT_COLUMNS for name in columns)
    people, others = list(filter(_PERSON.fullmatch, columns)), list(filter(is_id_name, columns))
    if has_visits:
        people += others
    elif len(others) > 1:  # Beside a document's ID, "subject" is its topic.
        people, others = (
            [n for n in names if n.casefold() != "subject"] for names in (people, others)
        )
    for name in people or others:
        values = pd.Series(columns[name]).dropna()
        values = values[values != ""]
        if values.duplicated().any() and (people or values.nunique() >= _FEWEST_REPLICATED):
            return list(map(as_text, columns[name]))
    return None


def repeated_subjects(ids: Sequence[str], *sources: Sequence[str] | None) -> list[str] | None:
    """Whom each sample is of, by the first source that says. None unless some share a subject."""
    if not (given := [source for source in sources if source]):
        return None
    subjects = [next(filter(None, names), "") for names in zip(*given, ids, strict=True)]
    return subjects if 1 < len(set(subjects)) < len(subjects) else None
