"""What each command does. Each returns its exit status."""

import pathlib
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from filelock import FileLock, Timeout
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.utilities import rank_zero_only
from torch import distributed

from .._files import expanded
from .._numbers import decimal
from ..report import findings, write_report
from ..study import StudyResult, Verdict, check_limits, load_result, run_demo, save_result
from ._study import run_study

_PAGE = "report.html"
_LOCK = ".run.lock"


@contextmanager
def _alone_in(out: pathlib.Path) -> Iterator[None]:
    """A second run is refused, since if it waited it would replace the first one's results unseen."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(out / _LOCK).acquire(timeout=0)
    except Timeout as error:
        raise ValueError(f"Another run is writing into {out}. Wait for it, or choose another `--out`.") from error
    with held:
        yield


def _save_each(stages: Iterable[StudyResult], out: pathlib.Path) -> StudyResult | None:
    """So that a late failure loses no earlier stage. Returns the last one, which under DDP only rank 0 saves."""
    saved = None
    try:
        for result in stages:
            if not (distributed.is_available() and distributed.is_initialized() and distributed.get_rank()):
                save_result(result, out)
                saved = result
                write_report(result, out / _PAGE)
    except Exception as error:
        if saved is not None:
            error.add_note(f"(What was finished before is kept in {out}.)")
        raise
    return saved


def _publish(stages: Iterable[StudyResult], out: pathlib.Path) -> int:
    """Nothing is printed until all is on disk."""
    # DDP runs the command again for each further device, while the first process holds the folder.
    with warnings.catch_warnings(), nullcontext() if getattr(rank_zero_only, "rank", 0) else _alone_in(out):
        warnings.simplefilter("ignore", PossibleUserWarning)  # Lightning's advice on a Trainer that we built
        warnings.filterwarnings("ignore", ".*LeafSpec")
        result = _save_each(stages, out)
    if result is None:
        return 0
    for sentence in findings(result):
        plain = sentence.replace("−", "-")  # few consoles' encodings have a minus sign
        print(textwrap.fill(plain, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False))
    print(f"Report: {out / _PAGE}")
    if (out / "logs").is_dir():
        print(f"TensorBoard logs: {out / 'logs'}")
    return 0


def demo(options: Any) -> int:
    out = expanded(options.out)
    return _publish(run_demo(out, options.seeds, options.max_epochs, options.progress), out)


def study(options: Any) -> int:
    return _publish(run_study(options), expanded(options.out))


def report(options: Any) -> int:
    print(f"Report: {write_report(load_result(options.dir), options.out or expanded(options.dir) / _PAGE)}")
    return 0


def _shown(verdict: Verdict) -> str:
    """With as many decimals as it takes to tell a value that fails from its limit."""
    apart = (n for n in range(4, 17) if verdict.passed or decimal(verdict.value, n) != decimal(verdict.limit, n))
    return decimal(verdict.value, next(apart, 17))


def check(options: Any) -> int:
    limits = {key: options[key] for key in ("max_disagreement", "max_negative_flips", "min_lift", "explainer")}
    verdicts = check_limits(load_result(options.dir), **limits)
    for verdict in verdicts:
        print(f"{'ok  ' if verdict.passed else 'FAIL'} {verdict.what}: {_shown(verdict)} (limit {verdict.limit:g})")
    return 0 if all(verdict.passed for verdict in verdicts) else 1
