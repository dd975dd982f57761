from pathlib import Path

from support.processes import run_script
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lightning_gnnstab import study

EXAMPLES = Path(__file__).parents[1] / "examples"


def curve(key):
    return [event.value for event in EventAccumulator("lightning_logs/version_0").Reload().Scalars(key)]


def test_citeseer(real_data):
    assert "Another seed changes" in run_script(EXAMPLES / "citeseer_ensemble.py", "--epochs", 5)
    for key in ("val/churn", "val/disagreement"):
        assert len(curve(key)) == 5 and 0 < curve(key)[-1] < curve(key)[0]


def test_mutagenicity(real_data):
    assert "oar lift" in run_script(EXAMPLES / "mutagenicity_oar.py", "--epochs", 2)
    assert len(curve("val/oar/saliency")) == 2 and curve("val/oar/saliency") != curve("val/oar/random")


def test_existing_checkpoints():
    run_script(EXAMPLES / "existing_checkpoints.py")
    assert study.load_result("runs/study").stability.probs.shape == (3, 30, 3)


def test_ddp():
    run_script(EXAMPLES / "ddp.py")
    shares = [value for key in ("disagreement", "negative_flips", "positive_flips") for value in curve(f"val/{key}")]

    def are_counts_among(graphs):  # means over three members, or over their three pairs
        return all(abs(3 * graphs * share - round(3 * graphs * share)) < 1e-3 for share in shares)

    assert are_counts_among(31) and not are_counts_among(32)


def test_lightning_cli():
    run_script(EXAMPLES / "lightning_cli" / "main.py", "fit", "--config", EXAMPLES / "lightning_cli" / "config.yaml")
    assert max(curve("val/disagreement")) > 0
    assert len(curve("val/oar/gnnexplainer")) == len(curve("val/simoar/saliency")) == 5
