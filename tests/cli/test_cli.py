from pathlib import Path

import pytest
import torch
from support.ignored import ignored_options, nothing_ignored
from support.processes import run_script
from support.sweeps import swept
from support.vgae import short_vgae
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lightning_gnnstab import study, zoo
from lightning_gnnstab.cli import main

CONFIG = """\
out: my results
model:
  class_path: GIN
  init_args:
    lr: 0.001
data:
  class_path: BA3
  init_args: {num_graphs: 40}
seeds: 2
max_epochs: 1
explainers: []
progress: false
title: Größe
"""
OWN = """
import lightning as L
import torch
from support.graphs import graphs
from support.models import GraphNet
from torch_geometric.loader import DataLoader

SPLITS = []

class Net(GraphNet):
    def __init__(self, lr: float = 0.01):
        super().__init__(lr=lr)

class Molecules(L.LightningDataModule):
    def __init__(self, count=30):
        super().__init__()
        self.count = count

    def setup(self, stage):
        self.train, self.val = torch.utils.data.random_split(graphs(self.count), [self.count - 10, 10])
        SPLITS.append(self.val.indices)

    def train_dataloader(self):
        return DataLoader(self.train, 8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, 8)
"""
NODE_MODEL = """
from support.models import NodeNet

class Cora(NodeNet):
    def __init__(self):
        super().__init__(features=1433, classes=7)
"""


def run_config(content, *flags):
    Path("my config.yaml").write_bytes(content)
    return main(["study", "--config", "my config.yaml", *flags])


def test_help_loads_no_torch():
    code = "import sys; from lightning_gnnstab.cli._parser import build_parser; build_parser().format_help(); "
    assert run_script("-c", code + "print('torch' in sys.modules)").strip() == "False"


@pytest.mark.sweep
def test_the_package_loads_no_cli_or_report():
    code = "import sys, lightning_gnnstab as gs; gs.examine; print([m for m in sys.modules if 'gnnstab.' in m])"
    loaded = run_script("-c", code)
    assert ".callbacks" in loaded and ".report" not in loaded and ".cli" not in loaded


@short_vgae()
@pytest.mark.sweep
def test_demo_report_and_check(capsys):
    with nothing_ignored():
        assert main(["demo", "--out", "a b", "--seeds", "2", "--max_epochs", "2"]) == 0
    out = capsys.readouterr()
    assert "report.html" in out.out and "2/2" in out.err
    assert {"val/churn", "val/disagreement", "val/oar"} <= set(
        EventAccumulator("a b/logs/version_0").Reload().Tags()["scalars"]
    )
    assert main(["report", "a b", "--out", "again.html"]) == 0
    assert Path("again.html").read_bytes() == Path("a b/report.html").read_bytes()
    probs = study.load_result("a b").stability.probs
    differ = float((probs[0].argmax(1) != probs[1].argmax(1)).float().mean())
    assert main(["check", "a b", "--max_disagreement", f"{min(1, differ + 1e-3)}", "--min_lift=-1"]) == 0
    assert main(["check", "a b", "--max_disagreement", f"{differ - 1e-3}"]) == 1
    assert main(["check", "a b", "--min_lift", "1e0"]) == 1
    assert "FAIL oar lift of gradcam" in capsys.readouterr().out


