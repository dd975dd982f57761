"""``gnnstab study`` for decisions other than the likeliest class."""

import pytest
from support.ignored import ignored_options
from support.vgae import short_vgae

from lightning_gnnstab import study
from lightning_gnnstab.cli import main
from lightning_gnnstab.stability import Decision

STUDY = ["study", "--out=o", "--seeds=2", "--max_epochs=1", "--progress=false", "--trainer={logger: false}"]
MOLECULES = ["--model=support.task_project.Properties", "--data=support.task_project.Molecules"]
ASSAYS = [f"{flag.replace('=', '={class_path: ')}, init_args: {{assays: true}}}}" for flag in MOLECULES]
LINKS = ["--model=support.task_project.Recommender", "--data=support.task_project.Listening"]


@pytest.mark.parametrize(
    ("flags", "decision", "ignored"),
    [
        ([*MOLECULES, "--sweeps={lr: [0.1]}", "--max_explanations=2"], Decision("regression"), []),
        ([*ASSAYS, "--adapter={threshold: [0.3, 0.6]}", "--explainers=[]"], Decision(thresholds=(0.3, 0.6)), []),
        (
            [*LINKS, "--adapter={top_k: 3}", "--explainers=[gradcam]", "--max_explanations=2"],
            Decision("ranking", top_k=3),
            [],
        ),
    ],
)
@short_vgae()
def test_a_study_of_another_task(flags, decision, ignored, no_pages):
    with ignored_options() as names:
        assert main([*STUDY, *flags, "--traceback"]) == 0
    result = study.load_result("o")
    assert (result.stability.decision, names) == (decision, ignored)
    assert [swept.measure for swept in result.sweeps] == ["mae"] * (decision.task == "regression")


def test_the_size_of_explanations_is_not_taken_for_that_of_lists(capsys):
    assert main([*STUDY, *LINKS, "--adapter={task: ranking}", "--top_k=3"]) == 2
    assert "--adapter '{top_k: 20}'" in capsys.readouterr().err
