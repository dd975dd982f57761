"""One offline HTML page, made from results alone."""

from ._findings import findings
from ._page import render_report, write_report

__all__ = ["findings", "render_report", "write_report"]
