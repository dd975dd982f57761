"""Results as tables: a pandas frame, and short text and HTML made of it."""

import html
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN = 20
_DIGITS = "{:.4g}".format


class Tabular:
    """A result with ``to_frame``. Dataclasses that derive from it say ``repr=False``."""

    def to_frame(self) -> "pd.DataFrame":
        raise NotImplementedError

    def _caption(self) -> str:
        """One line on what the result is of."""
        return ""

    def _overview(self) -> "pd.DataFrame":
        """What the text and the HTML show."""
        return self.to_frame()

    def _heading(self) -> str:
        return ": ".join(filter(None, (type(self).__name__, self._caption())))

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self._overview().to_string(max_rows=_ROWS_SHOWN, float_format=_DIGITS)}"

    def _repr_html_(self) -> str:
        table = self._overview().to_html(max_rows=_ROWS_SHOWN, float_format=_DIGITS, escape=True)
        return f"<p>{html.escape(self._heading())}</p>{table}"
