"""Digests of what a batch holds, whole or graph by graph, so that an unchanged input can be known again."""

import pickle
from collections import defaultdict
from collections.abc import Container
from functools import lru_cache
from itertools import pairwise
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils.hooks import RemovableHandle
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.data import Data, HeteroData
from xxhash import xxh3_128, xxh3_128_digest

from .._compat import collated_offsets_of, collated_slices_of
from ..graph import WIDE, dense, stored_tensors, with_tensors
from ._cache import cached
from ._walk import CONSTANTS, Parts, contents_of, is_opaque, leaves_of, parts_of, walk

_MADE_BY_COLLATION = ("batch", "ptr", "num_nodes")
_LARGE = 2**22
_WORTH_HASHING, _BLOCK, _BLOCKS_AT_ONCE = 2**18, 2**12, 2**14
_OF_KEPT_COPIES = WeakIdKeyDictionary()


@lru_cache(maxsize=16)
def _multipliers(width: int, device: torch.device) -> Tensor:
    return torch.empty(width, dtype=torch.long).random_(generator=torch.Generator().manual_seed(0)).to(device) | 1


def row_hashes(matrix: Tensor) -> Tensor:
    """A multilinear hash of each row's bits. Two rows that differ collide with a chance of about 2⁻³²."""
    words = matrix.contiguous().view(torch.int32 if matrix.element_size() >= 4 else torch.uint8)
    return (words * _multipliers(words.size(1), words.device)).sum(1)


def _on_host(tensor: Tensor) -> np.ndarray:
    """With the rows of the tensor. Wide ones are hashed on their accelerator, which is faster than fetching them."""
    tensor = tensor.detach()
    if not tensor.is_cpu and tensor.dim() == 2 and tensor.size(1) >= WIDE and tensor.is_floating_point():
        tensor = row_hashes(tensor)
    tensor = tensor.as_subclass(Tensor) if type(tensor) is not Tensor else tensor
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _pickled(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return None


def _flat_bytes(tensor: Tensor) -> Tensor:
    flat = tensor.detach().as_subclass(Tensor).reshape(-1)
    return (flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)).view(torch.uint8)


