"""What real loggers store."""

import csv
from pathlib import Path

import pytest
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger
from support.graphs import loaders
from support.models import Curves, GraphNet, make_trainer
from support.sweeps import swept

import lightning_gnnstab as gs


@pytest.fixture(autouse=True)
def _mlflow_on_local_files(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # Lightning's logger sets it; this puts it back


def stored(logger):
    client, run = logger.experiment, logger.run_id
    keys = [key for key in client.get_run(run).data.metrics if "val/" in key]
    return {key: [point.value for point in client.get_metric_history(run, key)] for key in keys}


@pytest.mark.parametrize("order", [swept(1), -1])
def test_every_curve_reaches_mlflow_and_a_csv_file_and_can_be_monitored(order, tmp_path):
    mlflow, table = MLFlowLogger(tracking_uri=(tmp_path / "runs").as_uri()), CSVLogger(tmp_path)
    old, curves, best = GraphNet(), Curves(), ModelCheckpoint(tmp_path, monitor="val/churn/reference")
    watching = [
        *(gs.ChurnCallback(), gs.ChurnCallback(old)),
        *(gs.DisagreementCallback([old], name=name) for name in ("mae", "mae/x")),
        gs.OARCallback({"a": "saliency", "b": "random"}, None, num_samples=2),
    ]
    monitors = best, EarlyStopping("val/disagreement/mae/x")
    trainer = make_trainer(*watching[::order], *monitors, curves, logger=[mlflow, table], enable_checkpointing=True)
    trainer.fit(GraphNet(lr=0.1), *loaders(8, 5))

    expected = {key: [row[key] for row in curves.rows] for key in curves.rows[0] if key.startswith("val/")}
    assert best.best_model_score == min(expected["val/churn/reference"])
    renamed = {key.replace("/reference", ".reference").replace("/x", ".x"): curve for key, curve in expected.items()}
    assert stored(mlflow) == renamed and len(renamed) == len(expected)
    rows = list(csv.DictReader(Path(table.log_dir, "metrics.csv").read_text().splitlines()))
    assert {key: [float(row[key]) for row in rows if row[key]] for key in expected} == expected


def test_keys_that_clash_with_those_of_an_earlier_trainer_in_the_run(tmp_path):
    def validate(run_id, *names):
        logger = MLFlowLogger(tracking_uri=str(tmp_path / "runs"), run_id=run_id, prefix="p")
        trainer = make_trainer(*(gs.ChurnCallback(GraphNet(), name=name) for name in names), logger=logger)
        return logger, trainer.validate(GraphNet(), loaders()[1], verbose=False)[0]

    logger, first = validate(None, "x")
    later = [validate(logger.run_id, None)[1] for _ in range(2)]
    found = stored(logger)
    assert found["p-val/churn/x"] == [first["val/churn/x"]]
    assert found["p-val/churn.value"] == [logged["val/churn"] for logged in later]
