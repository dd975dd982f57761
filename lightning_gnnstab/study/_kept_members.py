"""Members that were trained in lock-step, kept on disk so that a rerun need not train them again."""

import hashlib
import itertools
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor, nn

from .. import __version__
from .._checks import warn
from .._files import check_version, replacing
from ..data import same_split
from ..model import check_fit, read_checkpoint
from ..training import EnsembleModule, overrides
from ._fingerprint import Fingerprinter
from ._fitting import fit_with_bar

_VERSION = 1
_MANIFEST = "members.json"
_PRESENTATION = ("logger", "enable_progress_bar", "enable_model_summary", "default_root_dir", "log_every_n_steps")
_LOADERS = ("train_dataloader", "val_dataloader")


class _AlreadyTrained(Exception):
    """Ends a fit whose members have been loaded."""


def fit_or_resume(
    ensemble: EnsembleModule,
    data: LightningDataModule,
    folder: Path,
    settings: Mapping[str, Any],
    bar: str | None,
    *first: Callback,
    **trainer_options: Any,
) -> Path | None:
    """Load the members of an equal fit from ``folder``, or else train them and add them to it.

    ``settings`` is whatever decided the training beside the members, the data and ``trainer_options``. Returns the
    folder that the members were loaded from, if any.
    """
    options = {key: value for key, value in trainer_options.items() if key not in _PRESENTATION}
    keeper = _Keeper(ensemble, data, folder, {"settings": dict(settings), "trainer": options})
    try:
        fit_with_bar(ensemble, data, bar, keeper, *first, **trainer_options)
    except _AlreadyTrained as done:
        return done.args[0]
    keeper.save()
    return None


