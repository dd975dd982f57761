"""Verdicts as a line each, as JSON and as Markdown, and the changed items as CSV."""

import json
import math
import pathlib
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from .._files import AnyPath, expanded, replacing
from .._numbers import decimal
from ..numerics import Estimate
from ..release import ChangeSummary
from ..sheets import FORMULA_STARTS
from ..study import ReleaseComparison, Verdict

if TYPE_CHECKING:
    import pandas as pd

_JSON_VERSION = 1
_MOST_HOTSPOTS = 5
_SIDES = ("reference", "candidate", "difference")
_SAMPLING = {
    False: "The loader samples. The last column is one unchanged model on two draws, and such noise is in the values.",
    True: "The loader samples. The last column is one unchanged model on two draws. Both models saw the same batches.",
}
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#@!:]")


def _shown(verdict: Verdict) -> str:
    """With as many decimals as it takes to tell a value that fails from its limit."""
    if isinstance(verdict.value, int):
        return f"{verdict.value:,}"
    apart = (n for n in range(4, 17) if verdict.passed or decimal(verdict.value, n) != decimal(verdict.limit, n))
    return decimal(verdict.value, next(apart, 17))


def as_line(verdict: Verdict) -> str:
    line = f"{'ok  ' if verdict.passed else 'FAIL'} {verdict.what}: {_shown(verdict)} (limit {verdict.limit:g})"
    return f"{line}; {' '.join(verdict.reason.split())}" if verdict.reason else line


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _bounds(summary: ChangeSummary | Mapping[str, Estimate]) -> dict[str, dict[str, float]]:
    return {name: {"mean": e.mean, "low": e.low, "high": e.high} for name, e in summary.items()}


def as_json(verdicts: Sequence[Verdict], change: ReleaseComparison | None) -> str:
    content: dict[str, Any] = {"version": _JSON_VERSION, "passed": all(verdict.passed for verdict in verdicts)}
    content["verdicts"] = [asdict(verdict) for verdict in verdicts]
    if change is not None:
        summary = change.summary
        content |= {
            "task": change.decision.task,
            "items": {kind: getattr(change, f"num_{kind}") for kind in ("matched", "new", "vanished", "unlabelled")},
            "measures": _bounds(summary),
            "quality": {"reference": summary.reference_quality, "candidate": summary.candidate_quality},
            "seed_noise": {name: asdict(noise) for name, noise in change.seed_noise.items()},
        }
        content["quality_intervals"] = _bounds(summary.quality)
        content["hotspots"] = json.loads(
            change.hotspots()[:_MOST_HOTSPOTS].astype({"group": str}).to_json(orient="records")
        )
        if change.causes:
            content["causes"] = {"measure": change.main_measure, **_bounds(change.causes)}
        if change.on_all_items is not change:
            content["measures_on_all_items"] = _bounds(change.on_all_items.summary)
        if change.num_negatives:
            content["items"]["drawn_negatives_left_out"] = change.num_negatives
        if change.sampling_noise is not None:
            content["sampling_noise"] = {
                "same_batches": change.same_batches,
                "measures": _bounds(change.sampling_noise),
            }
    return json.dumps(_without_nan(content), indent=1, allow_nan=False) + "\n"


