"""The page's figures, each an SVG in a data URL."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from .._plots import ACCENT, INK, draw_graph, draw_pairs
from ..explanation import Drawing, ExplainerTable, ExplanationAgreement
from ..numerics import Estimate, estimate_mean
from ..stability import COLLAPSED_SHARE, EnsembleSize, Group
from ..study import Stabilization, SweepResult
from ._measures import Measure, measures_for
from ._remedies import MEASURES
from ._words import score_label, span

P = ParamSpec("P")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a user's dollar signs stay text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_LABEL_LENGTH, _MOST_TICKS = 28, 7
_LEAST_SPAN = 0.05  # of a quality, so that its noise does not fill a figure


def _figure(
    width: float = 4.2, height: float = 2.9
) -> Callable[[Callable[Concatenate[Any, P], None]], Callable[P, str]]:
    def decorate(draw: Callable[Concatenate[Any, P], None]) -> Callable[P, str]:
        @wraps(draw)
        def url(*args: P.args, **kwargs: P.kwargs) -> str:
            svg = io.BytesIO()
            with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text
                figure = Figure((width, height), layout="constrained")
                draw(figure.subplots(), *args, **kwargs)
                figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
            return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

        return url

    return decorate


def _short(labels: Sequence[str]) -> list[str]:
    return [label if len(label) <= _LABEL_LENGTH else label[: _LABEL_LENGTH - 1] + "…" for label in labels]


def _points(
    axes: Any, labels: Sequence[str], estimates: Sequence[Estimate], colour: str, name: str | None = None
) -> None:
    places = range(len(estimates))
    beside = [place + (0.04 if colour == INK else 0) for place in places]  # two series' intervals would overlap
    axes.vlines(beside, [e.low for e in estimates], [e.high for e in estimates], color=colour, alpha=0.45, linewidth=3)
    axes.plot(beside, [e.mean for e in estimates], "o-", color=colour, label=name, clip_on=False)
    crowded = len(labels) * max(map(len, labels)) > 36
    axes.set_xticks(places, _short(labels), **({"rotation": 35, "ha": "right"} if crowded else {}))


def _measure_axis(axes: Any, measure: Measure) -> None:
    axes.set(ylabel=measure.name, ylim=(0, axes.get_ylim()[1]))
    if measure.is_share:
        axes.set_ylim(0, min(max(axes.get_ylim()[1], 0.01), 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))


@_figure(height=3.3)
def pairs(axes: Any, matrix: Tensor, key: str) -> None:
    draw_pairs(axes, matrix, key)


@_figure(height=3.3)
def sizes(axes: Any, found: list[EnsembleSize], key: str, measure: Measure) -> None:
    _points(axes, [str(each.size) for each in found], [Estimate(each.measures[key]) for each in found], ACCENT)
    axes.set_xlabel("Models averaged in each ensemble")
    _measure_axis(axes, measure)


@_figure()
def septiles(axes: Any, name: str, groups: list[Group], key: str, measure: Measure) -> None:
    _points(axes, [span(group) for group in groups], [group.summary[key] for group in groups], ACCENT)
    axes.set_xlabel(name[0].upper() + name[1:] if name != "k-core" else name)
    _measure_axis(axes, measure)


@_figure()
def sweep(axes: Any, swept: SweepResult) -> None:
    labels = ["† " * (COLLAPSED_SHARE in point.estimates) + point.label for point in swept.points]
    measures = measures_for(swept.points[0].decision)
    for key, colour in ((swept.measure, ACCENT), ("error_rate", INK), ("error", INK)):
        if key in swept.points[0].estimates:
            _points(axes, labels, [point.estimates[key] for point in swept.points], colour, measures[key].name)
    marked = any(COLLAPSED_SHARE in point.estimates for point in swept.points)
    axes.set_xlabel(swept.name + " († has collapsed models)" * marked)
    axes.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=1)
    _measure_axis(axes, measures[swept.measure])
    axes.set_ylabel("")


_MARKERS = {"plain": "X", "average": "s", "blend": "D", "student": "o", "held": "^"}
_KINDS = {"plain": "plain retraining", "held": "held back"}


@_figure(7.5, 4.0)
def remedies(axes: Any, tried: Stabilization) -> None:
    """Points carry the numbers of the table's rows. Without a quality they are spread by those."""
    chosen, labelled = tried.chosen, set()
    numbers: dict[tuple[float, float], list[str]] = {}  # held remedies often share a point
    for number, remedy in enumerate(tried.remedies, 1):
        x, y = remedy.test_change, remedy.test_quality if tried.quality else Estimate(number)
        colour = ACCENT if remedy is chosen else INK
        axes.plot([x.low, x.high], [y.mean] * 2, [x.mean] * 2, [y.low, y.high], color=colour, alpha=0.2)
        label = "chosen" if remedy is chosen else _KINDS.get(remedy.kind, remedy.kind)
        size = 11 if remedy.kind == "plain" else 6
        style = {"color": colour, "ms": size, "zorder": 2 + (remedy is chosen)}
        axes.plot(x.mean, y.mean, _MARKERS[remedy.kind], label=None if label in labelled else label, **style)
        numbers.setdefault((x.mean, y.mean), []).append(str(number))
        labelled.add(label)
    for point, own in numbers.items():
        colour = ACCENT if any(tried.remedies[int(number) - 1] is chosen for number in own) else INK
        axes.annotate(", ".join(own), point, (5, 5), textcoords="offset points", color=colour)
    if tried.budget is not None:
        axes.axvline(tried.budget, color=ACCENT, linestyle="--", linewidth=1, label="budget")
    if tried.release_quality is not None:
        axes.axhline(tried.release_quality.mean, color=INK, linestyle=":", linewidth=1, label="release")
    for axis, key in ((axes.xaxis, tried.measure), (axes.yaxis, tried.quality)):
        axis.set_label_text(MEASURES[key].name if key else "Remedy")
        if key and MEASURES[key].is_share:
            axis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def _intervals(axes: Any, rows: dict[str, Estimate], label: str) -> None:
    places, estimates = range(len(rows)), list(rows.values())
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.hlines(places, [e.low for e in estimates], [e.high for e in estimates], color=ACCENT, alpha=0.45, linewidth=3)
    axes.plot([e.mean for e in estimates], places, "o", color=ACCENT)
    axes.set_yticks(places, _short(list(rows)))
    axes.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))
    axes.locator_params("x", nbins=5)


