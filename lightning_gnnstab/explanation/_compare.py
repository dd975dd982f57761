"""A table of explainers by scores, with random explanations as a row."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Unpack

import torch
from torch import Tensor, nn

from .._checks import check_choice, check_count
from ..model import Stage
from ..numerics import Estimate, estimate_mean
from ._drawing import Drawing, extremes, keep_extremes
from ._explain import Explainer, resolve_all, source_of, trained
from ._functional import RANDOM_DRAWS
from ._scores import check_scores, direction, measure, measure_random, scored_subjects
from ._selection import choose
from ._settings import Options, Settings
from ._tour import tour

RANDOM = "random"


@dataclass(frozen=True)
class ExplainerTable:
    """``values[explainer][score]`` has one value for each of ``ids``. Printing it gives the table."""

    values: dict[str, dict[str, Tensor]]
    lifts: dict[str, dict[str, Tensor]]
    """The same, minus random explanations of the same size, signed so that higher is better."""
    ids: Tensor
    """Node ids, or the positions of the graphs."""
    level: str
    drawings: dict[str, list[Drawing]]
    """Each explainer's worst and best explanations by the first score, worst first."""

    @property
    def scores(self) -> list[str]:
        return list(next(iter(self.lifts.values())))

    def _pick(self, table: dict[str, dict[str, Tensor]], explainer: str, score: str) -> Estimate:
        check_choice("explainer", explainer, table)
        check_choice("score", score, table[explainer])
        return estimate_mean(table[explainer][score])

    def estimate(self, explainer: str, score: str) -> Estimate:
        """The mean score, with its 95% interval over the explanations."""
        return self._pick(self.values, explainer, score)

    def lift(self, explainer: str, score: str) -> Estimate:
        """The mean lift. Its interval is paired, and so narrower than those of the two means."""
        return self._pick(self.lifts, explainer, score)

    def __str__(self) -> str:
        def cell(estimate: Estimate) -> str:
            return f"{estimate.mean:.3f} ± {estimate.high - estimate.mean:.3f}"

        first = self.scores[0]
        rows = [["explainer", *self.scores, f"{first} lift"]]
        for name in self.values:
            lift = cell(self.lift(name, first)) if name in self.lifts else ""
            rows.append([name, *(cell(self.estimate(name, score)) for score in self.scores), lift])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths)).rstrip() for row in rows)


def compare_explainers(
    model: nn.Module,
    data: Any,
    explainers: Sequence[Explainer] | Mapping[str, Explainer] = ("saliency", "gradcam", "gnnexplainer"),
    *,
    scores: Sequence[str] | None = None,
    train_graphs: Any = None,
    stage: Stage = "test",
    max_explanations: int | None = 256,
    num_random: int = RANDOM_DRAWS,
    **options: Unpack[Options],
) -> ExplainerTable:
    """Explain the same graphs or nodes with each explainer, and score them on shared random numbers.

    Args:
        model: A graph or node classifier. It is left as it was.
        data: A graph, a data set, a list or a loader.
        explainers: As for ``explain``; a dict names them.
        scores: Names from ``SCORES``. By default OAR if ``ood`` is given, SimOAR, both fidelities, DSE if
            ``generator`` is given, and recall if there are true edges.
        train_graphs: For the explainers that learn.
        stage: Whose mask selects the nodes of a node task.
        max_explanations: A fixed sample of this many graphs or nodes; ``None`` for all.
        num_random: The row ``"random"`` and each lift average over this many random explanations.
        options: Those of ``score_explanations``. With ``top_k="truth"``, graphs without true edges are left out.
    """
    settings, resolved = Settings.of(options), resolve_all(explainers)
    names = [scores] if isinstance(scores, str) else list(scores or _default_scores(settings))
    check_scores(names, settings)
    check_count("num_random", num_random)
    if max_explanations is not None:
        check_count("max_explanations", max_explanations)
    ready = {n: trained(e, model, train_graphs, settings.adapter, settings.seed) for n, e in resolved.items()}

    values: dict[str, list[dict[str, Tensor]]] = defaultdict(list)
    chance: dict[str, list[dict[str, Tensor]]] = defaultdict(list)
    drawings: dict[str, list[Drawing]] = defaultdict(list)
    ids, level = [], ""
    with closing(tour(model, data, settings.adapter, stage, max_explanations, settings.chunk_size)) as scenes:
        for scene, places in scenes:
            if scores is None and not level and settings.truth_key in scene.graphs.edge:
                names.append("recall")
            level, sources = (str(scene.level), {n: source_of(e, scene, settings.seed) for n, e in ready.items()})
            for subjects in scored_subjects(scene, names, settings):
                ids.append(places[subjects.graphs.graph["_row"].cpu()])
                by_size: dict[tuple[int, ...], dict[str, Tensor]] = {}
                for name, source in sources.items():
                    chosen = choose(subjects, source(subjects), settings.top_k, settings.truth_key)
                    values[name].append(measure(chosen, names, settings))
                    sizes = tuple(chosen.units.count(chosen.explained & chosen.field).tolist())
                    if sizes not in by_size:
                        by_size[sizes] = measure_random(chosen, names, settings, num_random)
                    chance[name].append(by_size[sizes])
                    first = direction(names[0]) * values[name][-1][names[0]]
                    drawings[name] += extremes(chosen, first, places, settings.truth_key)
    if not ids:
        raise ValueError("`data` has nothing to explain. Check `stage`, the masks and, with top_k='truth', the marks.")

    own, random = ({name: _joined(parts) for name, parts in table.items()} for table in (values, chance))
    lifts = {name: {s: direction(s) * (own[name][s] - random[name][s]) for s in names} for name in own}
    own.setdefault(RANDOM, next(iter(random.values())))
    drawn = {name: keep_extremes(found) for name, found in drawings.items()}
    return ExplainerTable(own, lifts, torch.cat(ids), level, drawn)


def _default_scores(settings: Settings) -> list[str]:
    weighted, generated = ["oar"] * (settings.ood is not None), ["dse"] * (settings.generator is not None)
    return [*weighted, "simoar", "fidelity_plus", "fidelity_minus", *generated]


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {score: torch.cat([part[score] for part in parts]).cpu() for score in parts[0]}
