"""A result as tables, figures, and one self-contained HTML page."""
