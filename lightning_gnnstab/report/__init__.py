"""One offline HTML page, made from results alone."""

from ._page import findings, render_report, write_report

__all__ = ["findings", "render_report", "write_report"]
