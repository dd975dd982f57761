"""What to do about a change, as far as the comparison tells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..release import Limit, budget_name
from ..study import Verdict
from ._change import CHANGE_MEASURES, ChangeWords, amount, effect
from ._words import counted, percent

_SHARES = (0, 0.1, 0.25, 0.5, 0.75, 1)
_OF_QUALITY = ("accuracy", "average precision", "mean absolute error", "quality drop")
_HOLD = "Hold the weakest changes back"
_HOLDING = (
    "This serves the release's stored answer, except where the evidence for a change is strongest. It needs no "
    "training and does not change the model, and the held answers are stale on purpose."
)
_TO_FIND = {
    "reference_model": "To tell the data's part from the weights', run the released model on today's data too.",
    "retrainings": "To see what chance alone changes, give the old recipe under a few other seeds.",
}


@dataclass(frozen=True)
class Step:
    title: str
    text: str
    code: str = ""
    curve: tuple[Any, float | None, float | None] | None = None
    """The table of ``held_back``, the limit, and the release's quality."""


def next_steps(said: ChangeWords, verdicts: Sequence[Verdict]) -> list[Step]:
    """The most pressing first. Nothing is advised on a change that cannot be trusted."""
    failed = {verdict.what: verdict for verdict in verdicts if not verdict.passed}
    if verdicts and not failed:
        serve = "Serve the held-back answers" if said.change.held is not None else "Ship the candidate"
        doubt = " It is clearly worse than the release, though, which `max_quality_drop` would limit." * (said.gain < 0)
        return [Step(serve, f"It keeps every limit.{doubt} Keep its answers: they are the next candidate's reference.")]
    if faults := list(_faults(said, failed)):
        return faults
    steps = list(_of_quality(said, failed))
    is_of_change = not failed or any(not what.startswith(_OF_QUALITY) for what in failed)
    if is_of_change and said.has_changed:
        steps += [*_of_causes(said, failed), *_holding(said, failed), *_of_training(said)]
    if not verdicts:
        code = f"verdicts = gs.check_release(change, {budget_name(said.change.main_measure)}=...)"
        steps.append(Step("Set a limit", "Give the `verdicts` to `write_report`, or run `gnnstab gate`.", code))
    return steps or [Step("Read the failed checks", "No answer changed, so their notes hold the reason.")]


def _faults(said: ChangeWords, failed: dict[str, Verdict]) -> Iterator[Step]:
    change = said.change
    if not change.num_matched or {"share of the release's items matched", "items compared"} & failed.keys():
        text = (
            f"The sides share {counted(change.num_matched, said.noun)}; {change.num_vanished:,} are in the release "
            f"alone and {change.num_new:,} in the candidate. See that `id_key` and `stage` mean the same on both. If "
            "that is as it should be, lower `min_matched` or `min_items`."
        )
        yield Step("Check the ids", text)
    if said.broken_side or change.num_invalid:
        text = "Look for missing values in its inputs, and for a training run that diverged."
        yield Step(f"Find why the {said.broken_side or 'candidate'} returns NaN or infinity", text)
    if "collapsed candidate" in failed:
        yield Step("Mend the training or the threshold", "The candidate gives every item the same answer.")
    if "labels changed wholesale" in failed:
        text = "If the classes were renumbered, give both sides `class_names`; if not, set `allow_relabelled`."
        yield Step("Check the labels", text)
    if "queries with items to choose from" in failed:
        yield Step("Score more candidates", "Or choose a smaller `top_k`: each list holds all of its query's items.")


def _of_quality(said: ChangeWords, failed: dict[str, Verdict]) -> Iterator[Step]:
    if said.gain < 0 or any(what.startswith(_OF_QUALITY) for what in failed):
        text = "Check its training data, features and settings. Cutting the change would hide a loss, and not cure it."
        yield Step("Mend the candidate's quality", text)
    if said.hotspots and (top := said.hotspots[0]).by in said.change.groups:
        text = (
            f"They have {percent(top.share_of_change)} of the change. See whether their inputs or labels have changed. "
            "`group_limits` sets a limit on the worst group."
        )
        title = f"Look at the {said.items} with {said.group(top.by, top.group)}"
        yield Step(title, text, f"change.by_group({top.by!r})")


