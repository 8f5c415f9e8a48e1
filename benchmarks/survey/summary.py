"""The tables of docs/benchmarks/survey.md: `python -m benchmarks.survey.summary ROWS.csv`."""

import inspect
import sys
from collections import defaultdict

import pandas as pd

import dasksphere as dsp
from benchmarks.harness import print_table
from benchmarks.survey.case import INTERFACES, all_cases
from benchmarks.survey.rows import VERDICTS


def untimed():
    """The public functions that no case names."""
    timed = {name.rpartition(".")[2] for case in all_cases() for name in case.public_names}
    modules = (dsp, dsp.datasets, dsp.plot, dsp.wiener)
    return [
        name
        for module in modules
        for name in module.__all__
        if inspect.isfunction(getattr(module, name)) and name not in timed
    ]


def verdicts(rows):
    size = rows["size"].where(rows.variant.isna(), "usual, odd dtype or layout")
    counts = pd.crosstab([rows.interface, size], rows.verdict)
    counts = counts.reindex(columns=VERDICTS, fill_value=0).loc[:, lambda table: table.any()]
    lines = [(*key, *line) for key, line in counts.loc[list(INTERFACES)].iterrows()]
    print_table(("Interface", "Input", *counts), lines)


def _cell(row):
    ahead = "" if pd.isna(row.peer) else f", {row.peer_ms / row.ms:.1f}"
    floor = f"{row.ms / row.floor_ms:.1f}" if row.floor_ms >= 0.1 else "-"
    return f"{row.ms:,g} ({floor}{ahead}){'' if row.verdict in VERDICTS[:2] else ' †'}"


def largest(rows):
    """One line for each case, on its largest input."""
    lines = []
    for (function, kind), own in rows[rows.variant.isna()].groupby(
        ["function", "input"], sort=False
    ):
        own = own[own["size"] == own["size"].iloc[-1]].set_index("interface")
        cells = [_cell(own.loc[name]) if name in own.index else "" for name in INTERFACES]
        lines.append((function, kind * (kind != "own"), *cells, own.peer.fillna("").iloc[0]))
    table = pd.DataFrame(sorted(lines), columns=["Function", "Input", *INTERFACES, "Fastest peer"])
    table = table.loc[:, (table != "").any()]
    print_table(table.columns, table.values)


def reasons(functions):
    names = defaultdict(dict)
    for case in all_cases():
        if case.name in functions:
            names[case.why][case.name] = None
    print(*(f"- {'; '.join(own)}: {why}" for why, own in names.items()), sep="\n", end="\n\n")


def main(path):
    rows = pd.read_csv(path)
    verdicts(rows)
    for area, own in rows.groupby("area"):
        print(f"## {area.replace('_', ' ').capitalize()}\n")
        largest(own)
        reasons(set(own.function[own.verdict == "explained"]))
    if missing := untimed():
        sys.exit(f"No case times {', '.join(missing)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
