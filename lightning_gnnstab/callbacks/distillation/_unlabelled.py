"""An unlabelled batch for each step, in an order that a resumed run finds again."""

from collections.abc import Iterator
from typing import Any

from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from ...data import batches
from ...graph import private_copy
from ...numerics import derive, forked_rng
from ...training import overrides


class UnlabelledBatches:
    """Goes through the data again and again. Shuffling and transforms draw from seeds of the place in it."""

    def __init__(self, data: Any, seed: int, lap: int, position: int) -> None:
        self._data, self._seed, self.lap, self.position = data, seed, lap, position
        self._iterator: Iterator[Any] | None = None

    def _rng(self, trainer: Trainer, *place: Any) -> Any:
        seed = derive(self._seed, "unlabelled", trainer.global_rank, self.lap, *place)
        return forked_rng(trainer.lightning_module.device, seed)

    def _start(self, trainer: Trainer) -> Iterator[Any]:
        sampler: Any = getattr(self._data, "sampler", None)
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(self.lap)
        with self._rng(trainer, "start"):
            iterator = iter(self._data) if isinstance(self._data, DataLoader) else batches(self._data, "unlabelled")
        for position in range(self.position):
            with self._rng(trainer, position):
                next(iterator, None)
        return iterator

    def next(self, trainer: Trainer) -> Any:
        """On the device, through the transfer hooks that a training batch passes."""
        self._iterator = self._iterator or self._start(trainer)
        with self._rng(trainer, self.position):
            batch = next(self._iterator, None)
            if batch is not None:
                self.position += 1
                return _transferred(trainer, private_copy(batch))
        if not self.position:
            raise ValueError(
                "`unlabelled` gave no batch. It must be a loader or a data set that can be read repeatedly."
            )
        self._iterator, self.lap, self.position = None, self.lap + 1, 0
        return self.next(trainer)


def _transferred(trainer: Trainer, batch: Any) -> Any:
    datamodule = trainer.datamodule  # type: ignore[attr-defined]
    owner = datamodule if overrides(datamodule, "on_before_batch_transfer") else trainer.lightning_module
    batch = owner.on_before_batch_transfer(trainer.precision_plugin.convert_input(batch), 0)
    return trainer.strategy.batch_to_device(batch)
