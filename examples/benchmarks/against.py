"""Scoring, members, callbacks and comparisons of this checkout against another one, in one process and in turns.

git worktree add ../release e21cc8e && python examples/benchmarks/against.py ../release
"""

import argparse
import importlib.util
import sys
from functools import partial
from pathlib import Path

import torch
from common import ROOT, GraphModel, NodeModel, medians, trainer
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("checkout", type=Path)
parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
arguments = parser.parse_args()
DEVICE = arguments.device

spec = importlib.util.spec_from_file_location("other", arguments.checkout / "lightning_gnnstab" / "__init__.py")
other = sys.modules["other"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(other)
torch.manual_seed(0)


def compare(name, work_of, repeats):
    """The other checkout runs twice, and the ratio of those two shows the noise."""
    works = [work_of(package) for package in (other, gs, other)]
    theirs, ours, again = medians(*works, repeats=repeats)
    print(
        f"{name}: {1000 * theirs:.1f} ms there; here {ours / theirs:.2f} of that; noise {again / theirs:.2f}",
        flush=True,
    )


def scoring(model, batch, mask, train, package, **options):
    ood = None if train is None else package.fit_ood(train, epochs=1)
    forget = getattr(package.explanation, "clear_cache", lambda: None)
    return lambda: (forget(), package.score_explanations(model, batch, mask, ood=ood, **options))


def members(factory, loaders_of, package):
    loaders = loaders_of(package)
    return lambda: trainer(DEVICE, 2).fit(package.EnsembleModule(factory, 10), *loaders)


def watched(data, package):
    ood = package.fit_ood(data.train, epochs=1)
    return lambda: trainer(DEVICE, 2, package.ChurnCallback(), package.OARCallback(ood=ood)).fit(
        GraphModel(14, 2), data
    )


modules = {}
for name, classes, count in (("TR3", 3, None), ("Mutagenicity", 2, None), ("MNIST-sp", 10, 2560)):
    data = modules[name] = zoo.GraphDataModule(zoo.graph_dataset(name, ROOT, num_graphs=count))
    model = GraphModel(data.train[0].num_features, classes).to(DEVICE)
    batch = Batch.from_data_list(data.test[:256]).to(DEVICE)
    mask = gs.explain(model, batch, "saliency")
    for score, train in (("SimOAR", None), ("OAR", data.train)):
        compare(f"{score}, {name}", partial(scoring, model, batch, mask, train), 7 if count else 41)

cora = zoo.node_dataset("Cora", ROOT).to(DEVICE)
model, index = NodeModel("GCN", cora.num_features, 7).to(DEVICE), torch.randperm(cora.num_nodes)[:32]
mask = gs.explain(model, cora, "saliency", index=index)
compare("SimOAR, 32 nodes of Cora", partial(scoring, model, cora, mask, None, index=index), 15)

citeseer, tr3 = zoo.node_dataset("CiteSeer", ROOT), modules["TR3"]
gcn = partial(NodeModel, "GCN", citeseer.num_features, 6)
compare("Ten CiteSeer GCNs", partial(members, gcn, lambda p: [DataLoader([p.SparseFeatures()(citeseer)])] * 2), 9)
gin = partial(GraphModel, 1, 3)
compare("Ten TR3 GINs", partial(members, gin, lambda p: [tr3.train_dataloader(), tr3.val_dataloader()]), 5)
compare("A Mutagenicity fit with both callbacks", partial(watched, modules["Mutagenicity"]), 5)


def disagreeing(data, package):
    ensemble = package.EnsembleModule(partial(GraphModel, 14, 2), 10)
    callbacks = package.DisagreementCallback(), package.ChurnCallback(ensemble.members[0])
    return lambda: trainer(DEVICE, 1, *callbacks).validate(ensemble, data.val_dataloader(), verbose=False)


def analysis(data, package):
    models = [GraphModel(14, 2).to(DEVICE) for _ in range(10)]
    return lambda: package.analyze_stability(models, data.train).summary


def release(data, package):
    record, candidate = package.study.record_predictions(GraphModel(14, 2), data, id_key="name"), GraphModel(14, 2)
    return lambda: package.study.compare_release(candidate.to(DEVICE), record, data).summary


def distilled(build, loader_of, package):
    teacher, loader = build(), loader_of(package)
    return lambda: trainer(DEVICE, 20, package.DistillationCallback(teacher)).fit(build(), loader)


molecules = modules["Mutagenicity"]
named = [graph.clone().update({"name": f"molecule {number}"}) for number, graph in enumerate(molecules.train)]
compare("Validating ten GINs with disagreement and churn", partial(disagreeing, molecules), 9)
compare("The analysis of ten GINs", partial(analysis, molecules), 5)
compare("A candidate against a record", partial(release, named), 9)
for name, build, loader_of in (
    ("Mutagenicity GIN", partial(GraphModel, 14, 2), lambda p: DataLoader(molecules.train[:1024], 64, shuffle=True)),
    ("CiteSeer GCN", gcn, lambda p: DataLoader([citeseer])),
    ("CiteSeer GCN with SparseFeatures", gcn, lambda p: DataLoader([p.SparseFeatures()(citeseer)])),
):
    compare(f"Distilling a {name} for 20 epochs", partial(distilled, build, loader_of), 9 if "Sparse" in name else 3)
