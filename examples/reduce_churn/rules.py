"""Which changes should a budget let through? The rules of `hold_back` for thresholds, values and lists, and others.

Plain pandas, on validation data. Each cell is the quality under a rule, less that under the first, which is ours.
"""

import warnings
from itertools import permutations

import numpy as np
from runs import Runs, arguments, jackknife, print_row, quality_of
from scipy.special import logit

import lightning_gnnstab as gs

SHARES = (0.1, 0.25, 0.5)
parser = arguments(__doc__)
parser.set_defaults(data=["Tox21", "ESOL", "LastFM"], stage="val")
options = parser.parse_args()
warnings.filterwarnings("ignore", "The reference was recorded without")


def thresholds(table):
    """The changes' rows, best supported first, by rule."""
    old, new, sign = table["reference_score"], table["candidate_score"], table["candidate"] - table["reference"]
    by_label = table.groupby("label")
    places = [
        by_label[f"{side}_score"].rank(pct=True) - 1 + by_label[side].transform("mean")
        for side in ("reference", "candidate")
    ]
    rules = {
        "both probabilities": old + new - 1,
        "both log-odds": logit(old.clip(1e-7, 1 - 1e-7)) + logit(new.clip(1e-7, 1 - 1e-7)),
        "the candidate alone": new - 0.5,
        "both ranks": sum(places),
    }
    return {name: (-sign * own)[sign != 0].sort_values().index.to_numpy()[None] for name, own in rules.items()}


def values(table):
    size = (table["candidate"] - table["reference"]).abs()
    rules = {
        "largest difference": -size,
        "smallest difference": size,
        "relative difference": -size / (table["candidate"].abs() + table["reference"].abs()),
    }
    return {name: own.sort_values().index.to_numpy()[None] for name, own in rules.items()}


def lists(table):
    """A change is an item that enters a list, and one that leaves it."""
    scores, sign = table[["reference_score", "candidate_score"]], table["candidate"] - table["reference"]
    by_user = scores.groupby(table["source"])
    standard = (scores - by_user.transform("mean")) / by_user.transform("std")
    rules = {
        "both standardised": standard.sum(axis=1),
        "both raw scores": scores.sum(axis=1),
        "the candidate alone": standard["candidate_score"],
        "both log ranks": -np.log(by_user.rank(ascending=False)).sum(axis=1),
    }
    found = {}
    for name, own in rules.items():
        keyed = table.assign(key=-sign * own)[sign != 0].sort_values(["source", "key"]).index
        swaps = np.stack([keyed[sign[keyed] > 0], keyed[sign[keyed] < 0]])
        found[name] = swaps[:, np.argsort(own[swaps[1]].to_numpy() - own[swaps[0]].to_numpy())]
    return found


def qualities(name, table, changes):
    old, new = (table[side].to_numpy(float) for side in ("reference", "candidate"))
    spent = np.abs(new - old)[changes[0]].cumsum()
    if name == "Tox21":  # 1 minus the overlap
        spent /= old.sum() + new[changes[0]].cumsum()
    for share in SHARES:
        served, passed = old.copy(), changes[:, spent <= share * spent[-1]]
        served[passed] = new[passed]
        yield quality_of(name, served, table["target"])


print_row("Data", "Rule", *SHARES)
for name in options.data:
    runs, found = Runs(name, options), {}
    rules, release = {"Tox21": (thresholds, "plain"), "ESOL": (values, "release"), "LastFM": (lists, "plain")}[name]
    for a, b in permutations(range(runs.count), 2):
        table = gs.compare_release(runs.record("plain", b), runs.record(release, a)).to_frame()
        by_rule = {rule: np.array([*qualities(name, table, changes)]) for rule, changes in rules(table).items()}
        ours, *others = by_rule
        for rule in others:
            found.setdefault(rule, {})[a, b] = by_rule[rule] - by_rule[ours]
    for rule, own in found.items():
        print_row(name, rule, *(f"{mean:+.3f} ± {half:.3f}" for mean, half in jackknife(own)))