class _Keeper(Callback):
    """It looks as the fit starts, when ``setup`` has built all layers and drawn the split."""

    def __init__(
        self, ensemble: EnsembleModule, data: LightningDataModule, folder: Path, given: dict[str, Any]
    ) -> None:
        self._ensemble, self._data, self._folder, self._given = ensemble, data, folder, given
        self._hash = Fingerprinter(type(ensemble.members[0]), type(data))
        self._fingerprint: dict[str, str] | None = None
        self._untrained: list[dict[str, str]] = []

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        with _or_no_resuming(), same_split():
            self._untrained = [self._attribute_hashes(member) for member in self._ensemble.members]
            with self._hash.apart_from([self._ensemble]):  # Lightning has given each callback its `log`
                self._fingerprint = self._hashes(self._given | self._inputs()) | self._globals()
        folder, saved = next(self._equal_fits(), (None, []))
        if trainer.strategy.reduce_boolean_decision(folder is not None):  # all ranks, or none
            for member, checkpoint in zip(self._ensemble.members, saved, strict=True):
                _restore(member, checkpoint)
            raise _AlreadyTrained(folder)

    def _hashes(self, values: Mapping[str, Any]) -> dict[str, str]:
        return {name: self._hash(value) for name, value in values.items()}

    def _inputs(self) -> dict[str, Any]:
        sources = {hook: self._data if overrides(self._data, hook) else self._ensemble for hook in _LOADERS}
        loaders = {hook: getattr(source, hook)() for hook, source in sources.items() if overrides(source, hook)}
        simple = {name: v for name, v in vars(self._data).items() if isinstance(v, bool | int | float | str)}
        data = [type(self._data), simple, loaders]
        return {"release": __version__, "members": list(self._ensemble.members), "data": data}

    def _globals(self) -> dict[str, str]:
        """``"module:name"`` is the hash of a variable, and ``"module:"`` that of the module's file."""
        found: dict[str, str] = {}
        while names := sorted((m, name) for m, name in self._hash.globals if f"{m}:{name}" not in found):
            for module, name in names:  # a variable can lead to more code, and that to more variables
                found[f"{module}:{name}"] = self._hash(vars(sys.modules[module]).get(name))
                found[f"{module}:"] = _source_hash(module)
        return found

    def _equal_fits(self) -> Iterator[tuple[Path, list[Mapping[str, Any]]]]:
        """Each folder with this fingerprint, and its checkpoints."""
        members, fingerprint = self._ensemble.members, self._fingerprint or {}
        for manifest in sorted(self._folder.glob(f"version_*/{_MANIFEST}")):
            try:
                index = dict(json.loads(manifest.read_bytes()))
                check_version(index, _VERSION, str(manifest))
                if not index["fingerprint"] or not index["fingerprint"].items() <= fingerprint.items():
                    continue
                saved = [read_checkpoint(manifest.with_name(f"seed_{seed}.ckpt")) for seed in range(len(members))]
                for member, checkpoint in zip(members, saved, strict=True):
                    check_fit(checkpoint["state_dict"], member, manifest.parent)
            except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
                warn(f"The members in {manifest.parent} cannot be used: {error}")
            else:
                yield manifest.parent, saved

    @rank_zero_only
    def save(self) -> None:
        """The manifest comes last, so that only whole ensembles have one."""
        members, fingerprint = self._ensemble.members, None
        learned: list[dict[str, Any]] = [{} for _ in members]
        if self._fingerprint is not None:
            with _or_no_resuming(), same_split():
                learned = [self._learned(*pair) for pair in zip(members, self._untrained, strict=True)]
                fingerprint = self._lasting(self._fingerprint)
        folder = next(path for n in itertools.count() if not (path := self._folder / f"version_{n}").exists())
        for seed, member in enumerate(members):
            checkpoint = {"state_dict": member.state_dict(), "pytorch-lightning_version": lightning.__version__}
            with replacing(folder / f"seed_{seed}.ckpt") as scratch:
                torch.save(checkpoint | {"attributes": learned[seed]}, scratch)
        with replacing(folder / _MANIFEST) as scratch:
            scratch.write_text(json.dumps({"version": _VERSION, "fingerprint": fingerprint}, indent=1))

    def _attribute_hashes(self, member: nn.Module) -> dict[str, str]:
        with self._hash.apart_from(self._ensemble.modules()):
            return self._hashes(_attributes(member))

    def _learned(self, member: nn.Module, before: dict[str, str]) -> dict[str, Any]:
        """What training changed outside the ``state_dict``, such as a threshold."""
        now = self._attribute_hashes(member)
        changed = {path: value for path, value in _attributes(member).items() if now[path] != before.get(path)}
        for path, value in changed.items():
            if not _is_plain(value):
                raise ValueError(f"training changes the object `{path}`, which is not in the `state_dict`")
        return changed

    def _lasting(self, fingerprint: dict[str, str]) -> dict[str, str]:
        """A global that training has changed is no setting, so the text of its module stands in for it."""
        changed = {key for key, now in self._globals().items() if now != fingerprint.get(key)}
        sources = {f"{key.partition(':')[0]}:" for key in changed}
        return {k: v for k, v in fingerprint.items() if (k in sources if k.endswith(":") else k not in changed)}


def _restore(member: nn.Module, checkpoint: Mapping[str, Any]) -> None:
    member.load_state_dict(checkpoint["state_dict"])
    for path, value in checkpoint["attributes"].items():
        owner, _, name = path.rpartition(".")
        setattr(member.get_submodule(owner), name, value)


def _attributes(member: nn.Module) -> dict[str, Any]:
    """Those of each submodule, and the buffers that are not saved, without what every module has."""
    common, saved = vars(LightningModule()), member.state_dict()
    found = {path: buffer for path, buffer in member.named_buffers() if path not in saved}
    for prefix, module in member.named_modules():
        found |= {f"{prefix}.{name}".lstrip("."): v for name, v in vars(module).items() if name not in common}
    return found


def _is_plain(value: Any) -> bool:
    """Whether it can be loaded again without running code."""
    inside: Iterable[Any] = value.items() if type(value) is dict else value
    if type(value) in (dict, list, tuple):
        return all(map(_is_plain, inside))
    return value is None or type(value) in (Tensor, bool, int, float, str, torch.device, torch.dtype)


def _source_hash(module: str) -> str:
    file = getattr(sys.modules[module], "__file__", None)
    return hashlib.blake2b(Path(file).read_bytes(), digest_size=12).hexdigest() if file and Path(file).is_file() else ""


@contextmanager
def _or_no_resuming() -> Iterator[None]:
    """Looking into a user's objects must not cost them the training."""
    try:
        yield
    except Exception as error:
        warn(f"The trained members are kept, but a rerun will train again: {error}.")