def _plain(text: str) -> str:
    """Markdown reads a character reference as the character, never as markup."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", " ".join(text.split()))


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *([_plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _tables_of(change: ReleaseComparison) -> list[str]:
    summary = change.summary
    counts = f"{change.num_matched:,} items matched, {change.num_new:,} are new and {change.num_vanished:,} vanished."
    measures = [
        (name.replace("_", " "), decimal(e.mean, 4), f"{decimal(e.low, 4)} to {decimal(e.high, 4)}")
        for name, e in summary.items()
    ]
    quality = [
        (name.replace("_", " "), *(_with_interval(summary.quality[f"{side}_{name}"]) for side in _SIDES))
        for name in summary.reference_quality
    ]
    counts += f" {change.num_negatives:,} negatives that the loader drew were left out." * bool(change.num_negatives)
    heads, noise = ["Change", "Value", "95% interval"], change.sampling_noise
    if noise is None:
        parts = [counts, _table(heads, measures)]
    else:
        rows = [(*row, decimal(noise[name].mean, 4)) for name, row in zip(summary, measures, strict=True)]
        parts = [counts, _table([*heads, "Sampling alone"], rows), _SAMPLING[change.same_batches]]
    parts += [_table(("Quality", "Release", "Candidate", "Difference"), quality)] * bool(quality)
    return _reasons(change) + parts


def _with_interval(estimate: Estimate) -> str:
    interval = f" ({decimal(estimate.low, 4)} to {decimal(estimate.high, 4)})" * (not math.isnan(estimate.low))
    return decimal(estimate.mean, 4) + interval


def _reasons(change: ReleaseComparison) -> list[str]:
    """Where the change gathers, and what causes it."""
    spots = [
        (
            f"{row.by} {row.group}",
            f"{row.share_of_items:.0%}",
            f"{row.share_of_change:.0%}",
            decimal(row.change, 4),
            decimal(row.elsewhere, 4),
        )
        for row in change.hotspots()[:_MOST_HOTSPOTS].itertuples()
    ]
    causes = [(name, _with_interval(own)) for name, own in change.causes.items() if change.released is not None]
    tables = (
        (("Where it gathers", "Of the items", "Of the change", "Change there", "Elsewhere"), spots),
        (("Changed alone", change.main_measure.replace("_", " ").capitalize()), causes),
    )
    return [_table(heads, rows) for heads, rows in tables if rows]


def as_markdown(verdicts: Sequence[Verdict], change: ReleaseComparison | None) -> str:
    failed = sum(not verdict.passed for verdict in verdicts)
    outcome = f"failed {failed} of {len(verdicts)} checks" if failed else "passed"
    rows = [("ok" if v.passed else "FAIL", v.what, _shown(v), f"{v.limit:g}", v.reason) for v in verdicts]
    parts = [f"### The {'study' if change is None else 'candidate'} {outcome}"]
    parts.append(_table(("Result", "Check", "Value", "Limit", "Note"), rows))
    return "\n\n".join(parts + ([] if change is None else _tables_of(change))) + "\n"


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def _for_a_spreadsheet(table: "pd.DataFrame") -> "pd.DataFrame":
    """It would run a text such as ``=1+1``, so that gets an apostrophe."""
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(_as_text)
    return table.rename(columns=_as_text)


def changed_as_csv(change: ReleaseComparison) -> str:
    return _for_a_spreadsheet(change.changed()).to_csv(index=False, lineterminator="\r\n")


def write_table(path: pathlib.Path, table: "pd.DataFrame") -> None:
    """In the format that its name says."""
    with replacing(path) as scratch, tempfile.TemporaryDirectory(dir=scratch.parent) as folder:
        file = pathlib.Path(folder) / path.name
        if path.suffix.lower() in (".parquet", ".pq"):
            table.to_parquet(file, index=False)
        else:
            delimiter = "\t" if ".tsv" in path.name.lower() else ","
            _for_a_spreadsheet(table).to_csv(file, sep=delimiter, index=False, lineterminator="\r\n")
        file.replace(scratch)


def write_text(path: AnyPath, text: str) -> None:
    file = expanded(path)
    if file.exists() and not file.is_file():  # such as /dev/stdout, which must not be replaced
        file.write_bytes(text.encode())
        return
    with replacing(file.resolve()) as scratch:
        scratch.write_bytes(text.encode())


def announce(verdicts: Sequence[Verdict], options: Any, change: ReleaseComparison | None = None) -> int:
    """Write the files that were asked for, print the verdicts, and return the exit status."""
    for path, render in ((options.json, as_json), (options.markdown, as_markdown)):
        if path is not None:
            write_text(path, render(verdicts, change))
    for verdict in verdicts:
        print(as_line(verdict))
    return 0 if all(verdict.passed for verdict in verdicts) else 1
