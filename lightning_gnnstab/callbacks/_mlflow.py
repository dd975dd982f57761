"""MLflow's file store keeps each key as a path, so ``val/churn`` and ``val/churn/reference`` cannot both be there."""

from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import urlparse

from lightning.pytorch import Trainer

from ._boards import loggers_of_kind


def _free_key(key: str, stored: Collection[str]) -> str:
    """The key with a dot for each slash that follows a stored key, and with ``.value`` if it names a folder."""
    path, *parts = key.split("/")
    for part in parts:
        path += f".{part}" if path in stored else f"/{part}"
    return f"{path}.value" if any(other.startswith(f"{path}/") for other in stored) else path


class _RenamingLog:
    """Stands in for a client's ``log_batch``. Lightning gives all loggers and monitors one key, which must stay."""

    def __init__(self, logger: Any) -> None:
        self._logger, self._client = logger, logger.experiment
        self._log_batch = self._client.log_batch
        self._names: dict[tuple[str, str], str] = {}
        self._replaced: list[tuple[Any, str, Any]] = []

    def step_in(self) -> None:
        for owner, name, stand_in in ((self._client, "log_batch", self), (self._logger, "finalize", self._finalize)):
            self._replaced.append((owner, name, vars(owner).get(name)))
            setattr(owner, name, stand_in)

    def _finalize(self, *args: Any, **kwargs: Any) -> None:
        """Lightning finalizes a logger as the last thing in a run, and after an exception too."""
        for owner, name, own in self._replaced:
            delattr(owner, name)
            if own is not None:
                setattr(owner, name, own)
        self._logger.finalize(*args, **kwargs)

    def __call__(self, run_id: str, metrics: Sequence[Any] = (), *args: Any, **kwargs: Any) -> Any:
        if new := {metric.key for metric in metrics if (run_id, metric.key) not in self._names}:
            stored = set(self._client.get_run(run_id).data.metrics)
            stored.update(name for (run, _), name in self._names.items() if run == run_id)  # perhaps still queued
            for key in sorted(new):  # a key comes before those that extend it
                self._names[run_id, key] = _free_key(key, stored)
                stored.add(self._names[run_id, key])
        return self._log_batch(run_id, [self._renamed(run_id, metric) for metric in metrics], *args, **kwargs)

    def _renamed(self, run_id: str, metric: Any) -> Any:
        name = self._names[run_id, metric.key]
        return metric if name == metric.key else type(metric)(name, metric.value, metric.timestamp, metric.step)


def rename_clashing_keys(trainer: Trainer) -> None:
    """Until the run ends, MLflow loggers that write to files store a key that they would refuse under a free name."""
    for logger in loggers_of_kind(trainer, "MLFlowLogger") if trainer.is_global_zero else ():
        client = logger.experiment
        scheme = urlparse(client.tracking_uri).scheme
        on_files = scheme == "file" or len(scheme) <= 1  # a path, perhaps with a drive letter
        if on_files and not isinstance(client.log_batch, _RenamingLog):
            _RenamingLog(logger).step_in()
