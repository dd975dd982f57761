"""Does `risk`, from a few seeds and no labels, foretell what other seeds flip? It shares its models with holding.py."""

import warnings
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from runs import Runs, arguments, print_row

import lightning_gnnstab as gs

TOLERANCE = 0.5  # on ESOL, a larger difference in log(mol/l) is a flip
options = arguments(__doc__).parse_args()
warnings.filterwarnings("ignore", "The reference was recorded without")


def analysed(runs):
    records = [replace(runs.record("plain", run), target=None) for run in range(runs.count)]
    if runs.name == "ESOL":
        records = [replace(own, decision=replace(own.decision, tolerance=TOLERANCE)) for own in records]
    return gs.analyze_stability(records)


def closeness(result, values):
    """Less the margin: the log ratio of the two likeliest classes, or of an item's rank to the end of its list."""
    if result.decision.task == "regression":
        return np.zeros(len(values))
    if result.decision.task == "ranking":
        ranks = pd.Series(values[:, 0].numpy()).groupby(result.queries.numpy()).rank(ascending=False)
        return -np.abs(np.log(ranks.to_numpy() / (result.decision.top_k + 0.5)))
    return values.double().clamp(min=1e-12).log().topk(2).values.diff()[:, 0].numpy()


def auroc(score, flips):
    """Over all items and pairs of seeds. `flips` is the share of the pairs that differ on each item."""
    level = np.unique(score, return_inverse=True)[1]
    flipped, steady = np.bincount(level, flips), np.bincount(level, 1 - flips)
    return (flipped * (steady.cumsum() - steady / 2)).sum() / (flipped.sum() * steady.sum())


def turn(everyone, seen):
    """Of the seeds that are `seen`, against all pairs of the others."""
    few, others = replace(everyone, probs=everyone.probs[seen]), np.delete(everyone.decisions.numpy(), seen, 0)
    flips = np.mean([abs(a - b) > (few.decision.tolerance or 0) for a, b in combinations(others, 2)], 0)
    risk, margin = few.risk.numpy(), closeness(few, few.probs[0])
    scores = risk, margin, closeness(few, few.probs.mean(0)), few.instability.numpy()
    fifth = len(risk) // 5
    by_risk, by_margin = (np.argsort(-score, kind="stable") for score in (risk, margin))
    levels = risk.mean(), flips.mean(), risk[by_risk[:fifth]].mean(), flips[by_risk[:fifth]].mean()
    left = (flips[order[fifth:]].mean() / flips.mean() for order in (by_risk, by_margin))
    return *(auroc(score, flips) for score in scores), *levels, *left


print_row(
    *("Data", "Seeds", "AUROC of risk", "one margin", "the average's margin", "votes", "Mean risk", "observed"),
    *("In the riskiest fifth", "observed", "Left without it", "by one margin", "Turns ahead of one margin"),
)
for name in options.data:
    runs = Runs(name, options)
    everyone = analysed(runs)
    for size in (size for size in (3, 5) if size + 2 <= runs.count):
        turns = np.array([turn(everyone, (start + np.arange(size)) % runs.count) for start in range(runs.count)])
        ahead = f"{(turns[:, 0] > turns[:, 1]).sum()} of {runs.count}"
        print_row(name, size, *(f"{mean:.4f}" for mean in turns.mean(0)), ahead)
