"""Running one member's own code once more, seeing what that changes, and taking all of it back."""

import io
import logging
import operator
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import partial
from itertools import islice
from types import CellType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, Dataset
from torchmetrics import Metric

from ..._compat import BUFFERS, CHILDREN, PARAMETERS, gradient_hooks, stacked_values
from ...identity import CONSTANTS, SMALL, contents_of, is_opaque, methods_of, outside_variables, users_classes
from ...numerics import ONE_AT_A_TIME
from ._layer import entries_of
from ._per_member import Deferred
from ._refusal import CannotStack
from ._rules import memory_of

_CONTAINERS = (dict, list, deque, set)
_LAST_ITEMS, _DEPTH_INSIDE, _DEPTH_OUTSIDE = 64, 32, 4


def parts_by_path(root: Any, path: str = "", *, layers: bool = True, depth: int = _DEPTH_INSIDE) -> dict[str, Any]:
    """All that a value leads to, and itself. Of a long container, only the last items: a step adds to its end."""
    found, seen, queue = {}, set(), deque([(path, root, depth)])
    while queue:
        path, value, left = queue.popleft()
        found[path] = value
        is_empty = isinstance(value, _CONTAINERS) and not value
        if not left or is_empty or isinstance(value, (Tensor, *CONSTANTS)) or id(value) in seen:
            continue
        seen.add(None if isinstance(value, tuple) else id(value))
        for name, part in _parts(value, layers):
            inner = f"{path}.{name}".lstrip(".") if isinstance(name, str) else f"{path}[{name}]"
            queue.append((inner, part, left - 1))
    return found


def _parts(value: Any, layers: bool) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, nn.Module):
        return entries_of(vars(value)).items() if layers else ()
    if isinstance(value, dict):
        return islice(reversed(value.items()), 16 * _LAST_ITEMS)
    if isinstance(value, list | tuple | deque):
        return [(index, value[index]) for index in range(len(value))[-_LAST_ITEMS:]]
    is_closed = is_opaque(value) or isinstance(value, np.ndarray | Dataset | DataLoader)
    return () if is_closed else (contents_of(value, _LAST_ITEMS) or {}).items()


