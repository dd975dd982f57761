"""What decides the weights of a training run, as named entries that a folder keeps, and what has changed since."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from types import GeneratorType, MethodType, ModuleType
from typing import Any

from lightning.pytorch import LightningModule
from torch import nn
from torch.jit import ScriptModule
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, IterableDataset
from torchmetrics import Metric

from .._compat import HOOKS, TRAINER
from ._descriptions import UNKNOWN, describe, describe_code, matches, short_hash, shown
from ._digests import digest_of_content
from ._source import (
    NOT_IN_TRAINING,
    is_users_module,
    methods_of,
    only_appended_to,
    package_name,
    read_module,
    users_classes,
)
from ._walk import Parts, contents_of, is_opaque, walk

Fingerprint = dict[str, Any]
OPTIONAL = "~"
"""Begins the keys of entries that cannot always be had. They count if both fingerprints have them."""
CODE = "the code of "
_ORDER = "order of the layers"
"""What is drawn at random depends on it, and it differs between processes if layers are built from a ``set``."""
_DRAWN = ("the start of", "trial batch")
_SAMPLED_ITEMS = 256
_PRESENTATION = ("logger", "enable_progress_bar", "enable_model_summary", "default_root_dir", "log_every_n_steps")
_AS_IMPORTED: dict[str, tuple[Any, tuple[str, set[str]]]] = {}
"""A module is read once for each import, since its file may be edited while its first form still runs."""


def differences(
    before: Fingerprint, now: Fingerprint, look_again: Callable[[], Fingerprint] | None = None
) -> list[str]:
    """A phrase for each entry that has changed, unless another look does not repeat it, as with a time or a counter."""
    now, not_compared = _as_json(now), () if before.get(_ORDER) == now.get(_ORDER) else _DRAWN
    keys = sorted(key for key in {*before, *now} - {_ORDER} if not key.startswith(OPTIONAL))
    keys += [key for key in before if key.startswith(OPTIONAL) and key in now]
    keys = [key for key in keys if not any(words in key for words in not_compared)]
    changed = [key for key in keys if not matches(before.get(key), now.get(key))]
    if changed and look_again is not None:
        again = _as_json(look_again())
        changed = [key for key in changed if _repeats(key, now.get(key), again.get(key))]
    return [f"{key.lstrip(OPTIONAL)} was {shown(before.get(key))} and is now {shown(now.get(key))}" for key in changed]


def _repeats(key: str, first: Any, second: Any) -> bool:
    """A model is built alike to the last digit, so two times that are a moment apart do not pass for rounding."""
    return first == second if key.lstrip(OPTIONAL).startswith(("model.", "hparams.")) else matches(first, second)


def _as_json(fingerprint: Fingerprint) -> Fingerprint:
    return json.loads(json.dumps(fingerprint))


def fingerprint_of_module(module: nn.Module) -> Fingerprint:
    """Every layer's attributes, buffers and parameters, without the lists that only take the module's output."""
    found: Fingerprint = {_ORDER: short_hash([name for name, _ in module.named_modules()])}
    found |= {f"hparams.{name}": describe(value) for name, value in getattr(module, "hparams", {}).items()}
    common = vars(LightningModule())
    for prefix, layer in module.named_modules(prefix="model"):
        found[prefix] = type(layer).__qualname__
        for name, value in _attributes(layer).items():
            # A private one may be a library's, and come or go with its version.
            is_private = name.startswith("_")
            if not is_private or (users_classes(layer) and name not in common and not name.endswith(("__", *HOOKS))):
                entry = UNKNOWN if type(value) is list and only_appended_to(module, name) else describe(value)
                found[f"{OPTIONAL * is_private}{prefix}.{name}"] = entry
        found |= {f"{prefix}.{name}": describe(value) for name, value in layer.named_buffers(recurse=False)}
        is_built = not any(map(is_lazy, layer.parameters(recurse=False)))  # until then its bias is leftover memory
        for name, parameter in layer.named_parameters(recurse=False):
            found[f"{prefix}.{name}"] = "trained" if parameter.requires_grad else "frozen"
            found[f"{OPTIONAL}the start of {prefix}.{name}"] = describe(parameter) if is_built else UNKNOWN
    return found


def _attributes(layer: nn.Module) -> dict[str, Any]:
    """Those of the object and of the user's classes, without methods and a metric's running sums."""
    of_class = {name: value for cls in reversed(users_classes(layer)) for name, value in vars(cls).items()}
    plain = {k: v for k, v in of_class.items() if not hasattr(type(v), "__get__") or isinstance(v, staticmethod)}
    running = layer.metric_state if isinstance(layer, Metric) else {}
    return {name: value for name, value in (plain | vars(layer)).items() if name not in running}


def fingerprint_of_methods(module: nn.Module) -> Fingerprint:
    """Those of the user's layers, for a folder that outlives edits elsewhere in their files."""
    found: Fingerprint = {}
    for cls in dict.fromkeys(cls for layer in module.modules() for cls in users_classes(layer)):
        if package_name(cls.__module__) != package_name(__name__):
            methods = {name: method for name, method in methods_of(cls).items() if name not in NOT_IN_TRAINING}
            found[f"{OPTIONAL}{CODE}{cls.__name__}"] = list(methods)
            found |= {
                f"{OPTIONAL}{CODE}{cls.__name__}.{name}": describe_code(method) for name, method in methods.items()
            }
    return found


def training_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A Trainer's options, without those that only show its progress."""
    return {name: value for name, value in options.items() if name not in _PRESENTATION}


