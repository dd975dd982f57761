"""The user's code as it is written. Comments, docstrings and layout do not count."""

import ast
import inspect
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import FunctionType
from typing import Any

from torch import nn

NOT_IN_TRAINING = ("test_step", "test_dataloader", "predict_step", "predict_dataloader")
_LIBRARIES = ("builtins", "torch", "torch_geometric", "torchmetrics", "lightning", "pytorch_lightning")
_INSTALLED = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))


def package_name(module: str | None) -> str:
    return (module or "").partition(".")[0]


def users_classes(value: object) -> list[type]:
    return [cls for cls in type(value).__mro__ if package_name(cls.__module__) not in _LIBRARIES]


def methods_of(cls: type) -> dict[str, FunctionType]:
    """Without the libraries' own, and those that PyG generates for a layer in a module named after the layer's."""
    entries = {name: getattr(entry, "fget", entry) for name, entry in vars(cls).items()}
    methods = {name: inspect.unwrap(entry) for name, entry in entries.items() if inspect.isfunction(entry)}
    others = (f"{cls.__module__}_{cls.__name__}", *(f"{library}." for library in _LIBRARIES))
    return {k: v for k, v in methods.items() if inspect.isfunction(v) and not str(v.__module__).startswith(others)}


def _parsed(source: str | bytes, without: Container[str] = ()) -> ast.Module:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            body = node.body[ast.get_docstring(node) is not None :]
            node.body = [each for each in body if getattr(each, "name", "") not in without]
    return tree


@lru_cache(maxsize=32)
def _functions_by_line(source: str) -> dict[int, list[ast.AST]]:
    found: dict[int, list[ast.AST]] = defaultdict(list)
    for node in ast.walk(_parsed(source)):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            found[[*getattr(node, "decorator_list", ()), node][0].lineno].append(node)
    return found


def definitions_of(function: FunctionType) -> list[ast.AST]:
    """All that begin on its first line, as several lambdas may; none if it has no source."""
    try:
        return _functions_by_line("".join(inspect.findsource(function)[0]))[function.__code__.co_firstlineno]
    except (OSError, SyntaxError):
        return []


def outside_variables(function: FunctionType) -> dict[str, Any]:
    """The globals that a function names, and the variables that it closes over."""
    nodes = [node for tree in definitions_of(function) for node in ast.walk(tree)]
    local = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    local -= {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    names = [node.id for node in nodes if isinstance(node, ast.Name) and node.id not in local]
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


def attributes_read(*values: object) -> list[ast.Attribute]:
    """Each place where the user's methods of these objects read an attribute of anything."""
    classes = {cls for value in values for cls in users_classes(value)}
    trees = (tree for cls in classes for method in methods_of(cls).values() for tree in definitions_of(method))
    nodes = (node for tree in trees for node in ast.walk(tree))
    return [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)]


def only_appended_to(module: nn.Module, attribute: str) -> bool:
    """Whether the user's code in a module adds to the list of this name, and never reads it."""
    read = attributes_read(*module.modules())
    uses = {node for node in read if node.attr == attribute}
    return bool(uses) and uses <= {node.value for node in read if node.attr in ("append", "extend")}


def is_users_module(name: str, own: Container[str]) -> bool:
    """Whether there is such a module, and it is not installed or else belongs to one of the user's ``own`` packages."""
    package = package_name(name)
    if package in ("", *_LIBRARIES, package_name(__name__)):
        return False
    spec = _spec_of(package)
    place = (spec.origin or next(iter(spec.submodule_search_locations or ()), "")) if spec else ""
    is_installed = place in ("built-in", "frozen") or place.startswith(_INSTALLED) or "site-packages" in place
    return (package in own or not is_installed) and (name in sys.modules or _spec_of(name) is not None)


def _spec_of(name: str) -> ModuleSpec | None:
    try:
        return find_spec(name)
    except (ImportError, ValueError):  # a name inside a module, or a script
        return None


def read_module(name: str) -> tuple[str, set[str]]:
    """Its text without the hooks that training never calls, and the names that it imports, in a function too."""
    spec = _spec_of(name)
    file = spec.origin if spec else getattr(sys.modules.get(name), "__file__", "")
    if file is not None and not file.endswith(".py"):  # a package may have no file
        raise TypeError(f"the module {name} has no source, so it cannot be compared with a later one")
    tree, imported = _parsed(Path(file).read_bytes() if file else "", NOT_IN_TRAINING), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported |= {each for alias in node.names for each in (alias.name, package_name(alias.name))}
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import, tried outside a package
                base = resolve_name("." * node.level + (node.module or ""), spec.parent if spec else None)
                imported |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return ast.unparse(tree), imported
