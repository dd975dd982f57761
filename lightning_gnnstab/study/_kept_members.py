"""Members that were trained in lock-step, kept on disk so that a rerun need not train them again."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor, nn

from .. import __version__
from .._checks import warn
from .._files import read_versioned, replacing, write_versioned
from ..data import same_split
from ..identity import (
    OPTIONAL,
    Fingerprint,
    differences,
    digest_of_content,
    fingerprint_of_code,
    fingerprint_of_data,
    fingerprint_of_loaders,
    fingerprint_of_module,
    fingerprint_of_trainer,
    training_options,
)
from ..model import check_fit, checkpoint_of, read_checkpoint
from ..training import EnsembleModule, overrides
from ._fitting import fit_with_bar
from ._old_members import agrees_with_version_1

_VERSION = 2
_MANIFEST, _FINGERPRINT = "members.json", "fingerprint.json"
_LOADERS = {"train": "train_dataloader", "val": "val_dataloader"}
Checkpoints = list[Mapping[str, Any]]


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
    keeper = _Keeper(ensemble, data, folder, dict(settings), training_options(trainer_options))
    try:
        fit_with_bar(ensemble, data, bar, keeper, *first, **trainer_options)
    except _AlreadyTrained as done:
        return done.args[0]
    keeper.save()
    return None


class _Keeper(Callback):
    """It looks as the fit starts, when ``setup`` has built all layers and drawn the split."""

    def __init__(
        self, ensemble: EnsembleModule, data: Any, folder: Path, settings: dict[str, Any], options: dict[str, Any]
    ) -> None:
        self._ensemble, self._data, self._folder = ensemble, data, folder
        self._settings, self._options = settings, options
        self._of_trainer = fingerprint_of_trainer(options)  # before its callbacks are set up
        self._fingerprint: Fingerprint = {}
        self._untrained: list[dict[str, str]] = []

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        with _or_no_resuming(), same_split():
            found = self._look()  # first, since Lightning adds an attribute when `hparams` is read
            self._untrained = [self._digests(member) for member in self._ensemble.members]
            self._fingerprint = found | {f"all of model.{path}": each for path, each in self._untrained[0].items()}
        fits = self._equal_fits() if self._fingerprint else {}
        unchecked = [folder for folder in fits if not (folder / _FINGERPRINT).exists()]
        chosen = next((folder for folder in fits if folder not in unchecked or len(fits) == 1), None)
        resumes = trainer.strategy.reduce_boolean_decision(chosen is not None)  # all ranks, or none
        for folder in unchecked:
            self._adopt(folder, resumes and folder == chosen)
        if resumes and chosen:
            for member, checkpoint in zip(self._ensemble.members, fits[chosen], strict=True):
                _restore(member, checkpoint)
            raise _AlreadyTrained(chosen)

    def _look(self) -> Fingerprint:
        """Stricter than a folder of ``fit_seeds``, since here a difference only means that the members train again."""
        members, data = self._ensemble.members, self._data
        sources = {split: data if overrides(data, hook) else members[0] for split, hook in _LOADERS.items()}
        loaders = {k: getattr(sources[k], hook)() for k, hook in _LOADERS.items() if overrides(sources[k], hook)}
        found = {"release": __version__, "members": len(members), "settings": digest_of_content(self._settings)}
        found |= {f"data.{name}": v for name, v in vars(data).items() if isinstance(v, bool | int | float | str)}
        found |= self._of_trainer | fingerprint_of_module(members[0])
        found["all buffers"] = digest_of_content(dict(members[0].named_buffers()))
        found |= fingerprint_of_loaders(loaders) | fingerprint_of_data(loaders)
        return found | fingerprint_of_code([members[0], data], loaders, self._options)

    def _equal_fits(self) -> dict[Path, Checkpoints]:
        """Each folder in which no change is seen, and its checkpoints."""
        members, found = self._ensemble.members, {}
        for manifest in sorted(self._folder.glob(f"version_*/{_MANIFEST}")):
            try:
                if not self._agrees(manifest.parent, read_versioned(manifest, _VERSION)):
                    continue
                saved = [read_checkpoint(manifest.with_name(f"seed_{seed}.ckpt")) for seed in range(len(members))]
                for member, checkpoint in zip(members, saved, strict=True):
                    check_fit(checkpoint["state_dict"], member, manifest.parent)
            except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
                warn(f"The members in {manifest.parent} cannot be used: {error}")
            else:
                found[manifest.parent] = saved
        return found

    def _agrees(self, folder: Path, manifest: dict[str, Any]) -> bool:
        if manifest["version"] == _VERSION or (folder / _FINGERPRINT).exists():
            return not differences(read_versioned(folder / _FINGERPRINT, _VERSION)["fingerprint"], self._fingerprint)
        are_as_many = len(list(folder.glob("seed_*.ckpt"))) == len(self._ensemble.members)
        return are_as_many and agrees_with_version_1(manifest, self._settings, self._options)

    @rank_zero_only
    def _adopt(self, folder: Path, is_used: bool) -> None:
        """Members of version 1 are taken for this model's once. If they are not used now, they never are."""
        write_versioned(folder / _FINGERPRINT, _VERSION, fingerprint=self._fingerprint if is_used else {})
        warn(
            f"The members in {folder} are of format version 1. Their options, the shapes of their weights and your "
            "plain global variables agree, but a change of your code or data since they were trained cannot be seen. "
            + ("If there was one, delete them. " if is_used else "Others agree as well, so these are not used. ")
            + "From now on, members are checked in full."
        )

    @rank_zero_only
    def save(self) -> None:
        """The manifest comes last, so that only whole ensembles have one."""
        members, fingerprint = self._ensemble.members, {}
        learned: list[dict[str, Any]] = [{} for _ in members]
        if self._fingerprint:
            with _or_no_resuming():
                learned = [self._learned(*pair) for pair in zip(members, self._untrained, strict=True)]
                fingerprint = self._lasting()
        folder = next(path for n in itertools.count() if not (path := self._folder / f"version_{n}").exists())
        for seed, member in enumerate(members):
            with replacing(folder / f"seed_{seed}.ckpt") as scratch:
                torch.save(checkpoint_of(member) | {"attributes": learned[seed]}, scratch)
        write_versioned(folder / _FINGERPRINT, _VERSION, fingerprint=fingerprint)
        write_versioned(folder / _MANIFEST, _VERSION)

    def _lasting(self) -> Fingerprint:
        """With the globals of modules that a step has imported, and without those that training has written to."""
        now = fingerprint_of_code([self._ensemble.members[0], self._data])
        variables = {key: value for key, value in now.items() if key.startswith(OPTIONAL)}
        return {
            key: value for key, value in (variables | self._fingerprint).items() if variables.get(key, value) == value
        }

    def _digests(self, member: nn.Module) -> dict[str, str]:
        layers = set(map(id, self._ensemble.modules()))
        return {path: digest_of_content(value, layers) for path, value in _attributes(member).items()}

    def _learned(self, member: nn.Module, before: dict[str, str]) -> dict[str, Any]:
        """What training changed outside the ``state_dict``, such as a threshold."""
        now = self._digests(member)
        changed = {path: value for path, value in _attributes(member).items() if now[path] != before.get(path)}
        for path, value in changed.items():
            if not _is_plain(value):
                raise ValueError(f"training changes the object `{path}`, which is not in the `state_dict`")
        return changed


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


@contextmanager
def _or_no_resuming() -> Iterator[None]:
    """Looking into a user's objects must not cost them the training."""
    try:
        yield
    except Exception as error:
        warn(f"The trained members are kept, but a rerun will train again: {error}.")
