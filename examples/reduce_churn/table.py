"""How much of plain retraining's churn is left in one student of the same size: the table of docs/reducing.md.

Every run is kept in --out, so the script can be stopped and started again.
"""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
from recipes import recipe
from runs import jackknife
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs

ROWS = {
    "CiteSeer": ["same data", "more labels", "no release"],
    "Cora": ["more labels"],
    "Mutagenicity": ["same data", "more labels", "no release"],
    "ESOL": ["same data"],
    "Tox21": ["same data"],
}
MEASURES = {"ESOL": ("mae", "error"), "Tox21": ("positive_overlap", "average_precision")}
TEACHERS = 5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", nargs="+", default=list(ROWS), choices=list(ROWS))
parser.add_argument("--runs", type=int, default=5)
parser.add_argument("--stage", default="test", choices=["val", "test"])
parser.add_argument("--epochs", type=int, help="in place of each recipe's own limit")
parser.add_argument("--out", type=Path, default=Path("runs/reduce_churn"))
options = parser.parse_args()


class Experiment:
    """Runs are independent: each has its own release, plain seeds and student."""

    def __init__(self, name):
        self.recipe, self.folder = recipe(name), options.out / name
        self.recipe.max_epochs = options.epochs or self.recipe.max_epochs
        self.measure, self.quality = MEASURES.get(name, ("churn", "accuracy"))
        self.seeds_per_run = 2 if ROWS[name] == ["same data"] else TEACHERS

    def seeds(self, run):
        numbers = range(TEACHERS * run, TEACHERS * run + self.seeds_per_run)
        return [self.recipe.trained(self.folder / f"plain_{seed}.ckpt", seed) for seed in numbers]

    def student(self, situation, run, teacher):
        distil = gs.DistillationCallback(teacher, drop_edges=0.1, log_validation=True)
        path = self.folder / f"{situation.replace(' ', '_')}_{run}.ckpt"
        return self.recipe.trained(path, 200 + run, callbacks=[distil], monitor="val/distillation")

    def figures(self, pairs):
        """The mean change, and the mean quality of the pairs' first models."""
        loader, found = DataLoader(getattr(self.recipe, options.stage), 512), []
        for new, old in pairs:
            summary = gs.study.compare_release(new, old, loader, stage=options.stage).summary
            change = summary[self.measure].mean
            found.append((1 - change if "overlap" in self.measure else change, summary.candidate_quality[self.quality]))
        return np.mean(found, 0)

    def against_release(self, situation, run):
        if situation == "same data":
            release, *plain = self.seeds(run)
            teacher = release
        else:
            release, plain = self.recipe.trained(self.folder / f"release_{run}.ckpt", 100 + run, 0.7), self.seeds(run)
            teacher = gs.stability.average([release, gs.EnsembleModule.from_members(plain)])
        student = self.student(situation, run, teacher)
        return *self.figures((model, release) for model in plain), *self.figures([(student, release)])

    def between_runs(self):
        seeds = [self.seeds(run) for run in range(options.runs)]
        students = [self.student("no release", run, own) for run, own in enumerate(seeds)]
        found = {}
        for a, b in combinations(range(options.runs), 2):
            plain = [*zip(seeds[a], seeds[b], strict=True), *zip(seeds[b], seeds[a], strict=True)]
            found[a, b] = *self.figures(plain), *self.figures([(students[a], students[b]), (students[b], students[a])])
        return found


def with_ratio(means):
    plain, plain_quality, student, quality = means
    return plain, student, student / plain, plain_quality, quality, quality - plain_quality


print("| Data | Situation | Plain change | Student's | Ratio | Plain quality | Student's | Difference |")
for name in options.data:
    experiment = Experiment(name)
    for situation in ROWS[name]:
        if situation == "no release":
            figures = experiment.between_runs()
        else:
            figures = {(run,): experiment.against_release(situation, run) for run in range(options.runs)}
        cells = (f"{mean:.3f} ± {half:.3f}" for mean, half in jackknife(figures, with_ratio))
        print("|", " | ".join([name, situation, *cells]), "|", flush=True)
