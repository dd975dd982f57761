"""The models behind holding.py and risk.py. Each is trained once, and its answers are kept on disk."""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
from recipes import recipe
from scipy.stats import t
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs

RUNS = {"CiteSeer": 12, "Cora": 12, "Mutagenicity": 8, "ESOL": 6, "Tox21": 5, "LastFM": 5}
GROWTH = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", nargs="+", default=list(RUNS), choices=list(RUNS))
    parser.add_argument("--runs", type=int, help="in place of each data set's own number")
    parser.add_argument("--stage", default="test", choices=["val", "test"])
    parser.add_argument("--epochs", type=int, help="in place of each recipe's own limit")
    parser.add_argument("--out", type=Path, default=Path("runs/reduce_churn"))
    return parser


class Runs:
    """Run `r` has a plain model, a release that saw 70% of the labels, and a chain of releases on growing data."""

    def __init__(self, name, options):
        self.name, self.options, self.folder = name, options, options.out / name
        self.count, self.record = options.runs or RUNS[name], cache(self._record)

    def model(self, kind, run, step=None):
        own = recipe(self.name)
        own.max_epochs = self.options.epochs or own.max_epochs
        if kind == "plain":
            return own.trained(self.folder / f"plain_{run}.ckpt", run)
        if kind == "release":
            return own.trained(self.folder / f"release_{run}.ckpt", 100 + run, 0.7)
        if kind == "chain":
            path = self.folder / f"chain_{run}_{step}.ckpt"
            return own.trained(path, 1000 + 10 * run + step, GROWTH[step], label_seed=300 + run)
        teacher = self.model(step, run)  # a student's `step` is the kind of its release
        if step == "release":
            seeds = [self.model("plain", 500 + 3 * run + seed) for seed in range(3)]  # no other run shares them
            teacher = gs.stability.average([teacher, gs.EnsembleModule.from_members(seeds)])
        distil = gs.DistillationCallback(teacher, drop_edges=0.1, log_validation=True)
        path = self.folder / f"student_{run}_{step}.ckpt"
        return own.trained(path, 200 + run, callbacks=[distil], monitor="val/distillation")

    def _record(self, *which):
        folder = self.folder / "_".join(map(str, which))
        if not (folder / self.options.stage).exists():
            own, model = recipe(self.name), self.model(*which)
            for stage in ("val", "test"):
                loader = DataLoader(own.ranked[stage] if own.ranked else getattr(own, stage), 512)
                gs.save_result(gs.record_predictions(model, loader, stage=stage), folder / stage)
        return gs.load_result(folder / self.options.stage)


def jackknife(found, summary=lambda means: means):
    """Values and half their 95% intervals. `found` has figures by the runs that they rest on; each is left out once."""

    def without(run):
        return np.array(summary(np.mean([row for runs, row in found.items() if run not in runs], 0)))

    runs = sorted({run for runs in found for run in runs})
    error = np.std([without(run) for run in runs], 0) * np.sqrt(len(runs) - 1)
    return list(zip(without(None), t.ppf(0.975, len(runs) - 1) * error, strict=True))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def quality_of(name, answers, target):
    """Of the answers themselves: the mean absolute error, or in percent F1, the lists' recall, or accuracy."""
    answers, target = np.asarray(answers), np.asarray(target)
    if name == "ESOL":
        return np.abs(answers - target).mean()
    if name in ("Tox21", "LastFM"):
        return 100 * (answers * target).sum() / ((answers + target).sum() / 2 if name == "Tox21" else target.sum())
    return 100 * (answers == target).mean()
