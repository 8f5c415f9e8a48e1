"""Markdown tables, and their places in docs/benchmarks."""

import re

from benchmarks.cache import ROOT

PAGES = ROOT / "docs" / "benchmarks"


def table(rows, aligned=False):
    """Markdown for dictionaries of cells. A column with nothing in it is left out."""
    names = dict.fromkeys(name for row in rows for name in row)
    names = [name for name in names if any(row.get(name) for row in rows)]
    lines = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in rows)]
    widths = [max(map(len, column)) if aligned else 0 for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def published_rows(page):
    """The rows of the page's tables, as `table` was given them."""
    path, rows = PAGES / f"{page}.md", []
    text = path.read_text("utf-8") if path.exists() else ""
    for found in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        names, _, *lines = (
            [c.strip() for c in line.split("|")[1:-1]] for line in found.splitlines()
        )
        rows += [dict(zip(names, line, strict=True)) for line in lines]
    return rows


def figure(value, scale=1):
    """Three significant digits, or nothing for None."""
    if value is None:
        return ""
    rounded = float(f"{value / scale:.3g}")
    return f"{rounded:,.6f}".rstrip("0").rstrip(".")


def publish(page, name, text):
    """Put text between the page's markers of that name. New markers go at its end."""
    path, start, end = PAGES / f"{page}.md", f"<!-- {name} -->", f"<!-- end of {name} -->"
    old = path.read_text("utf-8") if path.exists() else f"# {page.capitalize()}\n"
    if start not in old:
        old += f"\n{start}{end}\n"
    marked = re.compile(f"{re.escape(start)}.*{re.escape(end)}", re.DOTALL)
    path.write_text(marked.sub(lambda _: f"{start}\n\n{text}\n\n{end}", old), "utf-8")