@pytest.mark.usefixtures("no_pages")
def test_a_config_as_people_save_it():
    assert run_config(CONFIG.encode()) == 0
    expected = Path("my results/result.json").read_text()
    saved = CONFIG.replace("0.001", "1e-3").replace("\n", "\r\n").encode("utf-8-sig")
    assert run_config(saved, "--out", "other results") == 0
    assert Path("other results/result.json").read_text() == expected
    assert run_config(CONFIG.replace("0.001", "1e-2").encode()) == 0
    assert Path("my results/result.json").read_text() != expected


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("max_epochs", "max_epoch", "max_epoch"),
        ("lr:", "lrr:", "lrr"),
        ("  init_args:\n", "  init_arg:\n", "init_arg"),
        ("num_graphs", "graphs", "'graphs'"),
        ("seeds: 2", "seeds: many", "seeds"),
        ("GIN", "missing.Net", "missing"),
        ("GIN", "GCN", "classify nodes"),
        ("[]", "[salience]", "salience"),
        ("seeds: 2", "sweeps: {widht: [4]}", "widht"),
        ("seeds: 2", "trainer: {max_step: 4}", "max_step"),
        ("seeds: 2", "adapter: {outptu: probs}", "outptu"),
        ("seeds: 2", "seeds: [2", "line"),
    ],
)
def test_a_bad_config_gets_one_line_before_any_training(old, new, named, capsys):
    assert run_config(CONFIG.replace(old, new).encode()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("gnnstab: error: ") and named in line
    assert not Path("my results/logs").exists()


@pytest.mark.parametrize("method", [swept("lockstep"), "separate"])
@short_vgae()
@pytest.mark.usefixtures("no_figures")
def test_a_users_own_classes(method, tmp_path, monkeypatch):
    Path(f"own_{method}.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    flags = ["--model", f"own_{method}.Net", "--data", f"own_{method}.Molecules", "--method", method, "--out", "out"]
    flags, sweeps = [*flags, "--max_explanations", "2"], "{lr: [1e-3, 1e-1]}"
    assert main(["study", *flags, "--seeds", "2", "--max_epochs", "1", "--sweeps", sweeps, "--traceback"]) == 0
    result, splits = study.load_result("out"), __import__(f"own_{method}").SPLITS
    assert [point.label for point in result.sweeps[0].points] == ["0.001", "0.1"] and "oar" in result.explainers.scores
    assert all(split == splits[0] for split in splits)


@pytest.mark.usefixtures("no_pages")
def test_checkpoints_and_a_reference():
    for name in "ab":
        torch.save(zoo.GIN(1, 3).state_dict(), f"{name}.pt")
    assert run_config(CONFIG.encode(), "--checkpoints", "[a.pt, b.pt]", "--reference", "a.pt") == 0
    result = study.load_result("my results")
    assert result.flips["churn"] == pytest.approx(result.stability.summary["disagreement"].mean / 2)


@short_vgae()
@pytest.mark.usefixtures("no_figures")
@pytest.mark.sweep
def test_a_built_in_node_study(real_data):
    flags = [
        "--model",
        "GCN",
        "--data",
        "Cora",
        "--root",
        str(real_data),
        "--out",
        "out",
        "--seeds",
        "2",
        "--traceback",
    ]
    assert main(["study", *flags, "--max_epochs", "20", "--max_explanations", "8", "--sweeps", "{depth: [2, 3]}"]) == 0
    result = study.load_result("out")
    assert result.stability.summary["accuracy"].mean > 0.7 and len(result.explainers.ids) == 8
    assert result.sweeps[0].points[0].estimates["mae"].mean == result.stability.summary["mae"].mean


@pytest.mark.parametrize("method", ["lockstep", "separate"])
@pytest.mark.usefixtures("no_pages")
def test_callbacks_of_the_trainer(method):
    saver = "{class_path: lightning.pytorch.callbacks.ModelCheckpoint, init_args: {dirpath: saved}}"
    assert run_config(f"{CONFIG}trainer: {{callbacks: [{saver}]}}".encode(), "--method", method, "--traceback") == 0
    assert list(Path("saved").glob("*.ckpt"))


LOADED = "--checkpoints=[a.pt,b.pt]"
TRAINING = "--seeds=3 --vary=[init] --max_epochs=2 --patience=1 --monitor=m --mode=max --trainer={max_steps:1}"


@pytest.mark.parametrize(
    ("flags", "ignored"),
    [
        swept("--max_epochs=1 --seed=1", ""),
        (LOADED, ""),
        (f"{LOADED} {TRAINING}", "--seeds --vary --max_epochs --patience --monitor --mode --trainer"),
        (f"{LOADED} --seed=1 --method=separate --n_jobs=2", "--seed --method --n_jobs"),
        (f"{LOADED} --seed=1 --seeds=2 --max_epochs=1 --sweeps={{width:[4]}}", ""),
        (f"{LOADED} --max_explanations=2 --ratio=0.3 --top_k=2", "--max_explanations --ratio --top_k"),
        (f"{LOADED} --max_explanations=2 --ratio=0.3 --top_k=2 --seed=1 --explainers=[saliency]", ""),
        (f"{LOADED} --root=elsewhere", "root"),
        ("--max_epochs=1 --n_jobs=2 --mode=max", "--n_jobs mode"),
        swept("--max_epochs=2 --trainer={max_epochs:1}", "--max_epochs"),
        ("--max_epochs=1 --seeds=2 --method=separate --vary=[init,data] --sweeps={width:[4]}", "--vary_data"),
    ],
)
@short_vgae()
@pytest.mark.usefixtures("no_pages")
def test_a_flag_without_effect_is_named(flags, ignored):
    for name in "ab":
        torch.save(zoo.GIN(1, 3).state_dict(), f"{name}.pt")
    common = ["--out=o", "--model=GIN", "--data={class_path: BA3, init_args: {num_graphs: 20}}", "--explainers=[]"]
    with ignored_options() as names:
        assert main(["study", *common, "--traceback", *[flag.replace(":", ": ") for flag in flags.split()]]) == 0
    assert [name.replace(" ", "_") for name in names] == ignored.split()


@pytest.mark.usefixtures("no_pages")
def test_options_of_built_in_data_are_named_beside_a_users_classes(real_data, tmp_path, monkeypatch):
    Path("own_flags.py").write_text(OWN + NODE_MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    short = ["study", "--out=o", "--seeds=2", "--max_epochs=1", "--explainers=[]", f"--root={real_data}", "--traceback"]
    with ignored_options() as names:
        assert main([*short, "--model=own_flags.Net", "--data=own_flags.Molecules"]) == 0
        assert main([*short, "--model=own_flags.Cora", "--data={class_path: Cora, init_args: {depth: 2}}"]) == 0
    assert names == ["--root", "depth"]
