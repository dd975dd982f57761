"""The loaders of a Lightning loop, and which part of a step's batch comes from which."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from lightning.fabric.utilities.data import sized_len
from lightning.pytorch import Trainer

from .._compat import loaders_in_use
from ._samplers import Sampler


class Loaders:
    """Those of the running loop, flattened and numbered as Lightning does."""

    def __init__(self, trainer: Trainer) -> None:
        combined, self._mode = loaders_in_use(trainer)
        self.each: list[Any] = combined.flattened
        self._nested = combined.iterables

    def check(self, owner: str) -> None:
        """Refuse loaders whose items could not each be counted once."""
        if any(hasattr(loader, "flattened") for loader in self.each):
            raise NotImplementedError(
                f"{owner} cannot tell the loaders of a CombinedLoader that stands among other loaders. Put them all "
                "into one CombinedLoader; it takes nested lists and dicts."
            )
        if self._cycles and None in map(sized_len, self.each):
            raise NotImplementedError(
                f"{owner} cannot tell when a loader without a length starts again in the mode 'max_size_cycle', and "
                "would count its items twice. Give it a `__len__`, or use the mode 'max_size' or 'sequential'."
            )

    @property
    def are_combined(self) -> bool:
        """Whether a step takes a container with a batch of each."""
        return self._mode != "sequential"

    @property
    def _cycles(self) -> bool:
        return self._mode == "max_size_cycle" and len(self.each) > 1

    def split(self, batch: Any, batch_idx: int, dataloader_idx: int) -> dict[int, Any]:
        """Each loader's part of the batch, by its number. One that has run out or started again has none."""
        if self._mode == "sequential":
            return {dataloader_idx: batch}
        return {
            number: part
            for number, part in enumerate(self._parts(self._nested, batch))
            if part is not None and not (self._cycles and batch_idx >= (sized_len(self.each[number]) or batch_idx + 1))
        }

    def _parts(self, nested: Any, batch: Any) -> Iterator[Any]:
        if any(nested is loader for loader in self.each):
            yield batch
            return
        by_key = isinstance(nested, Mapping)
        keys = list(nested if by_key else range(len(nested)))
        alike = isinstance(batch, Mapping) and batch.keys() >= nested.keys() if by_key else _is_row(batch, len(keys))
        if not alike:
            raise TypeError(
                f"The loaders are combined in a {type(nested).__name__} of {len(keys)}, but the batch is a "
                f"{type(batch).__name__} of another form, so its parts cannot be told apart. Merge them in the step "
                "and not in a transfer hook; for training batches, pass `train_graphs=` instead."
            )
        for key in keys:
            yield from self._parts(nested[key], batch[key])


def _is_row(batch: Any, length: int) -> bool:
    return isinstance(batch, list | tuple) and len(batch) == length


class Located:
    """Lets the batches of the running loop know their place in the whole graph, from now until ``close``.

    Workers have started before any hook, so the parts that they cut stay without their nodes' numbers.
    """

    def __init__(self, loaders: Loaders, known: dict[int, tuple[Any, Sampler | None]]) -> None:
        """``known`` keeps what was found out about each loader for later loops."""
        self._stack, self._loaders = ExitStack(), loaders
        for loader in (loader for loader in loaders.each if id(loader) not in known):
            known[id(loader)] = loader, Sampler.of(loader)
        self.samplers = [known[id(loader)][1] for loader in loaders.each]
        for sampler in (each for each in self.samplers if each and each.needs_numbers):
            self._stack.enter_context(sampler.numbering())

    def split(self, batch: Any, batch_idx: int, dataloader_idx: int) -> dict[int, Any]:
        parts = self._loaders.split(batch, batch_idx, dataloader_idx)
        return {at: part if (own := self.samplers[at]) is None else own.located(part) for at, part in parts.items()}

    def close(self) -> None:
        self._stack.close()
