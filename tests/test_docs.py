"""Runs the code in the README and the docs, each page from top to bottom."""

import re
import shlex
from pathlib import Path

import pytest
from support.gnnexplainer import short_gnnexplainer
from support.graphs import batch_of, graphs, loaders, node_graph
from support.models import GraphNet, NodeNet
from support.sweeps import sample_of
from support.vgae import short_vgae
from torch_geometric.loader import DataLoader

from lightning_gnnstab.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCKS = {
    name: re.findall(r"```(python|yaml|sh)\n(.*?)```", page.read_text("utf-8"), re.S) for name, page in PAGES.items()
}


WITH_CODE = [name for name, blocks in BLOCKS.items() if any(kind != "sh" for kind, _ in blocks)]
WITH_CODE.remove("large.md")  # it needs PyG's samplers, and runs in `tests/large`


@pytest.mark.parametrize("name", sample_of(WITH_CODE, ["README.md", "shipping.md", "explanations.md"]))
@short_vgae()
@short_gnnexplainer()
@pytest.mark.usefixtures("no_figures")
def test_the_code_runs(name):
    train_loader, val_loader = loaders()
    users = {
        "MyGNN": GraphNet,
        "model": GraphNet(),
        "batch": batch_of(4),
        "node_model": NodeNet(),
        "graph": node_graph(),
    }
    users |= {"train_loader": train_loader, "val_loader": val_loader, "test_loader": DataLoader(graphs(12), 6)}
    for kind, code in BLOCKS[name]:
        if kind == "python":
            exec(compile(code, name, "exec"), users)
        elif kind == "yaml":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
        else:
            for line in re.findall(r"^gnnstab (.*)", code, re.M):
                assert main(shlex.split(line, comments=True)) == 0, line


def test_links_and_scripts_exist():
    for page in PAGES.values():
        text = page.read_text("utf-8")
        for target in re.findall(r"\]\((?!https:)([^)#]+)", text):
            assert (page.parent / target).exists(), (page.name, target)
        for script in re.findall(r"\bexamples/[\w/]+\.py", text):
            assert (ROOT / script).exists(), (page.name, script)


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^(pip install .*pytest[^#\n]*?)\s*(?:#.*)?$", PAGES["README.md"].read_text("utf-8"), re.M)
    assert command in (ROOT / ".ci" / "run").read_text()
