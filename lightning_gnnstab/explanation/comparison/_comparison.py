"""Several explainers on the same items: the one walk in which every member explains and scores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..._checks import check_count, warn
from ...data import Items, Stage
from ...graph import on_device
from ...model import ModelAdapter, device_of
from ...numerics import joined
from ...predictions import AnyModel, Device, Predictor
from ..engine import ExplainedBatch, ExplainedClass, ForwardPass, forward_pass, forward_passes
from ..explainers import Explainer, ReadyExplainer, any_learns, fitted_copy, resolve_explainers, warn_if_none_learns
from ..functional import Columns, explained_by_each, training_data
from ..masks import On, Perturb, TopK, has_truth
from ..ood import EdgeGenerator
from ..scores import (
    OOD,
    RANDOM_DRAWS,
    EdgeFill,
    Protect,
    Ratio,
    ScoreOptions,
    Scorer,
    Weighting,
    direction,
    takes_options,
)
from ._drawing import Draughtsman, Drawing, keep_extremes
from ._table import RANDOM_ROW, ExplainerTable, indexed
from ._votes import Ballot, Votes, ballot_of

_ITEMS_DRAWN, _MEMBERS_DRAWN = 3, 4
_MOST_KEPT = 2**22  # nodes plus edges, over all members
Baselines = dict[tuple[tuple[int, ...], ...], Columns]
"""One member's scores of random explanations, by the items and their sizes. Rows of one size share them."""


def default_scores(options: ScoreOptions) -> list[str]:
    weighted, generated = ["oar"] * (options.ood is not None), ["dse"] * (options.generator is not None)
    return [*weighted, "simoar", "fidelity_plus", "fidelity_minus", *generated]


def truth_scores(on: On) -> list[str]:
    """Those that join the default ones where the truth is known."""
    return ["recall"] if on == "edges" else ["recall", "attribution_auroc"]


def fitted_to_each(
    explainers: Mapping[str, ReadyExplainer], members: Sequence[nn.Module], train_graphs: Any, options: ScoreOptions
) -> list[dict[str, ReadyExplainer]]:
    warn_if_none_learns(explainers.values(), train_graphs)
    if len(members) > 1 and train_graphs is None and any_learns(explainers.values()):
        warn(
            "An explainer that learns holds only for the model that it was fitted to, but several are explained. "
            "Pass `train_graphs=` to fit it to each."
        )
    fitted = partial(fitted_copy, graphs=training_data(train_graphs), adapter=options.adapter, seed=options.seed)
    return [{name: fitted(each, model) for name, each in explainers.items()} for model in members]


@dataclass
class _SharedItems:
    """One batch of the user's, with the items that the first member's pass chose in it."""

    members: Sequence[nn.Module]
    first: ForwardPass
    ids: Tensor
    adapters: list[ModelAdapter | None]
    """Each member's. What its first batch showed of the output holds for the later ones."""
    chunk_size: int | None
    until_next_batch: ExitStack

    def __post_init__(self) -> None:
        self._kept = {0: self.first}

    @contextmanager
    def pass_of(self, member: int) -> Iterator[ForwardPass]:
        """A pass is kept for the consensus, unless the batch is so large that memory would grow with the members."""
        graphs = self.first.graphs
        if member not in self._kept and (graphs.num_nodes + graphs.num_edges) * len(self.members) <= _MOST_KEPT:
            self._kept[member] = self.until_next_batch.enter_context(self._new_pass(member))
        with nullcontext(self._kept[member]) if member in self._kept else self._new_pass(member) as forward:
            yield forward

    @contextmanager
    def _new_pass(self, member: int) -> Iterator[ForwardPass]:
        model, level = self.members[member], self.first.level
        data = on_device(self.first.data, device_of(model))
        with forward_pass(model, data, self.adapters[member], level, chunk_size=self.chunk_size) as forward:
            if forward.raw.shape != self.first.raw.shape:
                raise ValueError(
                    f"Member {member} returns shape {list(forward.raw.shape)}, and member 0 "
                    f"{list(self.first.raw.shape)}. The members must answer the same question."
                )
            self.adapters[member] = forward.answer.adapter
            yield forward.at_rows(self.first.index)


