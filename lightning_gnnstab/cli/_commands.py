"""What each command does. Each returns its exit status."""

import inspect
import pathlib
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from filelock import FileLock, Timeout
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.utilities import rank_zero_only
from torch import distributed

from .._files import expanded
from .._storage import holds_result
from ..report import findings, write_report
from ..sheets import is_table
from ..study import (
    RecordedPredictions,
    ReleaseComparison,
    StudyResult,
    check_limits,
    check_release,
    load_result,
    release_history,
    run_demo,
    save_result,
)
from ._molecules import run_molecules
from ._release import adapter_in, run_comparison, run_hold_back, run_record
from ._stabilize import CANDIDATE_FILE, MODEL_FILE, run_stabilize
from ._study import run_study
from ._summaries import announce, changed_as_csv, write_table, write_text

_PAGE = "report.html"
_LOCK = ".run.lock"
_MOST_PRINTED = 10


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


def _print_each(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        plain = sentence.replace("−", "-")  # few consoles' encodings have a minus sign
        print(textwrap.fill(plain, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False))


def _publish(stages: Iterable[StudyResult], out: pathlib.Path) -> int:
    """Nothing is printed until all is on disk."""
    # DDP runs the command again for each further device, while the first process holds the folder.
    with warnings.catch_warnings(), nullcontext() if getattr(rank_zero_only, "rank", 0) else _alone_in(out):
        warnings.simplefilter("ignore", PossibleUserWarning)  # Lightning's advice on a Trainer that we built
        warnings.filterwarnings("ignore", ".*LeafSpec")
        result = _save_each(stages, out)
    if result is None:
        return 0
    _print_each(findings(result))
    print(f"Report: {out / _PAGE}")
    if (out / "logs").is_dir():
        print(f"TensorBoard logs: {out / 'logs'}")
    return 0


def demo(options: Any) -> int:
    out = expanded(options.out)
    return _publish(run_demo(out, options.seeds, options.max_epochs, options.progress), out)


def study(options: Any) -> int:
    return _publish(run_study(options), expanded(options.out))


def molecules(options: Any) -> int:
    return _publish(run_molecules(options), expanded(options.out))


def stabilize(options: Any) -> int:
    out = expanded(options.out)
    if holds_result(out) and not (out / "runs").is_dir():
        raise ValueError(f"{out} holds another command's result, and would lose it. Choose another `--out`.")
    _publish(run_stabilize(options), out)
    if (out / CANDIDATE_FILE).exists():
        print(f"Candidate, to be served only through `gnnstab hold_back --checkpoints`: {out / CANDIDATE_FILE}")
        return 0
    if not (out / MODEL_FILE).exists():
        return 1
    print(f"Model: {out / MODEL_FILE}")
    return 0


def report(options: Any) -> int:
    if is_table(options.dir) or isinstance(result := load_result(options.dir), RecordedPredictions):
        raise ValueError(
            f"{options.dir} holds one release's answers, and a page is of a comparison. `gnnstab gate` with `--out` "
            "compares a candidate with it, and `gnnstab history` a folder of releases."
        )
    print(f"Report: {write_report(result, options.out or expanded(options.dir) / _PAGE)}")
    return 0


def history(options: Any) -> int:
    folder, changed = expanded(options.dir), options.changed and expanded(options.changed)
    if changed and is_table(changed) and changed.resolve().parent == folder.resolve():
        raise ValueError(f"In {folder}, `--changed` would count as a release. Choose a file elsewhere.")
    choices = {name: options[name] for name in ("order", "id_key", "scores", "answers", "labels", "time", "decimal")}
    found = release_history(
        folder, adapter=adapter_in(options), output="logits" if options.logits else "probs", **choices
    )
    if changed:
        write_table(changed, found.flipping())
    page = write_report(found, options.out or folder / "history.html")
    print(f"{found._caption()}:")
    print(found._overview().to_string(float_format="{:.4g}".format, na_rep=""), end="\n\n")
    _print_each(findings(found))
    if found.steps and len(often := found.flipping().query("changes > 1")[:_MOST_PRINTED]):
        print(f"\n{often.to_string(index=False)}\n")
    print(f"Report: {page}")
    return 0


def _limits_for(judge: Callable[..., Any], options: Any) -> dict[str, Any]:
    """Each of its keywords is a flag."""
    _, *names = inspect.signature(judge).parameters
    return {name: options[name] for name in names}


def check(options: Any) -> int:
    return announce(check_limits(load_result(options.dir), **_limits_for(check_limits, options)), options)


def _free_to_write(options: Any) -> pathlib.Path:
    out = expanded(options.out)
    if (out.exists() if is_table(out) else holds_result(out)) and not options.overwrite:
        raise ValueError(f"{out} holds a result already. Choose another `--out`, or pass `--overwrite true`.")
    return out


def _keep(recorded: RecordedPredictions, out: pathlib.Path) -> None:
    if is_table(out):
        write_table(out, recorded.to_frame(wide=True))
    else:
        save_result(recorded, out)


def record(options: Any) -> int:
    out, recorded = _free_to_write(options), run_record(options)
    _keep(recorded, out)
    print(f"Recorded {len(recorded.ids[0]):,} items of {len(recorded.outputs)} model(s) in {out}.")
    return 0


def hold_back(options: Any) -> int:
    if options.out is None:
        raise ValueError("Name the file or folder for the answers to serve with `--out`.")
    out, served = _free_to_write(options), run_hold_back(options)
    _keep(served, out)
    assert served.held_for is not None
    print(f"Held back {int(served.held_for.count_nonzero()):,} of {served.held_for.numel():,} answers. Serve {out}.")
    return 0


def gate(options: Any) -> int:
    out = None if options.out is None else expanded(options.out)
    if out is not None and holds_result(out) and not isinstance(load_result(out), ReleaseComparison):
        raise ValueError(f"{out} holds a result that is no comparison, and would lose it. Choose another `--out`.")
    change = run_comparison(options)
    if out is not None:
        save_result(change, out)
        (out / _PAGE).unlink(missing_ok=True)  # an earlier run's verdict must not outlive an error
    if options.changed is not None:
        write_text(options.changed, changed_as_csv(change.on_all_items if options.all_items else change))
    verdicts = check_release(change, **_limits_for(check_release, options))
    if out is not None:  # again, since a limit that does not fit would have lost the comparison
        save_result(replace(change, verdicts=verdicts), out)
        write_report(change, out / _PAGE, verdicts=verdicts)
    return announce(verdicts, options, change)
