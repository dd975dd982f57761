"""SimOAR of atoms on 256 molecules, and of links on LastFM."""

import copy
import sys
from functools import partial
from pathlib import Path

import torch
from common import ROOT, GraphModel, device_argument, first_call, medians, report, seconds, time_and_peak, trainer
from torch_geometric.data import Batch, Data

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

sys.path.append(str(Path(__file__).parents[1] / "explanations"))
from recommender import FRIEND, HEARD, LISTENS, LastFM, Recommender

DEVICE, SAMPLES = device_argument(__doc__), 20
torch.manual_seed(0)


@torch.no_grad()
def molecule_by_molecule(model, molecules, donors):
    """A tenth of the atoms, none of them explained, take the features of random training atoms.

    The copies are made on the host, which is faster than a GPU for graphs so small.
    """
    scores = []
    for molecule in molecules:
        free, copies = (~molecule.explained).nonzero().flatten(), [Data(molecule.x, molecule.edge_index)]
        for _ in range(SAMPLES):
            changed = free[torch.randperm(len(free))[: max(1, round(0.1 * molecule.num_nodes))]]
            drawn = donors[torch.randint(len(donors), changed.shape)]
            copies.append(Data(molecule.x.index_copy(0, changed, drawn), molecule.edge_index))
        batch = Batch.from_data_list(copies).to(DEVICE)
        probs = model(batch.x, batch.edge_index, batch.batch).softmax(1)
        followed = probs[:, probs[0].argmax()]
        scores.append(followed[1:].mean() - followed[0])
    return torch.stack(scores)


def atoms():
    data, model = zoo.GraphDataModule(zoo.graph_dataset("Mutagenicity", ROOT)), GraphModel(14, 2)
    trainer(DEVICE, 10).fit(model, data)
    model, molecules = model.eval().to(DEVICE), data.test[:256]
    for molecule in molecules:
        molecule.explained = torch.randperm(molecule.num_nodes) < molecule.num_nodes // 5
    batch, donors = Batch.from_data_list(molecules).to(DEVICE), gs.explanation.Donors(data.train)
    ours = partial(gs.score_explanations, model, batch, node_mask=batch.explained, donors=donors)
    loop = partial(molecule_by_molecule, model, molecules, torch.cat([each.x for each in data.train]))
    report("Atoms of 256 molecules", *medians(loop, first_call(ours)))
    print(f"  means {loop().mean():.4f} and {ours().score.mean():.4f}")
    for samples in (20, 200, 2000):
        print(
            "  {} samples: {:.2f} s, {:.0f} MiB".format(samples, *time_and_peak(partial(ours, num_samples=samples), 1))
        )


@torch.no_grad()
def whole_graph_copies(model, data, links):
    """Each sample is the whole graph without a tenth of its edges, and asks for one link."""
    for link in links.tolist():
        for _ in range(SAMPLES):
            sample = copy.copy(data)
            kept = data[LISTENS].edge_index[:, torch.rand(data[LISTENS].num_edges, device=DEVICE) > 0.1]
            sample[LISTENS].edge_index, sample[HEARD].edge_index = kept, kept.flip(0)
            sample[FRIEND].edge_index = data[FRIEND].edge_index[
                :, torch.rand(data[FRIEND].num_edges, device=DEVICE) > 0.1
            ]
            sample[LISTENS].edge_label_index = data[LISTENS].edge_label_index[:, [link]]
            model(sample)


def links():
    lastfm = LastFM(ROOT, artists=None)
    data, model = lastfm.graph(lastfm.train, lastfm.test).to(DEVICE), Recommender(*lastfm.train.shape).eval().to(DEVICE)
    listeners = lastfm.train.sum(0).to(DEVICE)[data[LISTENS].edge_label_index[1]]
    print(f"LastFM: {data.num_nodes:,} nodes, {data.num_edges:,} edges, up to {int(listeners.max())} listeners")
    for name, index in (
        ("random links", torch.randperm(len(listeners))[:32]),
        ("links to hubs", listeners.topk(32)[1]),
    ):
        masks = {kind: torch.rand(32, data[kind].num_edges, device=DEVICE) for kind in data.edge_types}
        time, peak = time_and_peak(partial(gs.score_explanations, model, data, masks, index=index))
        report(f"  32 {name}, in {peak:.0f} MiB", seconds(partial(whole_graph_copies, model, data, index)), time)


atoms()
links()