class Comparison:
    """Explainers on one model or several. ``adds_truth`` adds the scores that need true units, if there are any."""

    def __init__(
        self,
        members: Sequence[nn.Module],
        explainers: Mapping[str, ReadyExplainer],
        scorer: Scorer,
        *,
        num_random: int = RANDOM_DRAWS,
        adds_truth: bool = False,
        consensus: bool = True,
        overlap: bool = False,
        node_label_key: str | None = None,
    ) -> None:
        self._members, self._explainers, self._scorer = members, explainers, scorer
        self._num_random, self._adds_truth = num_random, adds_truth
        pooled = [name for name in explainers if name != RANDOM_ROW] if consensus and len(members) > 1 else []
        self._consensus = {f"{name} consensus": name for name in pooled}
        for name in self._consensus.keys() & explainers.keys():
            raise ValueError(f"{name!r} is the row of a consensus. Pass a dict that gives your explainer another name.")
        self._voting = [name for name in explainers if overlap or name in pooled]
        rows = [*explainers, *self._consensus]
        self._values: dict[str, list[list[Columns]]] = {row: [[] for _ in members] for row in rows}
        self._random: dict[str, list[list[Columns]]] = {row: [[] for _ in members] for row in rows}
        self._overlaps: dict[str, list[Columns]] = defaultdict(list)
        self._drawings: dict[str, list[Drawing]] = defaultdict(list)
        self._ids: list[Tensor] = []
        self._side_by_side: dict[int, list[Drawing]] = {}
        self._level, self._task, self._node_label_key = "", "", node_label_key

    def run(self, data: Any, stage: Stage, max_explanations: int | None, train_graphs: Any) -> Self:
        """The data is read once, so a loader that shuffles or samples shows all members the same."""
        options, members = self._scorer.options, self._members
        ready = fitted_to_each(self._explainers, members, train_graphs, options)
        items = Items(data, stage)
        adapters, chunk_size = [options.adapter] * len(members), options.chunk_size
        passes = forward_passes(members[0], items.source, options.adapter, items.stage, max_explanations, chunk_size)
        with closing(passes):
            for first, ids in passes:
                if not self._level:
                    self._begin(first)
                with ExitStack() as stack:
                    self._add(_SharedItems(members, first, ids, adapters, chunk_size, stack), ready)
        if not self._ids:
            raise ValueError(
                "`data` has nothing to explain. Check `stage`, the masks and, with top_k='truth', the marks."
            )
        return self

    def _begin(self, forward: ForwardPass) -> None:
        self._level, self._task, options = str(forward.level), str(forward.answer.adapter.task), self._scorer.options
        if self._adds_truth and has_truth(forward.graphs, options.on, options.truth_key):
            self._scorer = Scorer([*self._scorer.scores, *truth_scores(options.on)], options)

    def _add(self, items: _SharedItems, ready: Sequence[Mapping[str, ReadyExplainer]]) -> None:
        baselines: list[Baselines] = [{} for _ in self._members]
        votes = self._add_own(items, ready, baselines)
        for name, of_explainer in votes.items():
            self._overlaps[name].append(of_explainer.overlap())
        if votes and self._consensus:
            self._add_consensus(items, votes, baselines)

    def _add_own(
        self, items: _SharedItems, ready: Sequence[Mapping[str, ReadyExplainer]], baselines: list[Baselines]
    ) -> dict[str, Votes]:
        """Each member's own explanations pass by here, once."""
        ballots: dict[str, list[list[Ballot]]] = {name: [[] for _ in ready] for name in self._voting}
        draughtsman = Draughtsman(items.first, items.ids, self._scorer.options.truth_key, self._node_label_key)
        score, first = self._scorer.names[0], next(iter(self._explainers))
        for member, explainers in enumerate(ready):
            with items.pass_of(member) as forward:
                for explained in explained_by_each(explainers, forward, self._scorer):
                    for name, batch in explained.items():
                        measured = self._score(name, member, batch, baselines[member])
                        if name in ballots:
                            ballots[name][member].append(ballot_of(batch))
                        if member == 0:
                            extremes = draughtsman.extremes(batch, score, measured[score])
                            self._drawings[name] += [chosen.drawing() for chosen in extremes]
                        if name == first and len(ready) > 1 and member < _MEMBERS_DRAWN:
                            self._draw_beside(draughtsman, member, batch, items.ids, direction(score) * measured[score])
                    if member == 0:
                        self._ids.append(items.ids[batch.rows.cpu()])
        return {name: Votes.of(parts) for name, parts in ballots.items() if parts[0]}

    def _add_consensus(self, items: _SharedItems, votes: Mapping[str, Votes], baselines: list[Baselines]) -> None:
        """Each member scores the consensus of the others: one that it took part in would be partly its own."""
        rows, options = next(iter(votes.values())).rows, self._scorer.options
        for member in range(len(self._members)):
            with items.pass_of(member) as forward:
                for batch in forward.batches(options.target, inserting=self._scorer.inserts, on=options.on):
                    explained = torch.isin(batch.rows, rows.to(batch.rows.device))
                    batch = batch if explained.all() else batch.select(explained.nonzero().flatten())
                    for row, name in self._consensus.items() if len(batch) else ():
                        own = votes[name].on(batch)
                        voters = own.voters(without=member)
                        self._score(row, member, own.consensus(batch, voters), baselines[member], voters.any(0))

    def _score(
        self, row: str, member: int, batch: ExplainedBatch, baselines: Baselines, exists: Tensor | None = None
    ) -> Columns:
        """``exists`` flags the items that have an explanation. No consensus does if all other members diverged."""
        sizes = batch.units.count(batch.explanation & batch.in_field)
        key = tuple(batch.rows.tolist()), tuple(sizes.tolist())
        if key not in baselines:
            baselines[key] = _on_cpu(self._scorer.baseline(batch, self._num_random))
        measured = self._scorer.measure(batch)
        kept = _on_cpu(measured)
        if exists is not None:
            kept = {score: values.where(exists, torch.nan) for score, values in kept.items()}
        self._values[row][member].append(kept)
        self._random[row][member].append(baselines[key])
        return measured

    def _draw_beside(
        self, draughtsman: Draughtsman, member: int, batch: ExplainedBatch, ids: Tensor, scores: Tensor
    ) -> None:
        """The first few items that can be drawn, whatever their scores; of each batch, those with a truth first."""
        items, key = ids[batch.rows.cpu()].tolist(), self._scorer.options.truth_key
        if member == 0 and len(self._side_by_side) < _ITEMS_DRAWN:
            rows = draughtsman.drawable(batch).nonzero().flatten()
            if batch.has_truth(key):
                rows = rows[(batch.units.count(batch.truth(key))[rows] == 0).long().argsort(stable=True)]
            for row in rows[: _ITEMS_DRAWN - len(self._side_by_side)].tolist():
                self._side_by_side.setdefault(items[row], [])
        for item, drawn in self._side_by_side.items():
            if len(drawn) == member and item in items:
                drawn.append(draughtsman.of(batch, items.index(item), float(scores[items.index(item)])))

    def overlap(self, explainer: str) -> Columns:
        """``overlap`` and ``chance`` by item."""
        return joined(self._overlaps[explainer])

    def table(self) -> ExplainerTable:
        values, random = (
            {row: _by_member(parts) for row, parts in each.items()} for each in (self._values, self._random)
        )
        lifts = {row: self._scorer.lifts(values[row], random[row]) for row in values}
        values.setdefault(RANDOM_ROW, next(iter(random.values())))
        drawn = {name: keep_extremes(found, self._scorer.names[0]) for name, found in self._drawings.items()}
        options, is_several = self._scorer.options, len(self._members) > 1
        return ExplainerTable(
            indexed(values, 0),
            indexed(lifts, 0),
            torch.cat(self._ids),
            self._level,
            drawn,
            member_values=values if is_several else None,
            member_lifts=lifts if is_several else None,
            consensus=self._consensus or None,
            across_seeds=list(self._side_by_side.values()) or None,
            on=options.on,
            perturb=options._perturbing(options.on),
            task=self._task,
        )


