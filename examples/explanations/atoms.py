"""Which perturbation tells true atoms from false ones, and which explainer finds them? Needs the `chem` extra."""

from itertools import pairwise

import torch
from molecules import data_and_models
from torch_geometric.data import Batch
from training import arguments

import lightning_gnnstab as gs
from lightning_gnnstab.explanation import Donors, rank_consistency, recall_ladder

parser = arguments(__doc__, items=150)
parser.add_argument("--data", nargs="+", default=["Benzene", "Mutagenicity"], choices=["Benzene", "Mutagenicity"])
parser.add_argument("--stage", default="test", choices=["val", "test"])
args = parser.parse_args()

PERTURBATIONS = [("edges", 0.1), ("nodes", 0.2), ("features", 0.1), ("features", 0.2), ("features", 0.5)]
EXPLAINERS = ["integrated_gradients", "occlusion", "gradcam", "saliency", "gnnexplainer"]
SCORES = ["simoar", "removal", "fidelity_plus", "robust_fidelity_plus", "attribution_auroc"]


def false_atoms(molecule):
    """As many as there are true ones, or all the others."""
    others = (~molecule.node_truth).nonzero().flatten()
    chosen = others[torch.randperm(len(others))[: int(molecule.node_truth.sum())]]
    return torch.isin(torch.arange(molecule.num_nodes), chosen)


def ladder(models, molecules, **how):
    batch, false = Batch.from_data_list(molecules), torch.cat([false_atoms(molecule) for molecule in molecules])
    steps, wins = [], []
    for model in models:
        steps.append([each.mean for each in recall_ladder(model, molecules, on="nodes", **how)["simoar"].values()])
        true, other = (gs.score_explanations(model, batch, node_mask=m, **how).score for m in (batch.node_truth, false))
        wins.append(f"{float((true > other).float().mean()):.0%}")
    *each, mean = (sum(b > a for a, b in pairwise(row)) for row in [*steps, torch.tensor(steps).mean(0).tolist()])
    print(f"  {how['perturb']} at {how['ratio']}: {mean} of 5 steps rise {each}; the truth wins on {', '.join(wins)}")


for name in args.data:
    data, models = data_and_models(name, args)
    held_out, donors = getattr(data, args.stage), Donors(data.train)
    whole = Batch.from_data_list(held_out)
    right = [(m(whole.x, whole.edge_index, whole.edge_attr, whole.batch).flatten() > 0) == whole.y for m in models]
    molecules = [each for each in held_out if each.node_truth.any() and not each.node_truth.all()][: args.items]
    print(f"{name}: accuracy {[round(float(r.float().mean()), 3) for r in right]}, {len(molecules)} molecules")
    torch.manual_seed(0)
    for perturb, ratio in PERTURBATIONS:
        ladder(models, molecules, perturb=perturb, ratio=ratio, donors=donors if perturb == "features" else None)

    how = {"on": "nodes", "top_k": "truth", "ratio": 0.5, "donors": donors, "num_random": 1, "consensus": False}
    table = gs.compare_explainers(models, molecules, EXPLAINERS, scores=SCORES, **how)
    print(table)
    for score in SCORES[:-1]:
        tables = [table, *map(table.of_member, range(len(models)))]
        mean, *each = (round(rank_consistency(own, score, "attribution_auroc"), 2) for own in tables)
        print(f"  {score} orders the explainers as AUROC does in {mean} of the pairs {each}", flush=True)
