"""Numbers as text, such that a small one never reads as zero."""

_SMALLEST_PLAIN = 1e-5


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
