"""What the running models answered at the last validation, so that their weights of then need not be asked again."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from torch import Tensor

from ..model import Predictions

_MAX_BYTES = 2**26


class EarlierAnswers:
    """A key stands for a batch and for all that decides the answers but the weights; ``None`` for what is unknown."""

    def __init__(self) -> None:
        self._earlier: dict[Hashable, list[Tensor]] = {}
        self._latest: dict[Hashable, list[Tensor]] = {}
        self._bytes = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return EarlierAnswers, ()

    def exchange(self, key: Hashable, new: Sequence[Predictions]) -> list[Predictions] | None:
        """Keep the new answers, and give the earlier ones for the same rows."""
        self._bytes += sum(each.outputs.nbytes for each in new)
        if key is not None and self._bytes <= _MAX_BYTES:
            self._latest[key] = [each.outputs for each in new]
        if (earlier := self._earlier.get(key)) is None:
            return None
        return [replace(each, outputs=outputs) for each, outputs in zip(new, earlier, strict=True)]

    def end_validation(self) -> None:
        self._earlier, self._latest, self._bytes = self._latest, {}, 0
