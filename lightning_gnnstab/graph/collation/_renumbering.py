"""Keeping attributes that number nodes or edges right when some of those are gone or moved."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ._irregular import Irregular, by_row

_BEYOND_ALL = torch.iinfo(torch.long).max


class Renumbering:
    """Element i of the new graphs lies in ``graph[i]``, and had the number ``old[i]`` inside it."""

    def __init__(self, graph: Tensor, ptr: Tensor, old: Tensor) -> None:
        self._ptr = ptr
        self._keys, self._new = torch.cat([(graph << 32) + old, graph.new_tensor([_BEYOND_ALL])]).sort()

    def __call__(self, numbers: Tensor, graph: Tensor) -> tuple[Tensor, Tensor]:
        """The new numbers, 0 for what is gone, and ``[rows]`` whether all that a row names is still there."""
        wanted = (by_row(graph << 32, numbers) + numbers).contiguous()
        place = torch.searchsorted(self._keys, wanted)
        found, is_blank = self._keys[place] == wanted, numbers < 0  # -1 is a common mark for "none"
        new = (self._new[place] - by_row(self._ptr[graph], numbers)).where(found, 0).to(numbers.dtype)
        return new.where(~is_blank, numbers), (found | is_blank).unsqueeze(-1).flatten(1).all(1)


def renumber_ragged(
    irregular: Irregular, names: list[str], renumber: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
) -> Irregular:
    """A row that names something gone is dropped, and so are the rows beside it, such as its features."""
    ragged, keep = dict(irregular.ragged), dict[str, Tensor]()
    for name in (name for name in names if name in ragged):
        pointing = ragged[name]
        rows, intact = renumber(pointing.rows, pointing.graph)
        ragged[name] = replace(pointing, rows=rows)
        for other, value in ragged.items():
            # Two edge sets may be equally long by chance. Flat ones are the columns of one table, as DimeNet's are.
            is_own_set = other in names and value.rows.dim() > 1
            if other == name or (not is_own_set and torch.equal(value.sizes, pointing.sizes)):
                keep[other] = intact & keep.get(other, intact)
    return replace(irregular, ragged=ragged | {name: ragged[name].keeping(kept) for name, kept in keep.items()})
