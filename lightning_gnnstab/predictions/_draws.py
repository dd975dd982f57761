"""The models' outputs through one pass, and several passes of a loader that draws side by side."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..data import Items
from ..model import ModelAdapter, Rows, answers_differ, mean_output
from ._predictor import Predictor, Source
from ._reading import Reader
from ._running import Run
from ._served import FirstServings, drawn_among, keys_of, origin_of

_LOADERS = 2**10


class Draw:
    """One pass."""

    def __init__(self, reader: Reader, sides: Sequence[Predictor], items: Items, *, keeps_negatives: bool) -> None:
        self._reader, self._sides, self._items, self._keeps_negatives = reader, sides, items, keeps_negatives
        self._servings, self._outputs = FirstServings(), dict[Source, list[Tensor]]()
        self._keys: list[Tensor | None] = []
        self._num_rows = self.num_negatives = 0

    def add(self, run: Run) -> Rows:
        """Returns the rows that are kept."""
        reader = self._reader
        found = self._servings.of(reader.rows(run, unlabelled=True, side=next(s for s in self._sides if s.live)))
        if not self._keeps_negatives and bool((drawn := drawn_among(found)).any()):
            found, self.num_negatives = found.keeping(~drawn), self.num_negatives + int(drawn.sum())
        for side in self._sides:
            ran = [raw for _, raw in reader.raw(run, side, found) if raw is not None]
            # Members may be stacked in one batch and go in turn in the next.
            for source, own in zip(side.live, (own for raw in ran for own in raw), strict=True):
                self._outputs.setdefault(source, []).append(own)
        self._keys.append(self._keys_of(found))
        self._num_rows += found.num_rows
        return found

    def _keys_of(self, found: Rows) -> Tensor | None:
        if (keys := keys_of(found)) is None:
            return found.rows.cpu() + self._num_rows if self._items.has_order else None
        origin, origins = origin_of(found), self._items.origins
        return keys * _LOADERS + (origins.index(origin) if origin in origins else 0)

    @property
    def is_empty(self) -> bool:
        return not self._outputs

    @property
    def keys(self) -> Tensor | None:
        """They name the same item in another pass, unless they are negative. Some loaders have none."""
        known = [keys for keys in self._keys if keys is not None]
        return torch.cat(known) if known and len(known) == len(self._keys) else None

    def has(self, source: Source) -> bool:
        return source in self._outputs

    def outputs(self, source: Source) -> Tensor:
        return torch.cat(self._outputs[source])

    def width(self, source: Source) -> int:
        return self._outputs[source][-1].size(1)

    def beside(self, main: "Draw", source: Source) -> Tensor:
        """The outputs for the rows of ``main``; NaN for those that this pass did not serve."""
        own, wanted, like = self.keys, main.keys, main.outputs(source)
        if own is None or wanted is None or not len(own) or self.width(source) != like.size(1):
            return torch.full_like(like, math.nan)
        own, order = own.sort(stable=True)
        places = torch.searchsorted(own, wanted).clamp(max=len(own) - 1)
        is_missing = (own[places] != wanted) | (wanted < 0)
        return self.outputs(source)[order[places]].masked_fill(is_missing.unsqueeze(1), math.nan)


def mean_of_draws(outputs: Sequence[Tensor], adapter: ModelAdapter) -> Tensor:
    """For each row, of the draws that have it. Classes are averaged as probabilities."""
    if len(outputs) == 1:
        return outputs[0]
    every, mean = torch.stack(list(outputs)), outputs[0].clone()
    is_missing = every.isnan().all(2)
    counts, order = (~is_missing).sum(0), is_missing.byte().argsort(dim=0, stable=True)
    for count in (count for count in counts.unique().tolist() if count):
        rows = (counts == count).nonzero().flatten()
        served = list(every[order[:count, rows], rows])
        mean[rows] = mean_output(served, [adapter.output] * count, torch.full((count,), 1 / count), adapter)
    return mean


def shows_noise(first: Tensor, second: Tensor) -> bool:
    """Whether another draw changed any output."""
    is_served = ~second.isnan().all(-1)
    return answers_differ(first[is_served], second[is_served])
