"""Hashes of models, data and settings that are the same in every process, and change with what they would do."""

import dis
import hashlib
import importlib
import logging
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import Dataset, IterableDataset
from torch.utils.hooks import RemovableHandle
from torch_geometric.data import Data
from torch_geometric.inspector import Inspector

from .._compat import own_parameters
from ..graph import dense

_FRAMEWORKS = {"lightning", "lightning_gnnstab", "pytorch_lightning", "torch", "torch_geometric"}
_INSTALLED = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
_BYSTANDERS = (Trainer, Logger, logging.Logger, RemovableHandle, Inspector)
_NOT_IN_TRAINING = ("test_step", "test_dataloader", "predict_step", "predict_dataloader")
_NOT_BEHAVIOUR = ("__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "__annotations__")


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


class Fingerprinter:
    """Follows objects to their attributes, and the user's classes to their code and all that the code names.

    Comments and layout do not count. A library's code counts by its name.

    Args:
        own: Classes whose packages are the user's even if they are installed.

    Attributes:
        globals: The variables that the code reads, as (module, name). They are not part of its hash.
    """

    def __init__(self, *own: type) -> None:
        self._own = {_package(cls.__module__) for cls in own}
        self._open: set[int] = set()
        self._code: dict[Any, str] = {}
        self.globals: set[tuple[str, str]] = set()

    def __call__(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) in self._open:
            return "cycle"
        is_code = isinstance(value, type | FunctionType | ModuleType)
        if is_code and value in self._code:
            return self._code[value]
        self._open.add(id(value))
        digest = hashlib.blake2b(digest_size=12)
        try:
            for part in self._parts(value):
                digest.update(part if isinstance(part, memoryview) else f"{self(part)},".encode())
        finally:
            self._open.remove(id(value))
        if is_code:
            self._code[value] = digest.hexdigest()
        return digest.hexdigest()

    @contextmanager
    def apart_from(self, owners: Iterable[Any]) -> Iterator[None]:
        """Do not follow an attribute back to these, as a bound method would lead."""
        self._open = set(map(id, owners))
        try:
            yield
        finally:
            self._open = set()

    def _is_users(self, module: str | None) -> bool:
        package = _package(module)
        if package in _FRAMEWORKS or package in self._own:
            return package not in _FRAMEWORKS
        spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else find_spec(package or "?")
        if spec is None:  # a script, or code that was generated
            return True
        place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
        in_python = place in ("built-in", "frozen")
        return not (in_python or place.startswith(_INSTALLED) or "site-packages" in Path(place).parts)

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, type | FunctionType | ModuleType | CodeType):
            yield from self._parts_of_code(value)
            return
        yield type(value)
        if isinstance(value, bytes | bytearray):
            yield memoryview(value)
        elif isinstance(value, Tensor):
            yield from () if is_lazy(value) else _parts_of_tensor(value)
        elif type(value) in (list, tuple):
            yield from value
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self, value))
        elif isinstance(value, dict):
            # Hooks are registered under a running number.
            yield from ((None if isinstance(k, int) and callable(v) else k, v) for k, v in list(value.items()))
        elif isinstance(value, Data):
            yield from chain.from_iterable(value.to_dict().items())
        elif isinstance(value, Dataset):
            if isinstance(value, IterableDataset):
                raise TypeError(f"the stream {type(value).__name__} cannot be compared with a later one")
            yield getattr(value, "transform", None)
            yield from (value[index] for index in range(len(value)))  # type: ignore[arg-type]
        elif isinstance(value, nn.Module):
            own = dict(value.named_parameters(recurse=False))
            if any(map(is_lazy, own.values())):  # until its first call, even its bias is whatever the memory held
                yield {name: parameter.requires_grad for name, parameter in own.items()}
                yield {name: item for name, item in vars(value).items() if item is not own_parameters(value)}
            else:
                yield vars(value)
        elif isinstance(value, property | cached_property | staticmethod | classmethod):
            yield [getattr(value, name, None) for name in ("fget", "fset", "func", "__func__")]
        elif not isinstance(value, _BYSTANDERS):
            yield getattr(value, "__wrapped__", None) if callable(value) else None
            yield from _pickled_state(value)

    def _parts_of_code(self, value: type | FunctionType | ModuleType | CodeType) -> Iterator[Any]:
        if isinstance(value, CodeType):
            yield value.co_code, value.co_consts, value.co_names, value.co_varnames
        elif isinstance(value, ModuleType):
            yield value.__name__
            if self._is_users(value.__name__):
                yield self._named(vars(value), [name for name in vars(value) if not name.startswith("__")])
        elif isinstance(value, type):
            yield value.__module__, value.__qualname__
            if self._is_users(value.__module__):
                yield value.__bases__
                yield {k: v for k, v in vars(value).items() if k not in (*_NOT_IN_TRAINING, *_NOT_BEHAVIOUR)}
        else:
            yield value.__module__, value.__qualname__, getattr(value, "__wrapped__", None)
            if self._is_users(value.__globals__.get("__name__")):
                yield value.__code__, value.__defaults__, value.__kwdefaults__
                yield [cell.cell_contents for cell in value.__closure__ or ()]
                steps = list(_instructions(value.__code__))
                yield self._named(value.__globals__, [step.argval for step in steps if step.opname == "LOAD_GLOBAL"])
                yield list(self._imported(steps, value.__globals__.get("__package__")))

    def _named(self, scope: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
        """The code among these globals. The rest is noted as variables."""
        found = {name: scope[name] for name in sorted(set(names)) if name in scope}
        if getattr(sys.modules.get(scope["__name__"]), "__dict__", None) is not scope:
            return found
        code = {name: value for name, value in found.items() if isinstance(value, type | FunctionType | ModuleType)}
        self.globals |= {(scope["__name__"], name) for name in found if name not in code}
        return code

    def _imported(self, steps: list[dis.Instruction], package: str | None) -> Iterator[ModuleType]:
        """The user's modules that a function imports as it runs."""
        for place, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, names = (each.argval for each in steps[place - 2 : place])
                if not level and not self._is_users(step.argval):
                    continue
                name = "." * level + step.argval
                for path in (name, *(f"{name}{'.' * bool(step.argval)}{each}" for each in names or ())):
                    with suppress(ImportError):
                        yield importlib.import_module(path, package)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _parts_of_tensor(tensor: Tensor) -> Iterator[Any]:
    yield f"{tensor.dtype} {list(tensor.shape)} {tensor.requires_grad}"
    tensor = dense(tensor).detach().cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse_coo().coalesce()
        yield tensor.indices(), tensor.values()
    elif tensor.numel():
        yield tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().data


def _pickled_state(value: Any) -> Iterator[Any]:
    """What pickle would store. Python's own locks and open files have nothing to show; anything else must."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception as error:
        if _package(type(value).__module__) not in sys.stdlib_module_names or isinstance(value, GeneratorType):
            raise TypeError(f"a {type(value).__name__} cannot be compared with a later one") from error
        reduced = (dict(value) if isinstance(value, Mapping) else getattr(value, "__name__", None),)
    for part in [reduced] if isinstance(reduced, str) else reduced:
        yield list(part) if isinstance(part, Iterator) else part
