"""The data of each seed: the same for all, or a fold of its own."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from torch import Tensor

from ..members import lightning_classes


def read_folds(folds: Iterable[Any], common: dict[str, Any], seeds: Sequence[int]) -> list[dict[str, Any]]:
    """Each fold as the arguments of ``Trainer.fit``. ``common`` are those that were given beside the folds."""
    if given := [name for name, value in common.items() if value is not None]:
        raise ValueError(f"`folds` holds each seed's data, so leave `{given[0]}` out.")
    if not isinstance(folds, Iterable):
        raise TypeError(f"`folds` must list the folds, each a pair of loaders or a data module; got {folds!r}.")
    data = [common | _arguments(fold, number) for number, fold in enumerate(folds)]
    if outside := [seed for seed in seeds if not 0 <= seed < len(data)]:
        raise ValueError(f"Seed s trains on `folds[s]`, and {len(data)} fold(s) have none for seed {outside[0]}.")
    return data


def _arguments(fold: Any, number: int) -> dict[str, Any]:
    if isinstance(fold, lightning_classes("LightningDataModule")):
        return {"datamodule": fold}
    if not isinstance(fold, tuple | list) or len(fold) != 2 or fold[0] is None:
        raise TypeError(
            f"Fold {number} must be a data module, or a pair `(train_loader, val_loader)` whose second part may be "
            f"None; got a {type(fold).__name__}."
        )
    first = fold[0][0] if isinstance(fold[0], list | range) and fold[0] else fold[0]
    if isinstance(first, np.ndarray | Tensor | Integral):
        raise TypeError(f"Fold {number} holds indices. Make loaders of them, as in `DataLoader(dataset[indices])`.")
    return {"train_dataloaders": fold[0], "val_dataloaders": fold[1]}
