"""Numbers and lists as text. A small number never reads as zero."""

from collections.abc import Sequence

_SMALLEST_PLAIN = 1e-5
_MOST_LISTED = 8


def decimal(value: float, places: int) -> str:
    """With that many decimals, or with two significant digits where those would all be zero.

    Example:
        >>> [decimal(value, 3) for value in (0.12345, -0.0, 0.000412, -3e-8)]
        ['0.123', '0.000', '0.00041', '-3.0e-08']
    """
    if round(value, places) or not value:
        return f"{value + 0.0:.{places}f}"
    if abs(value) < _SMALLEST_PLAIN:
        return f"{value:.1e}"
    return f"{value:#.2g}" if abs(value) >= 1e-4 else f"{value:.6f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(values: Sequence[object], conjunction: str = "and") -> str:
    names = [str(value) for value in values]
    if len(names) > _MOST_LISTED:
        names[_MOST_LISTED - 1 :] = [f"{len(names) - _MOST_LISTED + 1} more"]
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if names[1:] else names[0]
