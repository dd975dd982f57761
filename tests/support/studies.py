"""Results of studies, real and made up."""

from dataclasses import replace
from functools import cache

import torch

from lightning_gnnstab import stability, study, zoo
from support.graphs import graphs
from support.models import GraphNet
from support.vgae import short_vgae

HOSTILE = '<script>alert("x")</script> $\\frac{ & {{ 7*7 }} 图'


@cache
@short_vgae()
def full_study():
    """With every part, and with names that must not become markup."""
    torch.manual_seed(0)
    members, data = [GraphNet() for _ in range(4)], zoo.GraphDataModule(graphs(30))
    names = {
        "title": HOSTILE,
        "class_names": [HOSTILE, "b", "c"],
        "explainers": {HOSTILE: "saliency", "cam": "gradcam"},
    }
    found = study.examine(members, graphs(40), train_graphs=graphs(9), reference=GraphNet(), **names)
    swept = study.sweep(GraphNet, data, "lr", [0.001, 0.1], num_members=3, max_epochs=1, progress=False)
    return replace(found, sweeps=[replace(swept, name=HOSTILE)])


def voted(votes, target=None, statistics=None):
    """From the class that each member chose, ``[items][members]``."""
    probs = torch.eye(3)[torch.tensor(votes).t()]
    target = None if target is None else torch.tensor(target)
    return stability.StabilityResult(probs, target, torch.arange(len(votes)), "node", None, statistics or {})


def joined(votes, lifts):
    """With explanations whose lifts are ``[members][items]``."""
    lifts = torch.tensor(lifts, dtype=torch.float32)
    by_item = {"ids": torch.arange(len(votes)), "overlap": torch.ones(len(votes)), "chance": torch.zeros(len(votes))}
    agreement = replace(full_study().agreement, scores=lifts, lifts=lifts, **by_item)
    return study.StudyResult(stability=voted(votes), agreement=agreement)
