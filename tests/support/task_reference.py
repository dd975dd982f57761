"""The measures of regression, thresholds and rankings as slow loops, with nothing from the package."""

import math
from itertools import combinations
from statistics import fmean


def mean_over_pairs(measure, members, *arguments, **options):
    """Of a measure that gives a number, or a dict of them. NaN is left out."""
    found = [measure(first, second, *arguments, **options) for first, second in combinations(members, 2)]
    return mean_of(found)


def mean_of(found):
    if isinstance(found[0], dict):
        return {key: mean_of([each[key] for each in found]) for key in found[0]}
    defined = [value for value in found if not math.isnan(value)]
    return fmean(defined) if defined else math.nan


def jackknife_error(statistic, members):
    without = [statistic([own for i, own in enumerate(members) if i != left_out]) for left_out in range(len(members))]
    return math.sqrt((len(members) - 1) * fmean((value - fmean(without)) ** 2 for value in without))


def _columns(values):
    return values.reshape(len(values), -1).double().t().tolist()


def _by_target(measure, first, second, target, tolerance):
    labels = [None] * len(_columns(first)) if target is None else _columns(target)
    found = []
    for a, b, y in zip(_columns(first), _columns(second), labels, strict=True):
        known = [n for n in range(len(a)) if y is None or not math.isnan(y[n])]
        if known:
            found.append(measure([a[n] for n in known], [b[n] for n in known], y and [y[n] for n in known], tolerance))
    return mean_of(found)


def _regression(a, b, y, tolerance):
    gaps = [abs(u - v) for u, v in zip(a, b, strict=True)]
    out = {"mae": fmean(gaps), "rmse": math.sqrt(fmean(gap**2 for gap in gaps))}
    if y is not None:
        first, second = (fmean(abs(u - v) for u, v in zip(own, y, strict=True)) for own in (a, b))
        out["normalized"] = (out["mae"] - abs(first - second)) / (first + second - abs(first - second))
    if tolerance is not None:
        out["disagreement"] = fmean(gap > tolerance for gap in gaps)
    return out


def regression(first, second, target=None, tolerance=None):
    """Of ``[items]`` or ``[items, targets]``: the mean over the targets."""
    return _by_target(_regression, first, second, target, tolerance)


def _flips(new_right, old_right):
    both = list(zip(new_right, old_right, strict=True))
    return {
        "negative_flips": fmean(b and not a for a, b in both),
        "positive_flips": fmean(a and not b for a, b in both),
    }


def _regression_flips(new, old, y, tolerance):
    found = _regression(new, old, None, tolerance)
    out = {"churn_mae": found["mae"]} | ({} if tolerance is None else {"churn": found["disagreement"]})
    if y is not None and tolerance is not None:
        out |= _flips(*([abs(u - v) <= tolerance for u, v in zip(own, y, strict=True)] for own in (new, old)))
    return out


def regression_flips(new, old, target=None, tolerance=None):
    return _by_target(_regression_flips, new, old, target, tolerance)


def thresholded(new, old, threshold, target=None):
    """Of the positive class's probabilities, ``[items]`` or ``[items, labels]``."""
    new, old = new.reshape(len(new), -1), old.reshape(len(old), -1)
    cuts = new.new_tensor(threshold).expand(new.size(1)).tolist()
    y = None if target is None else target.reshape(new.shape).tolist()
    cells = [(n, c) for n in range(len(new)) for c in range(len(cuts)) if y is None or y[n][c] in (0, 1)]
    first, second = ({(n, c) for n, c in cells if own[n][c] >= cuts[c]} for own in (new.tolist(), old.tolist()))
    out = {"churn": len(first ^ second) / len(cells)}
    out["churn_positive_overlap"] = len(first & second) / len(first | second) if first | second else math.nan
    if y is not None:
        out |= _flips(*([((n, c) in own) == y[n][c] for n, c in cells] for own in (first, second)))
    return out


def top_k(first, second, k, queries=None):
    queries = [0] * len(first) if queries is None else queries.tolist()
    scores, items = (first.tolist(), second.tolist()), {}
    for item, query in enumerate(queries):
        items.setdefault(query, []).append(item)
    lists = [[set(sorted(own, key=lambda n, s=s: -s[n])[:k]) for s in scores] for own in items.values()]
    return fmean(len(a & b) / len(a) for a, b in lists)
