"""The page on large graphs, and its example."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from support.graphs import node_graph
from support.models import NodeNet

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.extras


def test_the_pages_code_runs():
    variables = {"graph": node_graph(), "node_model": NodeNet()}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "large.md").read_text("utf-8"), re.S):
        exec(compile(code, "large.md", "exec"), variables)
    assert variables["change"].ids[0][0].startswith("user-")


def test_the_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", "--nodes", "5000", "--epochs", "2"])
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that it is restored
    found = runpy.run_path(str(ROOT / "examples" / "large_graph_release.py"), run_name="__main__")
    graph, nodes = found["graph"], found["test_nodes"]
    old, new = (found[name](graph.x, graph.edge_index).argmax(1)[nodes] for name in ("deployed", "retrained"))
    plain, cured, unchanged = (found[name].summary["churn"].mean for name in ("plain", "cured", "unchanged"))
    assert cured < plain == pytest.approx(float((old != new).to(torch.float64).mean()), abs=1e-3)
    assert found["unchanged"].sampling_noise["churn"].mean == pytest.approx(unchanged, abs=0.05)
    assert "breaks this limit" in capsys.readouterr().out
