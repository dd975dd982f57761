"""Pictures for TensorBoard. Other loggers get the scalars alone."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from .._plots import draw_graph, draw_pairs
from ..explanation import Drawing
from ..numerics import forked_rng

_SECONDS_BETWEEN = 60


class Boards:
    """A picture can take longer than a small model's epoch, so they come once a minute and at the end."""

    def __init__(self, enabled: bool) -> None:
        self._enabled, self._drawn_at = enabled, time.monotonic()
        self._pending: dict[str, Callable[[Trainer], None]] = {}

    def wanted(self, trainer: Trainer) -> bool:
        return self._enabled and bool(loggers_of_kind(trainer, "TensorBoardLogger"))

    def pairs(self, key: str, pairs: Tensor, step: int, measure: str) -> None:
        box = (0.14, 0.14, 0.76, 0.82)
        self._figure(key, step, (4.2, 3.4), lambda figure: draw_pairs(figure.add_axes(box), pairs, measure))

    def drawings(self, key: str, drawings: list[Callable[[], Drawing]], step: int) -> None:
        def draw(figure: Any) -> None:
            for place, d in enumerate(make() for make in drawings):
                axes = figure.add_axes((place % 2 / 2, 0.5 - place // 2 / 2, 0.5, 0.42))
                draw_graph(axes, d)
                explained = "" if d.predicted is None else f"class {d.predicted}: "
                axes.set_title(f"{explained}{d.score:+.3f}", fontsize=14)

        if drawings:
            self._figure(key, step, (5.2, 4.6), draw)

    def histogram(self, trainer: Trainer, key: str, counts: Tensor) -> None:
        """``counts`` are of equal bins from 0 to 1."""
        limits = [(index + 1) / len(counts) for index in range(len(counts))]
        centres, total = counts.new_tensor(limits) - 0.5 / len(counts), float(counts.sum())
        for writer in _writers(trainer) if total else ():
            moments = float(counts @ centres), float(counts @ centres**2)
            writer.add_histogram_raw(key, 0.0, 1.0, total, *moments, limits, counts.tolist(), trainer.global_step)

    def _figure(self, key: str, step: int, size: tuple[float, float], draw: Callable[[Any], None]) -> None:
        def write(trainer: Trainer) -> None:
            from matplotlib.backends.backend_agg import FigureCanvasAgg
            from matplotlib.figure import Figure

            for writer in _writers(trainer):
                canvas = FigureCanvasAgg(Figure(size))
                draw(canvas.figure)
                canvas.draw()
                writer.add_image(key, np.asarray(canvas.buffer_rgba())[..., :3], step, dataformats="HWC")

        self._pending[key] = write

    def validated(self, trainer: Trainer) -> None:
        if trainer.state.fn != "fit" or time.monotonic() - self._drawn_at > _SECONDS_BETWEEN:
            self.flush(trainer)

    def flush(self, trainer: Trainer) -> None:
        pending, self._pending = self._pending, {}
        with forked_rng(torch.device("cpu")):
            for write in pending.values():
                write(trainer)
        self._drawn_at = time.monotonic()


def loggers_of_kind(trainer: Trainer, name: str) -> list[Any]:
    """By the name of their class or a base, since ``pytorch_lightning`` has its own classes."""
    return [logger for logger in trainer.loggers if any(cls.__name__ == name for cls in type(logger).__mro__)]


def _writers(trainer: Trainer) -> list[Any]:
    return [logger.experiment for logger in loggers_of_kind(trainer, "TensorBoardLogger") if trainer.is_global_zero]
