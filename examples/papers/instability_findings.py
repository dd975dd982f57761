"""Klabunde and Lemmerich's findings on a GCN: width, depth, septiles of centrality, and CKA by layer."""

import argparse
import os
from functools import partial

import lightning as L

import lightning_gnnstab as gs
from lightning_gnnstab import study, zoo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--datasets", nargs="+", default=["CiteSeer", "Cora"], choices=zoo.NODE_DATASETS)
parser.add_argument("--sweeps", nargs="*", default=["width", "depth"], choices=list(study.PAPER_SWEEPS))
parser.add_argument("--members", type=int, default=20)
parser.add_argument("--max-epochs", type=int, default=500)
args = parser.parse_args()
root = os.environ.get("GNNSTAB_DATA", "data")
protocol = {"vary": ["init"], "patience": 40}


def data_module(name, depth=2, train_share=None):
    return zoo.NodeDataModule(zoo.node_dataset(name, root, train_share=train_share), num_hops=depth)


def percent(estimate):
    return f"{100 * estimate.mean:.1f} ({100 * estimate.low:.1f} to {100 * estimate.high:.1f})"


for name in args.datasets:
    data = data_module(name)
    factory = partial(zoo.GCN, data.data.num_features, int(data.data.y.max()) + 1)
    ensemble = gs.EnsembleModule(factory, args.members, **protocol)
    L.Trainer(
        max_epochs=args.max_epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(ensemble, data)
    result = gs.analyze_stability(ensemble, data.test_dataloader())
    print(f"\n{name}: disagreement in % by septile, lowest first")
    for statistic in result.statistics:
        groups = result.by_statistic(statistic)
        print(f"  {statistic}:", ", ".join(f"{100 * g.summary['disagreement'].mean:.1f}" for g in groups))
    print("  ensembles of k:", ", ".join(f"{s.size}: {100 * s.disagreement:.1f}" for s in result.ensemble_sizes()))

    for argument in args.sweeps:
        swept = study.sweep(
            factory,
            partial(data_module, name),
            argument,
            num_members=args.members,
            ensemble_options=protocol,
            max_epochs=args.max_epochs,
        )
        print(f"\n| {name}, {argument} | Disagreement % | Error rate % | CKA by layer |\n|---|---|---|---|")
        for point in swept.points:
            cells = [percent(point.estimates[key]) for key in ("disagreement", "error_rate")]
            cka = ", ".join(f"{value:.2f}" for value in point.cka.values())
            print(f"| {point.label} | {' | '.join(cells)} | {cka} |", flush=True)
