"""Filling the template. Everything in it is escaped, so users' names and labels stay text."""

import pathlib
import warnings
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template, pass_context

from .._files import AnyPath, expanded, replacing
from ..numerics import estimate_mean
from ..stability import leading_measure
from ..study import Result, as_study
from . import _drawings, _explained, _figures, _groups, _remedies, _task, _words
from ._findings import findings
from ._measures import measures_of


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("lightning_gnnstab.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    class_name = pass_context(lambda context, label: _words.class_name(context["study"], label))
    environment.filters |= {"percent": _words.percent, "number": _words.number, "interval": _words.interval}
    environment.filters |= {"class_name": class_name, "mean": estimate_mean}
    return environment.get_template("page.html.jinja")


def render_report(result: Result) -> str:
    """Make the report's page. Sections without data are left out.

    Args:
        result: A ``StudyResult``, or what ``analyze_stability``, ``compare_explainers``, ``explanation_agreement``,
            ``sweep`` or ``stabilize`` returned.

    Returns:
        One HTML text with its figures inside, and without scripts or links.
    """
    study = as_study(result)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is NaN: ")  # the page says so
        return _template().render(
            study=study,
            findings=findings(study),
            items=_words.items(study),
            words=_words,
            task=_task,
            explained=_explained,
            groups=_groups,
            measures_of=measures_of,
            leading_measure=leading_measure,
            figures=_figures,
            remedies=_remedies,
            drawn=_drawings,
        )


def write_report(result: Result, path: AnyPath) -> pathlib.Path:
    """Write the page of :func:`render_report` to a file.

    Args:
        result: A ``StudyResult``, or what ``analyze_stability``, ``compare_explainers``, ``explanation_agreement``,
            ``sweep`` or ``stabilize`` returned.
        path: The file, such as ``report.html``. Its folder is made if need be.

    Returns:
        That path.
    """
    page, path = render_report(result), expanded(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name the page's file, such as {path / 'report.html'}.")
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return path