class _KeptTensor:
    """Its content is compared, since a write through ``.data`` or by BatchNorm's kernel leaves no other mark."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.memory, self.values = tensor, tensor.data, tensor.detach().clone()
        self.requires_grad, self.grad = tensor.requires_grad, tensor.grad if tensor.is_leaf else None

    def now(self) -> Tensor:
        now = self.tensor.detach()
        return self.values if now.dtype == self.values.dtype and torch.equal(now, self.values) else now.clone()

    def put_back(self) -> None:
        tensor = self.tensor
        if memory_of(tensor) != memory_of(self.memory) or tensor.shape != self.memory.shape:
            tensor.data = self.memory
        if not torch.equal(self.memory, self.values):
            with torch.inference_mode():
                self.memory.copy_(self.values)
        if tensor.is_leaf and tensor.requires_grad != self.requires_grad:
            tensor.requires_grad = self.requires_grad
        if tensor.is_leaf and tensor.grad is not self.grad:
            tensor.grad = self.grad


def _refill(container: Any, contents: Any) -> None:
    now, earlier = ([*each, *each.values()] if isinstance(each, dict) else each for each in (container, contents))
    if len(now) != len(earlier) or not all(map(operator.is_, now, earlier)):
        container.clear()
        (container.extend if isinstance(container, list | deque) else container.update)(contents)


def _reassign(owner: type | CellType, name: str, value: Any) -> None:
    if getattr(owner, name, value) is not value:
        setattr(owner, name, value)


def _is_stray(value: Any) -> bool:
    return isinstance(value, Deferred) or (isinstance(value, Tensor) and stacked_values(value) is not None)


def _refuse_strays(outside: dict[str, Any]) -> None:
    """What a stacked call has left outside the members means nothing there. Lists are rid of it."""
    if path := next((path for path, value in outside.items() if _is_stray(value)), None):
        for items in (value for value in outside.values() if isinstance(value, list)):
            while (
                items
                and not isinstance(items[-1], list)
                and any(map(_is_stray, parts_by_path(items[-1], layers=False, depth=1).values()))
            ):
                items.pop()
        raise CannotStack(f"a value that differs between members is put into `{path}`, outside them")


@contextmanager
def _silence() -> Iterator[None]:
    with ONE_AT_A_TIME, redirect_stdout(io.StringIO()):  # both belong to the whole process
        level = logging.root.manager.disable
        logging.disable()
        try:
            yield
        finally:
            logging.disable(level)


class Trial:
    """A member as it is now, with the globals that its methods name.

    Args:
        member: The member.
        stacked: Those of its tensors that a stacked call may write to. Any other large one is data, and not copied.
        others: Further named objects that its code can reach, such as the data module.
    """

    def __init__(self, member: nn.Module, stacked: Iterable[Tensor], others: Iterable[tuple[str, Any]] = ()) -> None:
        self._member, self._stacked = member, set(map(id, stacked))
        self._tensors: dict[int, _KeptTensor] = {}
        self._ways_back: list[Callable[[], Any]] = []
        self._parts = parts_by_path(member)
        for value in self._parts.values():
            self._keep(value)
        outside = parts_by_path(dict(others) | self._keep_variables(), layers=False, depth=_DEPTH_OUTSIDE)
        _refuse_strays(outside)
        for value in outside.values():
            self._keep(None if isinstance(value, nn.Module) else value)

    def _keep(self, value: Any) -> None:
        if isinstance(value, _CONTAINERS):
            self._ways_back.append(partial(_refill, value, dict(value) if isinstance(value, dict) else list(value)))
        elif isinstance(value, Tensor):
            is_kept = memory_of(value) and (value.numel() <= SMALL or id(value) in self._stacked)
            if is_kept and id(value) not in self._tensors:
                self._tensors[id(value)] = _KeptTensor(value)
                self._keep(vars(value))
        elif isinstance(value, np.ndarray):
            if value.size <= SMALL and value.flags.writeable:
                self._ways_back.append(partial(np.copyto, value, value.copy()))
        elif isinstance(value, nn.Module):
            for entries in (vars(value), *(vars(value)[name] for name in (PARAMETERS, BUFFERS, CHILDREN))):
                self._keep(entries)
        elif not isinstance(value, CONSTANTS) and hasattr(value, "__dict__") and not is_opaque(value):
            self._keep(vars(value))

    def _keep_variables(self) -> dict[str, Any]:
        """Keep the class attributes of the user's layers, and what their code takes from outside; give the values."""
        values: dict[int, tuple[str, Any]] = {}
        functions: list[FunctionType] = []
        for cls in dict.fromkeys(cls for layer in self._member.modules() for cls in users_classes(layer)):
            plain = {k: v for k, v in vars(cls).items() if k[:2] != "__" and not hasattr(type(v), "__get__")}
            self._ways_back += [partial(_reassign, cls, name, value) for name, value in plain.items()]
            values |= {id(value): (name, value) for name, value in plain.items()}
            functions += methods_of(cls).values()
        for function in functions:  # it grows by the helpers that they call
            cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
            for name, value in outside_variables(function).items():
                in_cell = partial(_reassign, cells[name], "cell_contents", value) if name in cells else None
                self._ways_back.append(in_cell or partial(function.__globals__.update, {name: value}))
                values[id(value)] = name, value
                is_helper = isinstance(value, FunctionType) and (in_cell or value.__module__ == function.__module__)
                if is_helper and value not in functions:
                    functions.append(value)
        named: dict[str, Any] = {}
        for name, value in values.values():
            named[f"{name}#{len(named)}" if name in named else name] = value
        return named

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Meanwhile nothing is printed, no hook sees a gradient, and no metric waits for other ranks."""
        hooks = [(own, dict(own)) for kept in self._tensors.values() if (own := gradient_hooks(kept.tensor))]
        try:
            for own, _ in hooks:
                own.clear()
            for metric in (part for part in self._parts.values() if isinstance(part, Metric)):
                metric.distributed_available_fn = bool
            with _silence():
                yield
        finally:
            for way_back in (*self._ways_back, *(kept.put_back for kept in self._tensors.values())):
                way_back()
            for own, entries in hooks:
                own.update(entries)
            torch.clear_autocast_cache()  # it holds casts of the weights as they were meanwhile

    def before(self) -> dict[str, Any]:
        """The earlier values of the member's tensors and numbers, under the names that :meth:`state` gives them."""
        kept = self._tensors
        return {f"`{path}`": kept[id(v)].values if id(v) in kept else v for path, v in self._parts.items()}

    def state(self, without: Container[str]) -> dict[str, Any]:
        """The member's tensors, attributes and flags as they are now, ``without`` the attributes that it was lent."""
        parts = {path: value for path, value in parts_by_path(self._member).items() if path not in without}
        state = {}
        stayed = {path for path, value in parts.items() if self._parts.get(path) is value}
        owners = {memory_of(parts[path]): path for path in sorted(stayed) if isinstance(parts[path], Tensor)}
        for path, value in parts.items():
            state[f"`{path}`"] = (
                self._tensors[id(value)].now() if id(value) in self._tensors else copied(value, path in stayed)
            )
            if isinstance(value, Tensor) and not is_lazy(value):
                state[f"`{path}.requires_grad`"] = value.is_leaf and value.requires_grad
                state |= {f"`{path}.{name}`": part for name, part in vars(value).items() if isinstance(part, CONSTANTS)}
                if path not in stayed and (memory := memory_of(value)) and memory in owners:
                    state[f"whether `{path}` is a view of `{owners[memory]}`"] = True
        return state


def copied(value: Any, is_old: bool = False) -> Any:
    """What is compared of one of the values that :func:`parts_by_path` finds."""
    if isinstance(value, Tensor):
        return value if is_old else value.detach().clone()
    if isinstance(value, np.ndarray):
        return value.copy() if value.size <= SMALL else value
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, Mapping | list | tuple | deque):
        return f"{len(value)} items"
    return value if is_old or isinstance(value, CONSTANTS) else type(value).__name__


def named_parts(value: Any, name: str) -> dict[str, Any]:
    """A result of a call, in the form of :meth:`Trial.state`."""
    parts = parts_by_path(value, "_", layers=False).items()
    return {name + (f" at `{path[1:].lstrip('.')}`" if path[1:] else ""): copied(part) for path, part in parts}