@_figure(height=2.4)
def lifts(axes: Any, table: ExplainerTable) -> None:
    score = table.scores[0]
    _intervals(axes, {name: table.lift(name, score) for name in table.lifts}, f"{score_label(score)} lift over random")


@_figure()
def member_lifts(axes: Any, agreement: ExplanationAgreement) -> None:
    rows = {f"member {index}": estimate_mean(row) for index, row in enumerate(agreement.lifts)}
    _intervals(axes, rows, f"{score_label(agreement.score)} lift over random")


def _label_axis(axis: Any, measure: Measure) -> None:
    axis.set_label_text(measure.name)
    axis.get_major_locator().set_params(nbins=5, steps=[1, 2, 5, 10])
    if measure.is_share:
        axis.set_major_formatter(PercentFormatter(1))


def _widen(axes: Any, measure: Measure) -> None:
    low, high = axes.get_ylim()
    margin = max(_LEAST_SPAN * (1 if measure.is_share else high) - (high - low), 0) / 2
    axes.set_ylim(low - margin, min(high + margin, 1.002) if measure.is_share else high + margin)


@_figure()
def holding(axes: Any, table: Any, measures: dict[str, Measure], budget: float | None, released: float | None) -> None:
    """Of ``held_back``, whose last row is the candidate. Without a quality, the number of held answers is drawn."""
    change, _, *qualities = table.columns
    height = table[qualities[0] if qualities else "held"]
    axes.plot(table[change], height, "o-", color=ACCENT, label="held back")
    axes.plot(table[change].iloc[-1], height.iloc[-1], "X", color=INK, ms=11, label="candidate")
    if budget is not None:
        axes.axvline(budget, color=INK, linestyle="--", linewidth=1, label="limit")
    if released is not None:
        axes.axhline(released, color=INK, linestyle=":", linewidth=1, label="release")
    _label_axis(axes.xaxis, measures[change])
    _label_axis(axes.yaxis, measures[height.name])
    _widen(axes, measures[height.name])
    spacing = {"columnspacing": 0.8, "handlelength": 1.3, "handletextpad": 0.4}
    axes.figure.legend(frameon=False, ncols=4, loc="outside upper center", fontsize=9, **spacing)


@_figure()
def over_time(
    axes: Any, names: Sequence[str], estimates: Sequence[Estimate], measure: Measure, is_change: bool
) -> None:
    _points(axes, names, estimates, ACCENT if is_change else INK)
    named = range(len(names) - 1, -1, -math.ceil(len(names) / _MOST_TICKS))
    axes.set_xticks(named, _short([names[place] for place in named]))
    axes.set_xlim(-0.5, len(names) - 0.5)
    _label_axis(axes.yaxis, measure)
    axes.margins(y=0.5 if is_change else 0.05)
    (_measure_axis if is_change else _widen)(axes, measure)


@_figure(2.6, 2.2)
def graph(axes: Any, drawing: Drawing) -> None:
    draw_graph(axes, drawing)
