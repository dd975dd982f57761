"""What holding changes back costs in quality, for one release and along a chain: the tables of docs/holding.md.

Every model and its answers are kept in --out, so a second start trains nothing.
"""

import warnings
from functools import cache
from itertools import pairwise, permutations, product

import numpy as np
from runs import GROWTH, Runs, arguments, jackknife, print_row, quality_of

import lightning_gnnstab as gs

SHARES = (0.05, 0.1, 0.25, 0.5)
BUDGETS = {"ESOL": "max_mae", "Tox21": "min_positive_overlap", "LastFM": "min_top_k_overlap"}
RELEASES = {"same data": "plain", "70% of the labels": "release"}
CHAINS = ("CiteSeer", "Cora")

parser = arguments(__doc__)
parser.add_argument("--tables", nargs="+", default=["budgets", "chain"], choices=["budgets", "chain"])
parser.add_argument("--repeats", type=int, default=5, help="how many runs have students and a chain")
parser.add_argument("--students", nargs="*", default=["CiteSeer"], help="the data sets that get students")
options = parser.parse_args()
warnings.filterwarnings("ignore", "The reference was recorded without|.* is not kept")  # the tables show the latter


def figures(runs, new, old):
    """The change on all items, with an overlap as 1 minus it, and the quality on those with labels."""
    name, comparison = BUDGETS.get(runs.name, "max_churn"), gs.compare_release(new, old)
    change, table = comparison.on_all_items.summary[name[4:]].mean, comparison.to_frame()
    return 1 - change if name.startswith("min") else change, quality_of(runs.name, table["candidate"], table["target"])


def held_back(runs, new, old, change, **more):
    name = BUDGETS.get(runs.name, "max_churn")
    return gs.hold_back(new, old, **{name: 1 - change if name.startswith("min") else change}, **more)


def budgets(runs, situation):
    """Each run's release meets each other run's plain model, an average of that with two more, or its own student."""
    kind, pairs, random = RELEASES[situation], list(permutations(range(runs.count), 2)), np.random.default_rng(0)
    plain = {(a, b): figures(runs, runs.record("plain", b), runs.record(kind, a)) for a, b in pairs}
    plain_change, plain_quality = np.mean(list(plain.values()), 0)

    @cache
    def served(models, run, holds_positives):
        new, old = [runs.record(*model) for model in models], runs.record(kind, run)
        held = (held_back(runs, new, old, s * plain_change, hold_new_positives=holds_positives) for s in SHARES)
        return np.array([figures(runs, each, old) for each in (*held, new)])

    candidates = ["one model", *["average of 3"] * (runs.name not in BUDGETS and runs.count > 3)]
    candidates += ["student"] * (runs.name in options.students and kind == "release")
    candidates += ["new positives pass"] * (runs.name == "Tox21")
    for candidate in candidates:
        found = {}
        for a, b in (pair for pair in pairs if candidate != "student" or pair[0] < options.repeats):
            others = sorted({*range(runs.count)} - {a, b})
            seeds = [b, *random.choice(others, 2, replace=False).tolist()] if candidate == "average of 3" else [b]
            models = [("student", a, kind)] if candidate == "student" else [("plain", seed) for seed in seeds]
            change, quality = served(tuple(models), a, candidate != "new positives pass").T
            found[a, *seeds] = *change / plain_change, *quality - np.mean([plain[a, seed][1] for seed in seeds])
        ratios, gains = np.split(np.array(jackknife(found)), 2)
        cells = (f"{gain:+.3f} ± {half:.3f} at {r:.3f}" for (r, _), (gain, half) in zip(ratios, gains, strict=True))
        print_row(runs.name, situation, f"{plain_change:.3f}", f"{plain_quality:.3f}", candidate, *cells)


def along(runs, served, plain, budget):
    """In percent: churn, answers that return to one that they had left, steps over the budget, held items, accuracy."""
    answers = np.stack([record.to_frame()["answer"] for record in served])
    moved = answers[1:] != answers[:-1]
    returned = np.any([moved[t] & (answers[:t] == answers[t + 1]).any(0) for t in range(len(moved))], 0)
    gain = figures(runs, served[-1], plain[-1])[1] - figures(runs, plain[-1], served[-1])[1]
    held = 0 if served[-1].held_for is None else (served[-1].held_for > 0).float().mean()
    return *100 * np.array([moved.mean(), returned.mean(), (moved.mean(1) > budget).mean(), held]), gain


def chain(runs):
    """Every release is trained anew on more labels, and held against what was served before it."""
    chains = [[runs.record("chain", run, step) for step in range(len(GROWTH))] for run in range(options.repeats)]
    plain_change = np.mean([figures(runs, new, old)[0] for plain in chains for old, new in pairwise(plain)])
    growth = np.mean([figures(runs, own[-1], own[0])[1] - figures(runs, own[0], own[-1])[1] for own in chains])
    print_row(runs.name, f"from the first release to the last, plain retraining gains {growth:+.1f}")
    for share, limit in [(None, None), *product((0.25, 0.5), (1, 3, None))]:
        found, budget = {}, share * plain_change if share else 1
        for run, plain in enumerate(chains):
            served = plain[:1]
            for new in plain[1:]:
                served.append(held_back(runs, new, served[-1], budget, max_releases=limit))
            found[(run,)] = along(runs, served, plain, budget)
        print_row(runs.name, share, limit, *(f"{mean:.1f} ± {half:.1f}" for mean, half in jackknife(found)))


if "budgets" in options.tables:
    print("Quality less plain retraining's, at the share of its change that is left.")
    print_row("Data", "Release", "Plain change", "Plain quality", "Candidate", *SHARES, "Nothing held")
    for name, situation in product(options.data, RELEASES):
        if situation == "same data" or name not in ("Tox21", "LastFM"):
            budgets(Runs(name, options), situation)
if "chain" in options.tables:
    print_row("Data", "Budget", "max_releases", "Churn", "Flip back", "Over budget", "Held at last", "Last accuracy")
    for name in options.data:
        if name in CHAINS:
            chain(Runs(name, options))
