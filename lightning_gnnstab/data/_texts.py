"""Millions of strings in Arrow's memory, where they take a fifth of a list's and are found without Python's help."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor


class Texts(Sequence[str]):
    """It reads like a list, and equals one with the same strings."""

    def __init__(self, strings: Any) -> None:
        import pyarrow as pa

        array = strings if isinstance(strings, pa.Array) else pa.array(strings, pa.large_string())
        self.array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array

    @classmethod
    def of_codes(cls, codes: np.ndarray, strings: Sequence[str]) -> Self:
        """Each of the few ``strings`` is kept once."""
        import pyarrow as pa

        return cls(pa.DictionaryArray.from_arrays(codes.astype(np.int32), cls(list(strings)).array))

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, place: Any) -> Any:
        return self.array[place].to_pylist() if isinstance(place, slice) else self.array[int(place)].as_py()

    def __iter__(self) -> Iterator[str]:
        return iter(self.array.to_pylist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Texts | list) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Texts({len(self):,} strings from {self[:3]})"

    def take(self, rows: Tensor) -> Self:
        return type(self)(self.array.take(rows.numpy()))

    def numbered(self) -> tuple[np.ndarray, list[str]]:
        """Each one's place among the different strings, and those."""
        encoded = self.array.dictionary_encode()
        return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist()

    def is_unique(self) -> bool:
        from pyarrow import system_memory_pool
        from pyarrow.compute import unique

        return len(unique(self.array, memory_pool=system_memory_pool())) == len(self)  # Arrow's own keeps what is freed

    def places_of(self, wanted: "Texts") -> Tensor:
        """-1 for one that is not here."""
        from pyarrow import system_memory_pool
        from pyarrow.compute import index_in

        places = index_in(wanted.array, self.array, memory_pool=system_memory_pool())
        return torch.from_numpy(places.fill_null(-1).to_numpy().astype(np.int64))
