"""Passing the members' ``self.log`` calls on, and averaging them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from ..._compat import LOGGING_TESTED_ON, log_like_first
from ..members import package_of

_KEY = re.compile(r"member_(\d+)/((.+?)(?:_epoch)?(?:/dataloader_idx_\d+)?)")


def member_key(member: int, name: str) -> str:
    return f"member_{member}/{name}"


def own_values(logged: dict[str, Any], member: int) -> dict[str, Any]:
    """The Trainer's values as one member would find them alone: its own stand in place of the means."""
    prefix = member_key(member, "")
    own = {key.removeprefix(prefix): value for key, value in logged.items() if key.startswith(prefix)}
    of_members = {match[2] for key in logged if (match := _KEY.fullmatch(key))}
    return {key: value for key, value in logged.items() if key not in of_members and not _KEY.fullmatch(key)} | own


class MemberLogs:
    """Member 3's ``val_loss`` becomes ``member_3/val_loss``; ``val_loss`` is the mean over members."""

    def __init__(self) -> None:
        self.on_bar: dict[bool, dict[str, bool]] = {True: {}, False: {}}

    def log(self, ensemble: LightningModule, member: int, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        prog_bar = args[0] if args else kwargs.pop("prog_bar", False)
        self.on_bar[ensemble.trainer.training][name] = prog_bar
        if kwargs.get("metric_attribute"):
            kwargs["metric_attribute"] = f"members.{member}.{kwargs['metric_attribute']}"
        if isinstance(value, Tensor | float | int) and len(args) <= 5:
            # Lightning has detached the value already. Without this it does so again at each look at each key.
            kwargs["enable_graph"] = True
        ensemble.log(member_key(member, name), value, False, *args[1:], **kwargs)

    def log_each(
        self, ensemble: LightningModule, members: Sequence[int], name: str, values: Tensor, **options: Any
    ) -> None:
        """As :meth:`log` for each member, with its entry of ``values``.

        On the versions of Lightning that it is tested on, the work does not grow with their number.
        """
        self.log(ensemble, members[0], name, values[0], **options)
        keys = [member_key(member, name) for member in members]
        at_once = len(members) > 1 and package_of(ensemble.trainer).__version__.startswith(LOGGING_TESTED_ON)
        if not (at_once and log_like_first(ensemble, keys, values, options.get("batch_size"))):
            for member, value in zip(members[1:], values[1:], strict=True):
                self.log(ensemble, member, name, value, **options)

    def restart_evaluation(self) -> None:
        self.on_bar[False] = {}

    def collect(self, ensemble: LightningModule) -> dict[int, dict[str, float]]:
        """What each member logged in the epoch that is ending, averaged over ranks."""
        trainer = ensemble.trainer
        names = self.on_bar[trainer.training]
        found = {}
        for key, value in sorted(trainer.callback_metrics.items()):
            match = _KEY.fullmatch(key)
            if match and (match[2] in names or match[3] in names):
                found[int(match[1]), match[2]] = value
        logged: dict[int, dict[str, float]] = defaultdict(dict)
        if found:
            values = torch.stack([value.to(ensemble.device) for value in found.values()])
            for (member, name), mean in zip(found, trainer.strategy.reduce(values).tolist(), strict=True):
                logged[member][name] = mean
        return logged

    def log_means(self, ensemble: LightningModule, logged: dict[int, dict[str, float]]) -> None:
        on_bar = self.on_bar[ensemble.trainer.training]
        for name in sorted({name for values in logged.values() for name in values}):
            values = [member[name] for member in logged.values() if name in member]
            mean = sum(values) / len(values)
            ensemble.log(name, mean, on_bar.get(name, False), sync_dist=True, add_dataloader_idx=False)
