"""Fang et al.'s three questions for RM, DSE, SimOAR and OAR, with three classifier seeds.

1. Does a score rank six explainers as their recall does?
2. Does it rise with the share of true edges in fake explanations?
3. What does OAR add to SimOAR, and at what cost?

The ratio is chosen on validation graphs; everything printed is measured on test graphs.
"""

import argparse
import os
import time
from collections import defaultdict
from functools import partial
from itertools import pairwise

import lightning as L
import numpy as np
from scipy.stats import spearmanr
from torch_geometric.data import Batch

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, zoo

EXPLAINERS = ("saliency", "gradcam", "gnnexplainer", "pgexplainer", "cxplain", "refine")
RATIOS = (0.05, 0.1, 0.2, 0.4)
SIZES = {"BA3": (3000, 200), "TR3": (3000, 200), "Mutagenicity": (None, 200), "MNIST-sp": (4000, 100)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--datasets", nargs="+", default=zoo.GRAPH_DATASETS, choices=zoo.GRAPH_DATASETS)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--max-epochs", type=int, default=150)
args = parser.parse_args()


def marked(graphs, count):
    return Batch.from_data_list([graph for graph in graphs if graph.edge_truth.any()][:count])


def rungs(model, batch, score, connected, **options):
    ladder = explanation.recall_ladder(model, batch, scores=[score], connected=connected, **options)
    return [estimate.mean for estimate in ladder[score].values()]


def choose_ratio(models, batch):
    """The ratio whose ladders have the most rising steps; among equals, the one nearest the default."""

    def rises(ratio):
        ladders = [rungs(m, batch, "simoar", connected, ratio=ratio) for m in models for connected in (False, True)]
        return sum(after > before for ladder in ladders for before, after in pairwise(ladder))

    return max(RATIOS, key=lambda ratio: (rises(ratio), -abs(ratio - 0.1)))


def seconds(model, batch, **options):
    times = []
    for _ in range(5):
        start = time.process_time()
        gs.score_explanations(model, batch, batch.edge_truth, **options)
        times.append(time.process_time() - start)
    return np.median(times)


def listed(values, form=".2f"):
    return ", ".join(f"{value:{form}}" for value in values)


for name in args.datasets:
    num_graphs, explained = SIZES[name]
    root = "data" if name == "BA3" else os.environ.get("GNNSTAB_DATA", "data")  # BA3 is generated
    graphs = zoo.graph_dataset(name, root, num_graphs=num_graphs)
    for graph in graphs:
        graph.edge_attr = None  # the classifier reads none
    data = zoo.GraphDataModule(graphs)
    classes = 1 + max(int(graph.y) for graph in graphs)
    ensemble = gs.EnsembleModule(partial(zoo.GIN, graphs[0].num_features, classes), args.seeds, patience=30)
    trainer = L.Trainer(
        max_epochs=args.max_epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(ensemble, data)
    logged = trainer.test(ensemble, data, verbose=False)[0]
    ood, generator = gs.fit_ood(data.train), explanation.fit_generator(data.train, max_graphs=1000)
    ratio, batch = choose_ratio(ensemble.members, marked(data.val, explained)), marked(data.test, explained)
    variants = {
        "RM": ("removal", {}),
        "DSE": ("dse", {"generator": generator}),
        "SimOAR": ("simoar", {}),
        "OAR": ("oar", {"ood": ood}),
        "OAR, calibrated": ("oar", {"ood": ood, "weighting": "calibrated"}),
    }
    if ratio != 0.1:
        variants[f"SimOAR, ratio {ratio}"] = ("simoar", {"ratio": ratio})

    found = defaultdict(list)
    for model in ensemble.members:
        masks = {e: gs.explain(model, batch, e, train_graphs=data.train) for e in EXPLAINERS}
        fixed = {e: lambda model, batch, mask=mask: mask for e, mask in masks.items()}
        pooled = {}
        for label, (score, options) in variants.items():
            table = gs.compare_explainers(
                model, batch, fixed, scores=[score, "recall"], top_k="truth", num_random=1, **options
            )
            found[label, "consistency"].append(explanation.rank_consistency(table, score))
            pooled[label] = np.concatenate([table.values[e][score] for e in EXPLAINERS])
            if score == "oar":
                found[label, "ess"].append(table.estimate("saliency", "oar_ess").mean)
                found[label, "rank"].append(spearmanr(pooled[label], pooled["SimOAR"]).statistic)
            for connected in (False, True):
                found[label, connected].append(rungs(model, batch, score, connected, **options))
        for explainer in (*EXPLAINERS, "random"):
            found[explainer].append(table.estimate(explainer, "recall").mean)
        found["cost"].append(seconds(model, batch, ood=ood) / seconds(model, batch))

    accuracy = listed(logged[f"member_{i}/test_accuracy"] for i in range(args.seeds))
    print(f"\n### {name}: {batch.num_graphs} test graphs, accuracy {accuracy}, ratio chosen {ratio}\n")
    print("Recall:", ", ".join(f"{e} {np.mean(found[e]):.2f}" for e in (*EXPLAINERS, "random")), "\n")
    print("| Score | Consistency | Mean | Rising steps, scattered | Connected | Rise, scattered |\n|" + "---|" * 6)
    for label in variants:
        steps = [f"{(np.diff(found[label, c]) > 0).sum()} of {5 * args.seeds}" for c in (False, True)]
        rise = listed((ladder[-1] - ladder[0] for ladder in found[label, False]), "+.3f")
        consistency = found[label, "consistency"]
        print(f"| {label} | {listed(consistency)} | {np.mean(consistency):.2f} | {' | '.join(steps)} | {rise} |")
    print()
    for label in ("OAR", "OAR, calibrated"):
        print(
            f"{label}: ESS {np.mean(found[label, 'ess']):.1f}, Spearman with SimOAR {np.mean(found[label, 'rank']):.3f}"
        )
    print(f"OAR takes {np.mean(found['cost']):.1f} times SimOAR's time", flush=True)
