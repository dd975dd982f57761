"""Comparing a million items by id, and ten million: time, and peak memory beyond the inputs. It needs Linux."""

import argparse
import ctypes
import re
from pathlib import Path

import torch
from common import seconds
from torch import nn
from torch_geometric.data import Data

import lightning_gnnstab as gs


class Stored(nn.Module):
    """Costs nothing, so that the figures are those of the comparison."""

    def forward(self, data):
        return data.logit


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def month(kind, numbers, logits, labels):
    graph = Data(logit=logits[numbers], num_nodes=len(numbers))
    if kind == "links":
        graph.num_nodes = len(logits) // 10
        graph.edge_label_index = torch.stack([numbers // 20, numbers * 7919 % graph.num_nodes])
        return graph.update({"edge_label": labels[numbers], "uid": torch.arange(graph.num_nodes)})
    ids = [f"user-{number}" for number in numbers.tolist()] if kind == "strings" else numbers * 1_000_003
    return graph.update({"y": labels[numbers], "uid": ids})


def measure(kind, size):
    """A twentieth of the items vanishes, as many are new, and the order changes."""
    total = size + size // 20
    logits = torch.randn(total) - 2
    labels = (torch.rand(total) < logits.sigmoid()).long()
    before = month(kind, torch.arange(size), logits, labels)
    after = month(kind, size // 20 + torch.randperm(size), logits + 0.3 * torch.randn(total), labels)
    found, adapter = {}, gs.ModelAdapter(threshold=0.2)
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    held = megabytes("VmRSS")
    steps = (
        lambda: found.update(old=gs.study.record_predictions(Stored(), before, id_key="uid", adapter=adapter)),
        lambda: found.update(change=gs.study.compare_release(Stored(), found["old"], after)),
        lambda: found["change"].summary,
    )
    times = " | ".join(f"{seconds(step):.1f}" for step in steps)
    assert found["change"].num_matched == size - size // 20
    return f"| {size:,} | {kind} | {times} | {megabytes('VmHWM') - held:.0f} |"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sizes", type=int, nargs="+", default=[1_000_000, 10_000_000])
parser.add_argument("--ids", nargs="+", default=["integers"], choices=["integers", "strings", "links"])
options = parser.parse_args()
torch.manual_seed(0)
measure("integers", 1000)  # loads the libraries
for kind in options.ids:
    for size in options.sizes:
        print(measure(kind, size), flush=True)
