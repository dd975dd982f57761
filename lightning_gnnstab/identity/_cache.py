"""What has been worked out for a batch, kept for the next call. Keys are made of digests of content."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, is_dataclass
from threading import RLock
from typing import Any, TypeVar

from torch import Tensor

from .._compat import version_of
from .._shortcuts import shortcuts_allowed
from ..graph import LazyMatrix, stored_tensors
from ._walk import Parts, contents_of, is_opaque, walk

MAX_CACHED_BYTES = 2**28
_BYTES_OF_AN_ENTRY = 2**14  # so that entries without tensors are bounded too
T = TypeVar("T")


def _contents(value: Any) -> Parts:
    """The quick test comes first, since nearly all that is kept is made of plain containers and dataclasses."""
    is_plain = isinstance(value, dict | list | tuple) or is_dataclass(type(value))
    return contents_of(value) if is_plain or not is_opaque(value) else None


def _tensors_in(value: Any) -> Iterator[Tensor]:
    for _, part, _ in walk([("", value)], _contents):
        if isinstance(part, Tensor):
            yield from _tensors_in(vars(part)) if isinstance(part, LazyMatrix) else stored_tensors(part)


@dataclass
class _Entry:
    value: Any
    tag: Hashable

    def __post_init__(self) -> None:
        self._tensors = list(_tensors_in(self.value))
        self._marks = self._marks_now()
        self.storages = {id(storage): storage for storage in map(Tensor.untyped_storage, self._tensors)}

    def _marks_now(self) -> list[Any]:
        return [(each.is_inference() or version_of(each), each.requires_grad) for each in self._tensors]

    def is_intact(self) -> bool:
        """A user's explainer or score may have written to what it was given."""
        return self._marks_now() == self._marks


class _Cache:
    """The entries that were used longest ago go first. Memory that several hold counts once."""

    def __init__(self) -> None:
        self.entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self.size, self.lock = 0, RLock()
        self._holders: Counter[int] = Counter()

    def add(self, key: Hashable, entry: _Entry) -> None:
        self.drop(key)
        if sum(storage.nbytes() for storage in entry.storages.values()) > MAX_CACHED_BYTES // 2:
            return
        self.entries[key] = entry
        self.size += _BYTES_OF_AN_ENTRY + self._bytes_of_it_alone(entry, 0)
        self._holders.update(entry.storages.keys())
        while self.size > MAX_CACHED_BYTES:
            self.drop(next(iter(self.entries)))

    def drop(self, key: Hashable) -> None:
        if (entry := self.entries.pop(key, None)) is not None:
            self.size -= _BYTES_OF_AN_ENTRY + self._bytes_of_it_alone(entry, 1)
            for name in entry.storages:
                self._holders[name] -= 1
                if not self._holders[name]:
                    del self._holders[name]

    def _bytes_of_it_alone(self, entry: _Entry, holders: int) -> int:
        return sum(storage.nbytes() for name, storage in entry.storages.items() if self._holders[name] == holders)


_CACHE = _Cache()


def recall(key: Hashable, tag: Hashable = None) -> Any:
    """What :func:`remember` was given with this key and tag, or ``None``."""
    with _CACHE.lock:
        entry = _CACHE.entries.get(key)
        if entry is None or entry.tag != tag or not entry.is_intact() or not shortcuts_allowed():
            return None
        _CACHE.entries.move_to_end(key)
        return entry.value


def remember(key: Hashable, value: Any, tag: Hashable = None) -> None:
    """It replaces the key's value of any other tag. The key ``None`` stands for what cannot be known again."""
    if key is not None and shortcuts_allowed():
        with _CACHE.lock:
            _CACHE.add(key, _Entry(value, tag))


def cached(key: Hashable, compute: Callable[[], T]) -> T:
    """The value must hold no model, and no tensor of the user's."""
    found = recall(key)
    if found is None:
        remember(key, found := (compute(),))
    return found[0]


def clear_cache() -> None:
    """Free the memory that scoring keeps between calls, which is at most 256 MiB.

    It holds crops, samples and the results of checks. A changed graph or model is noticed without this.
    """
    with _CACHE.lock:
        for key in list(_CACHE.entries):
            _CACHE.drop(key)
