from pathlib import Path

import torch

from lightning_gnnstab import study, zoo
from lightning_gnnstab.cli import main

CONFIG = """
out: steadier
model: GIN
data: {class_path: BA3, init_args: {num_graphs: 60}}
reference: old.ckpt
seeds: 2
shares: [0.5]
weights: [4]
distillation: {drop_edges: 1e-1}
max_epochs: 1
max_quality_drop: 1
progress: false
"""


def test_it_writes_the_chosen_model_and_fails_if_there_is_none(capsys, no_pages):
    old, command = zoo.GIN(1, 3), ["stabilize", "--config", "config.yaml"]
    with torch.no_grad():
        old.head.bias[1] = 1e3
    torch.save({"state_dict": old.state_dict()}, "old.ckpt")
    Path("config.yaml").write_text(CONFIG)
    assert main([*command, "--max_churn", "1"]) == 0
    assert "Ship plain retraining" in capsys.readouterr().out
    tried, model = study.load_result("steadier").stabilization, zoo.GIN(1, 3)
    model.load_state_dict(torch.load("steadier/model.ckpt")["state_dict"])
    test = zoo.GraphDataModule(zoo.ba3(60)).test
    assert study.compare_release(model, old, test).summary["churn"].mean == tried.chosen.test_change.mean > 0

    assert main([*command, "--max_churn", "0", "--max_models", "1", "--weights", "[]", "--distillation", "{}"]) == 1
    assert "No remedy keeps" in capsys.readouterr().out and not Path("steadier/model.ckpt").exists()


def test_another_commands_result_is_not_replaced(capsys):
    study.save_result(study.StudyResult(), "kept")
    assert main(["stabilize", "--out", "kept", "--model", "GIN", "--data", "BA3"]) == 2
    assert "would lose it" in capsys.readouterr().err


def test_a_candidate_that_needs_holding_back_is_not_written_as_the_model(capsys, no_pages):
    old = zoo.GIN(1, 3)
    with torch.no_grad():
        old.head.bias[1] = 1e3
    torch.save({"state_dict": old.state_dict()}, "old.ckpt")
    Path("config.yaml").write_text(CONFIG)
    command = ["stabilize", "--config", "config.yaml", "--seeds", "1", "--weights", "[]", "--distillation", "{}"]
    command += ["--shares", "[]", "--hold_back", "true"]
    assert main(command) == 2 and "and a budget" in capsys.readouterr().err
    for budget, written in (("1", "model.ckpt"), ("0", "candidate.ckpt")):
        assert main([*command, "--max_churn", budget]) == 0
        assert [path.name for path in Path("steadier").glob("*.ckpt")] == [written]
        assert ("does not keep the budget by itself" in capsys.readouterr().out) == (budget == "0")