def _of_causes(said: ChangeWords, failed: dict[str, Verdict]) -> Iterator[Step]:
    change, causes, key = said.change, said.causes, said.change.main_measure
    sizes = {name: amount(key, own.mean) for name, own in causes.items()}
    if sizes.get("sampling") and not change.same_batches:
        text = (
            f"With no new weights or data, a second draw {effect(key, causes['sampling'])}. Evaluate with all "
            "neighbours, or record and compare the average of several draws."
        )
        yield Step("Take the sampling noise out", text, "gs.record_predictions(model, loader, draws=8)")
    leads = sizes.get("data") and sizes["data"] >= sizes.get("weights", 0) and not said.is_data_noise
    if leads and not any(what.endswith("weights alone") for what in failed):
        text = (
            f"Even with the released weights, today's data {effect(key, causes['data'])}. If the data is as it should "
            "be, limit what the weights change alone."
        )
        code = f"gs.check_release(change, weights_limits={{{budget_name(key)!r}: ...}})"
        yield Step("Check what is new in the data", text, code)


def _holding(said: ChangeWords, failed: dict[str, Verdict]) -> Iterator[Step]:
    change, key, quality = said.change, said.change.main_measure, said.quality
    if change.held is not None:
        text = "Give `hold_back` a tighter budget. Answers that have been held for `max_releases` change all the same."
        yield Step("Hold more back", text)
        return
    if not change.has_scores:
        yield Step(_HOLD, f"{_HOLDING} It weighs the evidence by scores, so export those beside the decisions.")
        return
    if not (own := amount(key, change.summary[key].mean)) > 0:
        return
    words = {measure: Limit(budget_name(measure), 0).words for measure in (key, "churn", "positive_overlap")}
    broken = {measure: failed[what].limit for measure, what in words.items() if what in failed}
    limit = broken.get(key)
    share = 0.5 if limit is None else min(max(amount(key, limit) / own, 0), 1)
    table = change.held_back(sorted({*_SHARES, share}))[[key, "held", *filter(None, [quality])]]
    row, budget = table.loc[share], "To halve the change" if limit is None else "To keep your limit"
    text = f"{budget}, it would hold {counted(int(row['held']), 'answer')} here"
    if quality is not None:
        measure = CHANGE_MEASURES[quality]
        held, alone = measure.write(row[quality]), measure.write(change.summary.candidate_quality[quality])
        text += f", and the {measure.name.lower()} would be {held} where the candidate has {alone}"
    if change.on_all_items is not change:
        text += ". Its budget counts the unlabelled items too, so gate the result with `all_items`"
    name, bound = next(iter(broken.items()), (key, float(f"{row[key]:.3g}")))
    code = f"served = gs.hold_back(candidate, release, {budget_name(name)}={bound:g})"
    released = None if quality is None else change.summary.reference_quality[quality]
    yield Step(_HOLD, f"{_HOLDING} {text}.", code, (table, limit, released))


def _of_training(said: ChangeWords) -> Iterator[Step]:
    change, causes = said.change, said.causes
    if change.held is not None or ("weights" in causes and not amount(change.main_measure, causes["weights"].mean)):
        return
    if change.exceeds_seed_noise:
        text = "A new seed does not explain this much. Compare the data, the code and the settings with the release's."
        yield Step("Find what else has changed", text)
    elif change.seed_noise:
        text = "A new seed alone can change this much. An average of seeds changes less; `stabilize` tries that."
        yield Step("Average several seeds", text, "gs.average(models)")
    text = "Distillation adds the released answers to the loss. It cuts what the weights change, in one training."
    code = "L.Trainer(callbacks=[gs.DistillationCallback(release)])"
    yield Step("Train the candidate to agree with the release", text, code)
    known = {"reference_model": "weights" in change.by_cause, "retrainings": bool(change.seed_noise)}
    if missing := [name for name in known if not known[name]]:
        code = f"gs.compare_release(candidate, release, {', '.join(f'{name}=...' for name in missing)})"
        yield Step("Find the cause", " ".join(_TO_FIND[name] for name in missing), code)
