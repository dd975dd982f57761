"""Training one model for each seed, once: the weights are kept for the next run."""

import argparse
import os
from pathlib import Path

import lightning as L
import torch

import lightning_gnnstab as gs

ROOT = os.environ.get("GNNSTAB_DATA", "data")


def arguments(description, items):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--members", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="in place of the data set's own number")
    parser.add_argument("--items", type=int, default=items, help="how many predictions to explain")
    parser.add_argument("--weights", default="runs/weights", help="the folder for the trained models")
    return parser


def trained(name, member, epochs, args, *data):
    epochs, ensemble = args.epochs or epochs, gs.EnsembleModule(member, args.members, patience=10)
    path = Path(args.weights, f"{name}-{args.members}-{epochs}.pt")
    if not path.exists():
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        quiet |= {"enable_model_summary": False}
        L.Trainer(max_epochs=epochs, devices=1, **quiet).fit(ensemble, *data)
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save([each.state_dict() for each in ensemble.members], path)
    for each, weights in zip(ensemble.members, torch.load(path), strict=True):
        each.load_state_dict(weights)
    return [each.model.eval() for each in ensemble.members]
