"""What the sweeps show, in sentences."""

import math
from collections.abc import Iterator

from ..stability import COLLAPSED_SHARE
from ..study import StabilityDifference, SweepResult, compare_stability
from ._contrasts import is_clear, mean_of, steadiest_first
from ._measures import Measure, measures_for
from ._words import listed


def failed_points(swept: SweepResult) -> Iterator[str]:
    if collapsed := [point.label for point in swept.points if COLLAPSED_SHARE in point.estimates]:
        yield (
            f"In the sweep over {swept.name}, models have collapsed at {listed(collapsed)}: they give every item "
            "the same answer. Such points are not ranked."
        )
    if diverged := [point.label for point in swept.points if math.isnan(mean_of(point, point.measure))]:
        yield f"In the sweep over {swept.name}, models returned NaN at {listed(diverged)}: they probably diverged."


def steadiest_point(swept: SweepResult) -> Iterator[str]:
    points = steadiest_first([p for p in swept.points if COLLAPSED_SHARE not in p.estimates], swept.measure)
    if len(points) < 2:
        return
    best, worst, measures = points[0], points[-1], measures_for(points[0].decision)
    difference, measure = compare_stability(best, worst, measure=swept.measure), measures[swept.measure]
    if math.isnan(difference.low):
        yield f"The sweep over {swept.name} cannot be judged: intervals need at least three models for each value."
    elif not is_clear(difference, math.comb(len(points), 2)):
        yield f"The sweep over {swept.name} shows no clear difference in {measure.name.lower()}."
    else:
        first, last = (measure.write(mean_of(point, swept.measure)) for point in (best, worst))
        low, high = map(measure.write, sorted((abs(difference.low), abs(difference.high))))
        yield (
            f"In the sweep over {swept.name}, {best.label} is the steadiest: {first} {measure.name.lower()}, against "
            f"{last} for {worst.label} (95% interval of the gap {low} to {high}).{_price(difference, measures)}"
        )


def _price(difference: StabilityDifference, measures: dict[str, Measure]) -> str:
    for key in ("error_rate", "error"):
        if key in difference.estimates:
            first, last = (measures[key].write(side[key].mean) for side in (difference.a, difference.b))
            cost = ", so the steadiness costs accuracy" if difference[key].low > 0 else ""
            return f" Their {measures[key].name.lower()}s are {first} and {last}{cost}."
    return " Their quality was not measured, so check that it is alike."
