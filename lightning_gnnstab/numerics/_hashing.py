"""Random numbers as a function of content, so that they do not depend on batch, rank or device."""

import hashlib

import torch
from torch import Tensor

from ._segments import wide_float

# SplitMix64 (Steele, Lea and Flood 2014), its constants written as signed integers.
GAMMA = 0x9E3779B97F4A7C15 - 2**64
_FIRST = 0xBF58476D1CE4E5B9 - 2**64
_SECOND = 0x94D049BB133111EB - 2**64
_ORDER_BITS = 36


def derive(*parts: object) -> int:
    """A 63-bit number that depends on every part, the same in every process."""
    digest = hashlib.blake2b(" ".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def top_bits(values: Tensor, bits: int) -> Tensor:
    return (values >> (64 - bits)) & (2**bits - 1)


def mix(state: Tensor, *parts: Tensor | int) -> Tensor:
    """Hash int64 values together, element by element and with broadcasting."""
    for part in parts:
        state = state * GAMMA + part
        state = (state ^ top_bits(state, 34)) * _FIRST
        state = (state ^ top_bits(state, 37)) * _SECOND
        state = state ^ top_bits(state, 33)
    return state


def row_keys(values: Tensor) -> Tensor:
    """``[rows]``: equal for equal rows. Floats count to single precision."""
    rows = values.unsqueeze(-1).flatten(1)
    bits = rows.float().contiguous().view(torch.int32) if rows.is_floating_point() else rows
    return (bits * mix(torch.arange(rows.size(1), device=rows.device), 2)).sum(1)


def uniform(hashes: Tensor) -> Tensor:
    """Numbers strictly between 0 and 1, the same on every device."""
    return (top_bits(hashes, 23).to(wide_float(hashes.device)) + 0.5) / 2**23


def shuffled(hashes: Tensor, segment: Tensor) -> Tensor:
    """The order that keeps segments together and sorts each by hash."""
    return ((segment << _ORDER_BITS) | top_bits(hashes, _ORDER_BITS)).argsort(stable=True)
