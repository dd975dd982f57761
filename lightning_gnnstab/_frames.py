"""Results as tables: a pandas frame, and short text and HTML made of it."""

import html
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN = 20
_DIGITS = "{:.4g}".format


def frame_of(columns: Mapping[str, Any]) -> "pd.DataFrame":
    """From lists and tensors, of any device and precision. A column that is ``None`` is left out."""
    import pandas as pd

    return pd.DataFrame({name: _plain(values) for name, values in columns.items() if values is not None})


def frame_of_rows(rows: Mapping[Any, Mapping[str, Any]]) -> "pd.DataFrame":
    """The keys become the index."""
    import pandas as pd

    return pd.DataFrame.from_dict(dict(rows), orient="index")


def _plain(values: Any) -> Any:
    if not hasattr(values, "numpy"):
        return values
    is_half = values.is_floating_point() and values.element_size() < 4  # NumPy has no bfloat16
    return (values.float() if is_half else values).numpy(force=True)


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
