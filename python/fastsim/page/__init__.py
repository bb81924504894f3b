"""The report as HTML: one self-contained page, and a table for notebooks."""
