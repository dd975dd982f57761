"""A model, a batch and a mask: the arguments that every score takes, and the one way from them to its values."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from torch import Tensor, nn

from ..numerics import joined
from ._user_masks import Mask, one_mask, read_given
from .engine import ExplainedBatch, ForwardPass, forward_pass
from .masks import On, choose
from .scores import Scorer

Index = Tensor | Sequence[int] | int | None
Columns = dict[str, Tensor]
F = TypeVar("F", bound=Callable[..., Any])
_DESCRIPTIONS = """
    model: Of graphs, nodes or links. It is left as it was.
    batch: A PyG ``Data``, ``HeteroData`` or ``Batch``.
    edge_mask: ``[edges]``, or ``[len(index), edges]``; for a heterogeneous graph a dict of those by type; or a PyG
        ``Explanation`` or ``HeteroExplanation``. Booleans are the explanation itself. Floats are importances, which
        are cut at ``top_k``.
    index: The nodes to explain, or the links by their positions in ``edge_label_index``.
    node_mask: In place of ``edge_mask``, and in its forms: ``[nodes]``, or ``[nodes, features]``.
    feature_mask: Likewise: ``[features]`` for all explanations, a row for each, or ``[nodes, features]``."""


def takes_masks(public: F) -> F:
    """The descriptions of these arguments join its ``Args``."""
    public.__doc__ = (inspect.getdoc(public) or "").replace("\nArgs:", f"\nArgs:{_DESCRIPTIONS}", 1)
    return public


@dataclass(frozen=True)
class Question:
    model: nn.Module
    batch: Any
    mask_name: str
    mask: Mask
    index: Index

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From a function's ``locals()``."""
        masks = {name: arguments[name] for name in ("edge_mask", "node_mask", "feature_mask")}
        return cls(arguments["model"], arguments["batch"], *one_mask(**masks), arguments["index"])


def likely_level(index: Index) -> str:
    return "graph" if index is None else "node"


def score_mask(
    question: Question,
    scorer: Scorer,
    measure: Callable[[ExplainedBatch], Columns] | None = None,
    check: Callable[[ForwardPass, On], None] | None = None,
) -> Columns:
    """``measure`` every explanation after a ``check``, by default the scorer's. With none, every column is empty."""
    options, level = scorer.options, likely_level(question.index)
    with forward_pass(
        question.model, question.batch, options.adapter, level, seed=options.seed, chunk_size=options.chunk_size
    ) as forward:
        mask = read_given(question.mask_name, question.mask, question.index, forward, options.top_k)
        (check or scorer.check_for)(forward, mask.layout.on)
        parts = [
            (measure or scorer.measure)(choose(part, mask(part), options.top_k, options.truth_key))
            for part in forward.batches(options.target, inserting=scorer.inserts, on=mask.layout.on)
        ]
        return joined(parts) if parts else defaultdict(lambda: forward.raw.new_empty(0))
