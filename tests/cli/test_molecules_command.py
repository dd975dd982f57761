"""From a file of SMILES to a report."""

import base64
import re
from pathlib import Path

import pytest
from support.molecules import assay_csv
from support.vgae import short_vgae

from lightning_gnnstab import study
from lightning_gnnstab.cli import main

SHORT = ["--seeds=2", "--max_epochs=2", "--progress=false", "--traceback"]


def test_the_report_draws_named_structures_and_names_the_rows_left_out():
    file = assay_csv("<b>mol</b> {}")
    flags = ["--label_columns=Activity", "--classes=[inactive, active]", "--name_column=Name", "--truth_smarts=[#6]"]
    assert main(["molecules", file, *flags, *SHORT]) == 0
    result, page = study.load_result("molecules"), Path("molecules/report.html").read_text(encoding="utf-8")
    table = result.explainers
    assert (table.on, table.perturb, table.num_members) == ("nodes", "features", 2)
    assert "attribution_auroc" in table.scores and result.class_names == ["inactive", "active"]
    assert "&lt;b&gt;mol&lt;/b&gt;" in page and "<b>mol" not in page
    assert [bool(re.search(rf"\b{row}\b", " ".join(result.notes))) for row in (4, 7)] == [True, True]
    pictures = [base64.b64decode(each).decode() for each in re.findall(r"svg\+xml;base64,([^\"]+)", page)]
    assert sum("rdkit" in picture and "<ellipse" in picture for picture in pictures) >= 4
    assert all(len(drawings) == 2 and drawings[0].smiles == drawings[1].smiles for drawings in table.across_seeds)


@pytest.mark.parametrize(
    ("flags", "task", "names"),
    [
        (["--label_columns=logS"], "regression", ["logS"]),
        (["--label_columns=[oxygen, ring]", "--explained_column=ring", "--threshold=0.3"], "classification", None),
    ],
)
def test_a_value_and_one_task_of_several(flags, task, names, no_pages):
    assert main(["molecules", assay_csv(), *flags, "--explainers=[gradcam]", "--max_explanations=2", *SHORT]) == 0
    result = study.load_result("molecules")
    assert result.explainers.task == task and result.output_index == (None if names else 1)
    assert result.class_names == (names or result.class_names)


@short_vgae()
def test_on_is_a_key_in_a_config_though_yaml_reads_it_as_true(no_pages):
    config = "model: GIN\ndata: {class_path: TR3, init_args: {num_graphs: 30}}\non: nodes\nperturb: nodes\nout: o\n"
    Path("study.yaml").write_text(config)
    assert main(["study", "--config=study.yaml", "--explainers=[occlusion]", "--max_explanations=2", *SHORT]) == 0
    table = study.load_result("o").explainers
    assert (table.on, table.perturb) == ("nodes", "nodes")
