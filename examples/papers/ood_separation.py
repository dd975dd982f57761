"""How well the VGAE tells held-out real graphs from damaged ones (AUROC), by its size."""

import os
import time

import torch
from scipy.stats import mannwhitneyu
from torch_geometric.data import Batch
from torch_geometric.utils import dropout_edge

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

MODELS = {
    "16 / 8": {"hidden": 16, "latent": 8},
    "32 / 16": {"hidden": 32, "latent": 16},
    "32 / 16, no degrees": {"hidden": 32, "latent": 16, "structure": False},
    "64 / 32": {"hidden": 64, "latent": 32},
    "256 / 128": {"hidden": 256, "latent": 128},
}


def damaged(batch, share):
    out = batch.clone()
    out.edge_index, _ = dropout_edge(batch.edge_index, share, force_undirected=True)
    return out


def auroc(damaged, real):
    return mannwhitneyu(damaged, real).statistic / (len(damaged) * len(real))


print("| Data | VGAE | Fit, s | Loss, 10% | Loss, 30% | Calibrated, 10% | Calibrated, 30% |\n|" + "---|" * 7)
for name in zoo.GRAPH_DATASETS:
    root = "data" if name == "BA3" else os.environ.get("GNNSTAB_DATA", "data")  # BA3 is generated
    data = zoo.GraphDataModule(zoo.graph_dataset(name, root, num_graphs=3000))
    real = Batch.from_data_list(data.val, exclude_keys=["edge_truth", "edge_attr"])
    torch.manual_seed(0)
    broken = [damaged(real, share) for share in (0.1, 0.3)]
    for label, options in MODELS.items():
        start = time.perf_counter()
        ood = gs.fit_ood(data.train, **options)
        cells = [f"{time.perf_counter() - start:.0f}"]
        cells += [f"{auroc(ood(batch), ood(real)):.2f}" for batch in broken]
        cells += [f"{auroc(-ood.typicality(batch), -ood.typicality(real)):.2f}" for batch in broken]
        print(f"| {name} | {label} | {' | '.join(cells)} |", flush=True)
