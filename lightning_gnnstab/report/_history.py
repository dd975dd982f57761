"""A row of releases in sentences, and the items that keep flipping."""

import math
from collections.abc import Iterator
from typing import Any

from ..numerics import Estimate
from ..study import ReleaseHistory
from ..tasks import task_for
from ._change import CHANGE_MEASURES, amount, effect
from ._change_tables import MOST_ITEMS, UNFOLDED_ITEMS, item_name, moment  # noqa: F401  # the page calls them
from ._words import counted, listed, noun, number, percent


def series(history: ReleaseHistory, key: str) -> list[Estimate]:
    """NaN where a release has no value. The main measure has intervals."""
    ends = ("low", "high") if key == history.main_measure else ()
    rows = history.releases.values()
    return [Estimate(row.get(key, math.nan), math.nan, *(row.get(end, math.nan) for end in ends)) for row in rows]


def _known(history: ReleaseHistory, key: str) -> dict[str, float]:
    return {name: row[key] for name, row in history.releases.items() if not math.isnan(row.get(key, math.nan))}


def quality_of(history: ReleaseHistory) -> str | None:
    """Of those that most releases have, the one to judge by."""
    key = max(("average_precision", "accuracy", "error"), key=lambda key: len(_known(history, key)))
    return key if _known(history, key) else None


def history_findings(history: ReleaseHistory) -> Iterator[str]:
    key, (_, *later) = history.main_measure, history.releases
    known = _known(history, key)
    if known:
        last, worst = list(known)[-1], max(known, key=lambda name: amount(key, known[name]))
        text = f"Against the release before it, “{last}” {effect(key, Estimate(known[last]))}."
        if amount(key, known[worst]) > amount(key, known[last]):
            text += f" The largest change came with “{worst}”, at {CHANGE_MEASURES[key].write(known[worst])}."
        yield text
    if noise := _known(history, "sampling_noise"):
        name, value = list(noise.items())[-1]
        yield f"The changes may include sampling noise: in “{name}”, a second draw {effect(key, Estimate(value))}."
    if unknown := [f"“{name}”" for name in later if name not in known]:
        causes = "no id in common with the release before, or a NaN" + ", or no positive" * (key == "positive_overlap")
        yield f"The change of {listed(unknown)} cannot be measured: there is {causes}."
    yield _flipping(history)
    if (quality := quality_of(history)) and len(values := _known(history, quality)) > 1:
        measure, (start, *_, end) = CHANGE_MEASURES[quality], values
        yield (
            f"{measure.name} went from {measure.write(values[start])} in “{start}” to {measure.write(values[end])} in "
            f"“{end}”, each on its own labelled items."
        )
    if (now := history.releases[later[-1]])["held"]:
        yield (
            f"“{later[-1]}” holds {counted(now['held'], 'answer')} back, the oldest for "
            f"{counted(now['longest_held'], 'release')}. The more it holds, the further it is behind the model."
        )


def _flipping(history: ReleaseHistory) -> str:
    if not history.steps:
        return "To see the items that keep flipping, give the `tolerance` beyond which a value has changed."
    items = history._flipping
    if not len(items):
        return "No answer changed from one release to the next."
    item = "answer" if "label" in items else noun(history.level)
    often, changes, returns = (
        int((items["changes"] > 1).sum()),
        int(items["changes"].sum()),
        int(items["returns"].sum()),
    )
    text = f"{counted(len(items), item)} changed, {often:,} of them more than once."
    if not returns:
        return f"{text} None went back to an earlier answer."
    return (
        f"{text} Of all {counted(changes, 'change')}, {percent(returns / changes)} went back to an earlier answer. "
        "`hold_back` or an average of seeds can cut such flips."
    )


def paths(history: ReleaseHistory) -> list[dict[str, Any]]:
    """The items that changed most, if more than once. A ``path`` has the answers in turn."""
    if not history.steps:
        return []
    top, task = history._flipping.query("changes > 1")[:MOST_ITEMS], task_for(history.decision)
    is_flag = task.has_queries or "label" in top or "positive_overlap" in list(history.releases.values())[-1]
    flags = ("not listed", "listed") if task.has_queries else ("no", "yes")

    def word(answer: Any) -> str:
        if task.is_continuous:
            return number(answer)
        return flags[answer] if is_flag and answer in (0, 1) else str(answer)

    changes, rows = history._changes[history._changes.index.isin(top.index)], top.to_dict("index")
    for item, row in rows.items():
        own = changes.loc[item]
        turns = [word(own["before"].iloc[0])]
        for before, after in zip(own["before"], own["after"], strict=True):
            has_gap = not task.is_continuous and word(before) != turns[-1]  # the item was missing from a release
            turns += ["…", word(before)] * has_gap + [word(after)]
        row["path"] = " → ".join(turns).replace(" → … → ", " … ")
    return list(rows.values())
