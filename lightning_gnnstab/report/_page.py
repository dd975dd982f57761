"""Filling the templates. Everything in them is escaped, so users' names and labels stay text."""

import pathlib
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context

from .._checks import warn_ignored
from .._files import AnyPath, expanded, replacing
from ..numerics import estimate_mean
from ..stability import leading_measure
from ..study import RecordedPredictions, ReleaseComparison, ReleaseHistory, Result, Verdict, as_study
from . import _change_tables, _drawings, _explained, _figures, _groups, _history, _remedies, _task, _verdicts, _words
from ._change import CHANGE_MEASURES, ChangeWords
from ._findings import study_findings
from ._measures import measures_of
from ._next_steps import next_steps

Reportable = Result | ReleaseComparison | ReleaseHistory


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("lightning_gnnstab.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    class_name = pass_context(lambda context, label: _words.class_name(context["study"], label))
    environment.filters |= {"percent": _words.percent, "number": _words.number, "interval": _words.interval}
    environment.filters |= {"class_name": class_name, "mean": estimate_mean, "count_of": "{:,.0f}".format}
    environment.globals |= {"words": _words, "figures": _figures}
    return environment


def _of_comparison(change: ReleaseComparison, verdicts: Sequence[Verdict] | None) -> dict[str, Any]:
    checks = change.verdicts if verdicts is None else list(verdicts)
    if not all(isinstance(each, Verdict) for each in checks):
        raise TypeError(f"`verdicts` must be what `check_release` returns; got {verdicts!r}.")
    said = ChangeWords(change if len(change.rows) else change.on_all_items)
    outcome, steps = _verdicts.outcome(change, checks), next_steps(said, checks)
    body = [*said.findings(), f"Next: {'; '.join(step.title[0].lower() + step.title[1:] for step in steps[:3])}."]
    return {
        "findings": [" ".join(outcome), *body],
        "outcome": outcome,
        "verdicts": checks,
        "said": said,
        "steps": steps,
        "checks": _verdicts,
        "tables": _change_tables,
        "measures": CHANGE_MEASURES,
    }


def _content(result: Reportable, verdicts: Sequence[Verdict] | None) -> tuple[str, dict[str, Any]]:
    """The template's name, and its variables with the ``findings``."""
    if isinstance(result, ReleaseComparison):
        return "comparison", _of_comparison(result, verdicts)
    if isinstance(result, RecordedPredictions):
        raise TypeError("`result` is one release's answers. Pass what `compare_release` or `release_history` returns.")
    if verdicts is not None:
        warn_ignored("verdicts", "`result` is no comparison of a candidate with a release")
    if isinstance(result, ReleaseHistory):
        found = list(_history.history_findings(result))
        return "history", {"findings": found, "history": result, "parts": _history, "measures": CHANGE_MEASURES}
    study = as_study(result)
    return "page", {
        "findings": study_findings(study),
        "study": study,
        "items": _words.items(study),
        "task": _task,
        "explained": _explained,
        "groups": _groups,
        "measures_of": measures_of,
        "leading_measure": leading_measure,
        "remedies": _remedies,
        "drawn": _drawings,
    }


def findings(result: Reportable, *, verdicts: Sequence[Verdict] | None = None) -> list[str]:
    """The sentences that open the report. A difference is claimed only where the intervals support it.

    Args:
        result: As for ``render_report``.
        verdicts: Likewise.

    Returns:
        Plain text, one finding in each string. A verdict, or models that have collapsed or diverged, come first.

    Example:
        >>> from lightning_gnnstab.study import StudyResult
        >>> findings(StudyResult(flips={"churn": 0.031}))
        ['Against the reference model, 3.1% of the predictions changed.']
    """
    return _content(result, verdicts)[1]["findings"]


def render_report(result: Reportable, *, verdicts: Sequence[Verdict] | None = None) -> str:
    """Make the report's page. Sections without data are left out.

    Args:
        result: A ``StudyResult``, or what ``analyze_stability``, ``compare_explainers``, ``explanation_agreement``,
            ``sweep``, ``stabilize``, ``compare_release`` or ``release_history`` returned.
        verdicts: For a comparison, what ``check_release`` returned; by default those that ``gnnstab gate`` saved in it.

    Returns:
        One HTML text with its figures inside, and without scripts or links.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is NaN: ")  # the page says so
        name, content = _content(result, verdicts)
        return _environment().get_template(f"{name}.html.jinja").render(content)


def write_report(result: Reportable, path: AnyPath, *, verdicts: Sequence[Verdict] | None = None) -> pathlib.Path:
    """Write the page of :func:`render_report` to a file.

    Args:
        result: As for ``render_report``.
        path: The file, such as ``report.html``. Its folder is made if need be.
        verdicts: As for ``render_report``.

    Returns:
        That path.
    """
    page, path = render_report(result, verdicts=verdicts), expanded(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name the page's file, such as {path / 'report.html'}.")
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return path