def _condensed(content: Tensor) -> Tensor:
    """A hash for each block of the bytes, and then the bytes that fill no block."""
    content = content.clone() if content.storage_offset() % 4 else content
    blocks, rest = content.tensor_split([len(content) // _BLOCK * _BLOCK])
    hashes = [row_hashes(part) for part in blocks.view(torch.int32).view(-1, _BLOCK // 4).split(_BLOCKS_AT_ONCE)]
    return torch.cat([*(each.view(torch.uint8) for each in hashes), rest])


def _bytes_of(tensor: Tensor) -> Any:
    """All but a little is hashed on its accelerator, which is faster than fetching it."""
    content = _flat_bytes(tensor)
    return (content if content.is_cpu or len(content) < _WORTH_HASHING else _condensed(content)).numpy(force=True).data


def _digest_of_large(tensor: Tensor) -> bytes:
    return _OF_KEPT_COPIES.get(tensor) or xxh3_128_digest(_bytes_of(tensor))


def digest_of_batch(batch: Any, names: Container[str] | None = None) -> bytes | None:
    """``None`` if the batch holds something whose content cannot be read. Small tensors take one transfer together.

    Equal content on another kind of device may have another digest.
    """
    digest, small = xxh3_128(), defaultdict(list)
    for leaf in leaves_of(batch, names):
        is_tensor = isinstance(leaf, Tensor)
        described = _pickled((leaf.dtype, tuple(leaf.shape), str(leaf.layout)) if is_tensor else leaf)
        if described is None:
            return None
        digest.update(described)
        for part in stored_tensors(leaf) if is_tensor else ():
            if part.nbytes >= _LARGE:
                digest.update(_digest_of_large(part))
            elif part.numel():
                small[part.device].append(_flat_bytes(part))
    for parts in small.values():
        digest.update(_bytes_of(torch.cat(parts)))
    return digest.digest()


def digest_of_content(value: Any, outside: Container[int] = ()) -> str:
    """Of all that can be seen of any value, the same in every process and on every device.

    Code, loggers and the objects whose ids are in ``outside`` count by their names. What a closure or a bound method
    holds counts too.
    """

    def is_named(part: Any) -> bool:
        return id(part) in outside or is_opaque(part) or isinstance(part, RemovableHandle)  # it has a running number

    def inside(part: Any) -> Parts:
        if isinstance(part, MethodType | CellType) or (isinstance(part, FunctionType) and "<" in part.__qualname__):
            return {name: held for name, held in (parts_of(part) or {}).items() if name != "code"}
        return None if is_named(part) else contents_of(part)

    digest = xxh3_128()
    numbers: dict[int, int] = {}
    for path, part, parts in walk([("", value)], inside):
        digest.update(f"{path}:{getattr(part, '__name__', '') if is_opaque(part) else ''}=".encode(errors="replace"))
        if isinstance(part, Tensor):
            for tensor in [] if is_lazy(part) or id(part) in outside else stored_tensors(part):
                digest.update(f"{tensor.dtype}{list(part.shape)}".encode())
                digest.update(_bytes_of(tensor.cpu()))
        elif isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(repr(part.tolist()).encode() if part.dtype.hasobject else part.tobytes())
        elif isinstance(part, (*CONSTANTS, set, frozenset)):
            shown = sorted(map(digest_of_content, part)) if isinstance(part, set | frozenset) else part
            digest.update(f"{type(part).__name__} {shown!s}".encode(errors="replace"))
        elif id(part) in numbers:
            digest.update(b"%d" % numbers[id(part)])
        else:
            numbers[id(part)] = len(numbers)
            is_closed = parts is None and not is_named(part)
            digest.update(type(part).__name__.encode() + ((is_closed and _pickled(part)) or b""))
    return digest.hexdigest()


def kept_copy(batch: Any) -> Any:
    """A private copy that nobody may write to. One copy of a large tensor serves as long as its content recurs."""

    def copied(value: Tensor) -> Tensor:
        if type(value) is not Tensor or value.layout != torch.strided or value.nbytes < _LARGE:
            return value.clone()
        if value in _OF_KEPT_COPIES:
            return value
        digest = _digest_of_large(value)
        with torch.inference_mode(False):
            kept = cached(("copy", digest, value.shape, value.dtype, value.device), value.detach().clone)
        _OF_KEPT_COPIES[kept] = digest
        return kept

    return with_tensors(batch, copied)


def digests_of_graphs(batch: Any, names: Container[str] | None = None) -> list[bytes] | None:
    """One for each graph that PyG collated, the same in any batch. ``None`` where the batch cannot be taken apart."""
    if not isinstance(batch, Data | HeteroData) or not all("ptr" in store for store in batch.node_stores):
        return None
    columns: list[list[bytes]] = []
    layout: list[Any] = [batch.metadata() if isinstance(batch, HeteroData) else None]
    for store in batch.stores:
        slices, offsets = collated_slices_of(store), collated_offsets_of(store)
        if "ptr" in store:
            columns.append([b"%d," % (end - start) for start, end in pairwise(store["ptr"].tolist())])
        for key, value in store.items():
            if (names is not None and key not in names) or (key not in slices and key.endswith(_MADE_BY_COLLATION)):
                continue
            if not isinstance(slices.get(key), Tensor):
                return None
            if isinstance(value, Tensor):
                dim = batch.__cat_dim__(key, value, store) or 0
                column = _of_slices(value, dim, slices[key].numpy(force=True), offsets.get(key))
                layout.append((key, value.dtype, value.shape[:dim], value.shape[dim:][1:]))
            else:
                column = _of_items(value)
                layout.append(key)
            if column is None:
                return None
            columns.append(column)
    if len({len(column) for column in columns}) != 1:
        return None
    columns.append([xxh3_128_digest(repr(layout).encode())] * len(columns[0]))
    return [xxh3_128_digest(b"".join(parts)) for parts in zip(*columns, strict=True)]


def _of_items(values: Any) -> list[bytes] | None:
    pickled = [_pickled(value) for value in values] if isinstance(values, list) else [None]
    return None if None in pickled else [xxh3_128_digest(each) for each in pickled if each]


def _of_slices(value: Tensor, dim: int, starts: np.ndarray, offsets: Any) -> list[bytes] | None:
    """Of each graph's rows, without the offsets that collation added to the numbers of nodes."""
    if value.layout != torch.strided or not value.dim() or starts.ndim != 1 or value.size(dim) != starts[-1]:
        return None
    rows = _on_host(dense(value).movedim(dim, 0))
    rows = rows.reshape(len(rows), rows[:1].size)
    if isinstance(offsets, Tensor) and len(rows) and (shifts := offsets.numpy(force=True)).any():
        shifts = shifts.reshape(len(shifts), -1)
        if shifts.shape[1] not in (1, rows.shape[1]):
            return None
        rows = rows - shifts.repeat(np.diff(starts), 0)
    content = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
    bounds = (starts * (rows.shape[1] * rows.itemsize)).tolist()
    return [xxh3_128_digest(content[start:end]) for start, end in pairwise(bounds)]