def _on_cpu(columns: Columns) -> Columns:
    return {score: values.cpu() for score, values in columns.items()}


def _by_member(parts: list[list[Columns]]) -> Columns:
    members = [joined(own) for own in parts]
    return {score: torch.stack([own[score] for own in members]) for score in members[0]}


@takes_options()
def compare_explainers(
    model: AnyModel,
    data: Any,
    explainers: Sequence[Explainer] | Mapping[str, Explainer] = ("saliency", "gradcam", "gnnexplainer"),
    *,
    scores: Sequence[str] | None = None,
    train_graphs: Any = None,
    stage: Stage = "test",
    max_explanations: int | None = 256,
    num_random: int = RANDOM_DRAWS,
    ood: OOD | None = None,
    weighting: Weighting = "inverse",
    num_samples: int | None = None,
    ratio: Ratio = 0.1,
    seed: int = 0,
    top_k: TopK = None,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    protect: Protect = "edges",
    drop_isolated: bool = False,
    insert_ratio: float = 0.0,
    edge_fill: EdgeFill = None,
    generator: EdgeGenerator | None = None,
    drop: float = 0.1,
    consensus: bool = True,
    on: On = "edges",
    perturb: Perturb | None = None,
    donors: Any = None,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> ExplainerTable:
    """Explain the same graphs, nodes or links with each explainer, and score them on shared random numbers.

    With ``top_k="truth"``, graphs without true units are left out.

    Args:
        model: One model; or an ``EnsembleModule`` or a list of members, each of which explains its own prediction
            for the same items. Intervals then cover the choice of seeds too. Models are left as they were.
        data: A graph, a data set, a list, a loader or a data module.
        explainers: As for ``explain``; a dict names them.
        scores: Names from ``SCORES`` or ``register_score``. By default OAR if ``ood`` is given, SimOAR, both
            fidelities, DSE if ``generator`` is given, and where the truth is known recall, and for other masks
            than edges attribution AUROC.
        train_graphs: For the explainers that learn, which are fitted once for each member.
        stage: The split of a data module, and whose mask selects the nodes of a node task.
        max_explanations: A fixed sample of this many graphs or nodes; ``None`` for all.
        num_random: The row ``"random"`` and each lift average over this many random explanations.
        consensus: With several members, add a row for each explainer's consensus across them. On each member it is
            the consensus of the others, so that none scores an explanation that is partly its own.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        Every score and lift of every explanation.

    Example:
        >>> from lightning_gnnstab import zoo
        >>> table = compare_explainers(zoo.GIN(1, 3), zoo.tr3(4), ["saliency"])
        >>> list(table.values), table.scores
        (['saliency', 'random'], ['simoar', 'fidelity_plus', 'fidelity_minus', 'recall'])
    """
    options, resolved = options or ScoreOptions(), resolve_explainers(explainers)
    names = [scores] if isinstance(scores, str) else list(scores or default_scores(options))
    scorer = Scorer(names, options).checked("seed", "target", "truth_key")
    check_count("num_random", num_random)
    members = Predictor.of(model, "model", device=device).modules()
    comparison = Comparison(
        members, resolved, scorer, num_random=num_random, adds_truth=scores is None, consensus=consensus
    )
    return comparison.run(data, stage, max_explanations, train_graphs).table()
