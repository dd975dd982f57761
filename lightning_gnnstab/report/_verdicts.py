"""A gate's verdicts in words."""

import math
import re
from collections.abc import Sequence

from ..study import ReleaseComparison, Verdict
from ._words import number, percent

_FLOORS = r"overlap|accuracy|precision|matched|compared|to choose from"
_MOST_NAMED = 3


def written(change: ReleaseComparison, verdict: Verdict) -> tuple[str, str]:
    """The value and the limit. A value that fails never reads the same as its limit."""
    side = "at least" if re.search(_FLOORS, verdict.what) else "at most"
    if isinstance(verdict.value, int):
        return f"{verdict.value:,}", f"{side} {verdict.limit:,.0f}"
    is_drop = verdict.what.startswith("quality drop") and "error" in change.summary.reference_quality
    write = number if is_drop or verdict.what.startswith("mean absolute") else percent
    if not verdict.passed and write(verdict.value) == write(verdict.limit):
        return f"{verdict.value:.8g}", f"{side} {verdict.limit:.8g}"
    return write(verdict.value).replace("-", "−"), f"{side} {write(verdict.limit)}"


def _failure(change: ReleaseComparison, verdict: Verdict) -> str:
    (value, limit), what = written(change, verdict), verdict.what[0].upper() + verdict.what[1:]
    if verdict.reason and (math.isnan(verdict.value) or (isinstance(verdict.value, int) and verdict.limit < 2)):
        return f"{what}: {verdict.reason}."
    group = f" ({verdict.reason.split('; ')[0]})" * ("worst group" in what)
    return f"{what}: {value}{group}, where {limit} is {'needed' if 'least' in limit else 'allowed'}."


def outcome(change: ReleaseComparison, verdicts: Sequence[Verdict]) -> list[str]:
    """A headline, and the sentences below it."""
    if not verdicts:
        return ["No limit was checked.", "This says what changed, and not whether the candidate may ship."]
    failed = [_failure(change, verdict) for verdict in verdicts if not verdict.passed]
    if not failed:
        return [f"The candidate passed all {len(verdicts)} checks."]
    more = [f"And {len(failed) - _MOST_NAMED} more."] * (len(failed) > _MOST_NAMED)
    return [f"The candidate failed {len(failed)} of {len(verdicts)} checks.", *failed[:_MOST_NAMED], *more]
