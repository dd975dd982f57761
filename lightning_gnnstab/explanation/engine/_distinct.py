"""Finding equal rows through int64 keys, on the CPU."""

import numpy as np
import torch
from torch import Tensor

from ...numerics import GAMMA, top_bits


def float_keys(values: Tensor) -> Tensor:
    """Keys that are equal only where the floats are, and that differ in their low bits."""
    bits = values.double().view(torch.long)
    return bits ^ top_bits(bits, 28)


def pair_keys(numbers: Tensor, keys: Tensor) -> Tensor:
    """One key for a row's number and another key."""
    return torch.add(keys, numbers, alpha=GAMMA)  # 2^64 over the golden ratio: its multiples stay far apart


def multiset_keys(numbers: Tensor, receiver: Tensor, elements: Tensor, kinds: int) -> Tensor:
    """One key for each of ``numbers`` and the ``elements``, from 0 to ``kinds``, that it receives in any order."""
    # The codes must be truly random. SplitMix's have relations like code(2i) = 2 code(i), which sums confuse.
    codes = torch.from_numpy(np.random.PCG64(0).random_raw(kinds).view(np.int64))
    return numbers.scatter_add(0, receiver, codes.index_select(0, elements))


def flagged(flags: Tensor) -> Tensor:
    """``flags.nonzero()``, which NumPy does several times faster."""
    return torch.from_numpy(np.flatnonzero(flags.numpy()))


def distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The position of one element for each distinct key, and which of those each element equals.

    A hash table on the low bits is several times faster than the sort in ``unique``, which settles collisions.
    """
    values = keys.numpy()
    table = np.full(2 ** max(len(values).bit_length() - 1, 0), -1)
    slot = values & (len(table) - 1)
    table[slot] = np.arange(len(values))
    taken = np.flatnonzero(table >= 0)
    first = table[taken]
    table[taken] = np.arange(len(taken))
    number = table[slot]
    collided = np.flatnonzero(values[first][number] != values)
    _, others, which = np.unique(values[collided], return_index=True, return_inverse=True)
    number[collided] = len(first) + which
    return torch.from_numpy(np.concatenate([first, collided[others]])), torch.from_numpy(number)
