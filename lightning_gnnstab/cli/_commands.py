"""What each command does. Each returns its exit status."""

import pathlib
import textwrap
import warnings
from collections.abc import Iterable
from typing import Any

from lightning.fabric.utilities.warnings import PossibleUserWarning

from ..report import findings, write_report
from ..study import StudyResult, check_limits, load_result, run_demo, save_result
from ._study import run_study

_PAGE = "report.html"


def _publish(stages: Iterable[StudyResult], out: pathlib.Path) -> int:
    """Save after each stage, so that a late failure loses no earlier one."""
    out.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)  # Lightning's advice on a Trainer that we built
        warnings.filterwarnings("ignore", ".*LeafSpec")
        for result in stages:
            save_result(result, out)
    for sentence in findings(result):
        print(textwrap.fill(sentence, 100, initial_indent="- ", subsequent_indent="  "))
    print(f"Report: {write_report(result, out / _PAGE)}")
    if (out / "logs").is_dir():
        print(f"TensorBoard logs: {out / 'logs'}")
    return 0


def demo(options: Any) -> int:
    out = pathlib.Path(options.out)
    return _publish(run_demo(out, options.seeds, options.max_epochs, options.progress), out)


def study(options: Any) -> int:
    return _publish(run_study(options), pathlib.Path(options.out))


def report(options: Any) -> int:
    print(f"Report: {write_report(load_result(options.dir), options.out or pathlib.Path(options.dir) / _PAGE)}")
    return 0


def check(options: Any) -> int:
    limits = {key: options[key] for key in ("max_disagreement", "max_negative_flips", "min_lift", "explainer")}
    verdicts = check_limits(load_result(options.dir), **limits)
    for verdict in verdicts:
        print(f"{'ok  ' if verdict.passed else 'FAIL'} {verdict.what}: {verdict.value:.4f} (limit {verdict.limit:g})")
    return 0 if all(verdict.passed for verdict in verdicts) else 1
