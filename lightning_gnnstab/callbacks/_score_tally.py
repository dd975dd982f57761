"""The explanation scores of one evaluation loader."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..explanation import (
    Drawing,
    MeanScore,
    Resolved,
    Settings,
    choose,
    extremes,
    keep_extremes,
    measure,
    scored_subjects,
    source_of,
    staged,
)


class ScoreTally:
    def __init__(
        self, explainers: list[str], names: list[str], settings: Settings, device: torch.device, drawing: bool
    ) -> None:
        self._names, self._settings, self._drawing = names, settings, drawing
        self.metrics = {explainer: {name: MeanScore(name).to(device) for name in names} for explainer in explainers}
        self.drawings: dict[str, list[Drawing]] = {explainer: [] for explainer in explainers}

    def add(
        self, model: nn.Module, explainers: Mapping[str, Resolved], batch: Any, index: Tensor | None, draw: bool
    ) -> None:
        settings = self._settings
        with staged(model, batch, settings.adapter, seed=settings.seed, chunk_size=settings.chunk_size) as scene:
            sources = {name: source_of(each, scene.aim(index), settings.seed) for name, each in explainers.items()}
            for subjects in scored_subjects(scene, self._names, settings):
                for name, source in sources.items():
                    chosen = choose(subjects, source(subjects), settings.top_k, settings.truth_key)
                    scores = measure(chosen, self._names, settings)
                    for score, values in scores.items():
                        self.metrics[name][score].update(values)
                    if draw and self._drawing:
                        found = extremes(chosen, scores[self._names[0]], torch.arange(len(scene)), settings.truth_key)
                        self.drawings[name] = keep_extremes(self.drawings[name] + found)