def fingerprint_of_trainer(options: Mapping[str, Any]) -> Fingerprint:
    found = {f"Trainer({name})": describe(value) for name, value in training_options(options).items()}
    given = options.get("callbacks") or []
    if callbacks := given if isinstance(given, Sequence) else [given]:
        found["Trainer(callbacks)"] = [type(callback).__name__ for callback in callbacks]
    for place, callback in enumerate(callbacks):
        for name, value in vars(callback).items():
            found[f"{OPTIONAL}{type(callback).__name__}.{name} (callback {place})"] = describe(value)
    return found


def fingerprint_of_data(loaders: Mapping[str, Any]) -> Fingerprint:
    """Every item of each split, and how they are batched. A stream counts by its class alone."""
    found = {}
    for split, loader in loaders.items():
        found[f"{split} data"] = _of_each(loader, _sample)
        found[f"{split} loader"] = describe(_choices(loader), 5) if isinstance(loader, DataLoader) else UNKNOWN
        found[f"{OPTIONAL}the transform of the {split} loader"] = describe(getattr(loader, "transform", None))
        found[f"{OPTIONAL}the digest of all {split} data"] = _of_each(loader, _digest)
    return found


def fingerprint_of_loaders(loaders: Mapping[str, Any]) -> Fingerprint:
    """All of their settings, down to those of workers and libraries. A stream raises a ``TypeError``."""

    def settings(loader: Any, dataset: Any) -> str:
        if _is_stream(dataset):
            raise TypeError(f"the stream {type(dataset).__name__} cannot be compared with a later one")
        return digest_of_content(loader, {id(dataset)})

    return {f"all of the {split} loader": _of_each(loader, settings) for split, loader in loaders.items()}


def _of_each(loader: Any, look: Callable[[Any, Any], Any]) -> Any:
    if isinstance(loader, Mapping):
        return {str(key): _of_each(value, look) for key, value in loader.items()}
    if isinstance(loader, Sequence) and loader and isinstance(loader[0], DataLoader):
        return [_of_each(value, look) for value in loader]
    if hasattr(loader, "iterables") and look is not _sample:  # folders hold a CombinedLoader's sample as its class
        return _of_each(loader.iterables, look)
    return look(loader, loader.dataset if isinstance(loader, DataLoader) else loader)


def _is_stream(dataset: Any) -> bool:
    return (
        isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__")
    )


def _sample(loader: Any, dataset: Any) -> Any:
    """The size of the data and a hash of some evenly spaced items, which folders of every version hold."""
    if _is_stream(dataset):
        return type(dataset).__name__
    items = [dataset[index] for index in range(0, len(dataset), len(dataset) // _SAMPLED_ITEMS + 1)]
    found = {"items": len(dataset), "content": short_hash([*items, getattr(loader, "data", None)])}
    if isinstance(loader, DataLoader):
        found |= {"batch_size": loader.batch_size, "sampler": type(loader.sampler).__name__}
    return found


def _digest(loader: Any, dataset: Any) -> str:
    if _is_stream(dataset):
        return UNKNOWN
    items = [dataset] if isinstance(dataset, range) else (dataset[index] for index in range(len(dataset)))
    chosen = _choices(loader) if isinstance(loader, DataLoader) else None
    return short_hash([*map(digest_of_content, items), digest_of_content([getattr(loader, "data", None), chosen])])


def _choices(loader: DataLoader) -> dict[str, Any]:
    chosen = {name: getattr(loader.sampler, name, None) for name in ("indices", "weights")}
    if hasattr(loader, "input_data"):  # the seed nodes or links of PyG's sampling loaders
        chosen["seeds"] = vars(loader.input_data)
    return {"drop_last": loader.drop_last, **chosen}


def fingerprint_of_code(owners: Sequence[Any], *others: Any) -> Fingerprint:
    """The text and the variables of the user's modules that these objects come from, hold anything of, or import.

    The packages of ``owners`` are the user's even if they are installed.
    """
    own, pending = {package_name(type(owner).__module__) for owner in owners}, set()
    for _, value, _ in walk((("", root) for root in (*owners, *others)), _held):
        if isinstance(value, GeneratorType | ScriptModule):
            raise TypeError(f"a {type(value).__name__} cannot be compared with a later one")
        code = [value] if inspect.isroutine(value) else (value if isinstance(value, type) else type(value)).__mro__
        pending |= {getattr(each, "__module__", None) or "" for each in code}
    found: Fingerprint = {}
    seen: set[str] = set()
    while pending := pending - seen:
        seen.add(name := pending.pop())
        if is_users_module(name, own):
            variables = getattr(sys.modules.get(name), "__dict__", {})  # none yet, if only a step imports it
            mark = variables.get("__spec__")
            if mark is None or _AS_IMPORTED.get(name, [None])[0] is not mark:
                _AS_IMPORTED[name] = mark, read_module(name)
            text, imported = _AS_IMPORTED[name][1]
            found[f"the text of {name}"] = short_hash([text])
            for key, value in list(variables.items()):
                if not key.startswith("__") and not isinstance(value, ModuleType):
                    found[f"{OPTIONAL}{name}.{key}"] = digest_of_content(value)
            pending |= imported
    return found


def _held(value: Any) -> Parts:
    if isinstance(value, MethodType):
        return {"self": value.__self__}
    found = None if is_opaque(value) and not users_classes(value) else contents_of(value, _SAMPLED_ITEMS)
    return {name: part for name, part in (found or {}).items() if name not in (TRAINER, "trainer")}
