"""A place in the checkpoint for each callback of a Trainer, whichever argument tells it from the others."""

import codecs
from collections.abc import Mapping
from typing import Any, Self

from lightning.pytorch import LightningModule, Trainer

from ..identity import alike
from ..model import ModelAdapter
from ._base import EvaluationCallback


class _StateKey(str):
    """A key that differs from another of the same text if the callbacks' arguments do.

    The text is what checkpoints hold, so it cannot tell of functions, models or data. Lightning compares keys
    when the Trainer is built, which is before any hook could number them.
    """

    arguments: Mapping[str, Any]

    def __new__(cls, text: str, arguments: Mapping[str, Any]) -> Self:
        key = super().__new__(cls, text)
        key.arguments = arguments
        return key

    def __eq__(self, other: object) -> bool:
        same_text = str.__eq__(self, other) is True
        return same_text and (not isinstance(other, _StateKey) or alike(self.arguments, other.arguments, ModelAdapter))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        # For a subclass that replaces `on_save_checkpoint`: no other call that `weights_only` allows gives a `str`.
        return codecs.encode, (codecs.encode(self, "rot13"), "rot13")


class StatefulCallback(EvaluationCallback):
    """Callbacks whose keys have the same text are numbered in the Trainer's order, from the second on."""

    _arguments: Mapping[str, Any] = {}
    _key_number = ""

    def _remember_arguments(self, arguments: Mapping[str, Any]) -> None:
        """Those that the key's text does not show."""
        self._arguments = arguments

    @property
    def _key_text(self) -> str:
        raise NotImplementedError

    @property
    def state_key(self) -> str:
        return _StateKey(self._key_text + self._key_number, self._arguments)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        stateful = [each for each in trainer.callbacks if isinstance(each, StatefulCallback)]  # type: ignore[attr-defined]
        place = [each for each in stateful if each._key_text == self._key_text].index(self)
        self._key_number = f"_{place + 1}" if place else ""

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        states = checkpoint["callbacks"]  # `weights_only` loads no subclass of `str`
        checkpoint["callbacks"] = {str(k) if isinstance(k, _StateKey) else k: state for k, state in states.items()}
