"""What the running models answered at the last validation, so that their weights of then need not be asked again."""

from collections.abc import Hashable

from ..predictions import Raw

_MAX_BYTES = 2**26


class EarlierAnswers:
    """A key stands for a batch and for all that decides the answers but the weights; ``None`` for what is unknown."""

    def __init__(self) -> None:
        self._earlier: dict[Hashable, Raw] = {}
        self._latest: dict[Hashable, Raw] = {}
        self._bytes = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return EarlierAnswers, ()

    def exchange(self, key: Hashable, new: Raw) -> Raw | None:
        """Keep the new answers, and give the earlier ones for the same rows."""
        self._bytes += sum(raw.nbytes for _, raw in new if raw is not None)
        if key is not None and self._bytes <= _MAX_BYTES:
            self._latest[key] = new
        return self._earlier.get(key)

    def end_validation(self) -> None:
        self._earlier, self._latest, self._bytes = self._latest, {}, 0
