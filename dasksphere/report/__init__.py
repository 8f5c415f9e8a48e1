"""One self-contained HTML page for a result."""

from dasksphere.report.page import write_report

__all__ = ["write_report"]
