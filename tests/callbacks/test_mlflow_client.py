"""What a run leaves of MLflow's client."""

import pickle
from contextlib import nullcontext

import pytest
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import MLFlowLogger
from support.graphs import loaders
from support.models import GraphNet, make_trainer

import lightning_gnnstab as gs


@pytest.mark.parametrize("fails", [False, True])
def test_the_client_is_restored(fails, tmp_path, monkeypatch):
    def during(trainer, module):
        assert "log_batch" in vars(pickle.loads(pickle.dumps(logger)).experiment)  # as a loader's worker may get it
        if fails:
            raise ZeroDivisionError

    for name in ("MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK", "MLFLOW_ALLOW_FILE_STORE"):
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # Lightning's logger sets it; this puts it back
    logger = MLFlowLogger(tracking_uri=str(tmp_path / "runs"))
    before = dict(vars(logger.experiment)), set(vars(logger))
    callbacks = [gs.ChurnCallback(GraphNet(), name=name) for name in "ab"]
    trainer = make_trainer(*callbacks, LambdaCallback(on_validation_start=during), logger=logger)
    with pytest.raises(ZeroDivisionError) if fails else nullcontext():
        trainer.validate(GraphNet(), loaders()[1], verbose=False)
    assert (vars(logger.experiment), set(vars(logger))) == before
    assert logger.experiment.get_run(logger.run_id).info.status == ("FAILED" if fails else "FINISHED")
