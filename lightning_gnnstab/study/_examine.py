"""Both questions for a trained ensemble, in one call."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from torch import nn

from .._checks import check_count, warn, warn_ignored
from ..data import Items, Stage
from ..explanation import (
    OOD,
    EdgeFill,
    EdgeGenerator,
    ExplainedClass,
    Explainer,
    On,
    Perturb,
    Protect,
    Ratio,
    ScoreOptions,
    Setting,
    TopK,
    Weighting,
    any_learns,
    fit_ood,
    forward_passes,
    resolve_explainers,
    table_and_agreement,
    takes_options,
    warn_if_none_learns,
    warn_unused,
)
from ..model import ModelAdapter
from ..predictions import AnyModel, Device, Predictor, Recorder
from ..release import flips_in, warn_if_numbered
from ..stability import StabilityResult, analyzed
from ..training import EnsembleModule, members_of
from ._item_names import read_names, with_names
from ._result import StudyResult

_DEFAULT_EXPLAINERS = ("saliency", "gnnexplainer")


@takes_options(tolerates=lambda name, given: not given.get("explainers", True))
def examine(
    ensemble: AnyModel,
    data: Any,
    *,
    explainers: Sequence[Explainer] | Mapping[str, Explainer] = _DEFAULT_EXPLAINERS,
    train_graphs: Any = None,
    reference: AnyModel | None = None,
    stage: Stage = "test",
    max_explanations: int | None = 256,
    title: str = StudyResult.title,
    class_names: Sequence[str] = (),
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
    max_explaining_members: int | None = None,
    name_key: str | None = None,
    node_label_key: str | None = None,
    on: On = "edges",
    perturb: Perturb | None = None,
    donors: Any = None,
    options: ScoreOptions | None = None,
    reference_adapter: ModelAdapter | None = None,
    device: Device = None,
) -> StudyResult:
    """Measure instability, compare explainers on all members, and join the two.

    Args:
        ensemble: An ``EnsembleModule``, or a list as for ``analyze_stability``. Recorded members are not explained.
        data: The held-out graph, data set or loader, or a ``LightningDataModule``. That is set up only if it
            cannot serve the loader of ``stage`` yet; without a test loader, its validation loader is used.
        explainers: As for ``compare_explainers``; empty to study instability alone. The members' agreement
            is that of the first one.
        train_graphs: For OAR's VGAE and the explainers that learn. Without them or ``ood``, the score is SimOAR.
            A data module gives its training loader.
        reference: A model, such as the last release, against which to count flips: a module, a checkpoint of the
            members' class, recorded predictions or their folder, or the average of an ensemble or a list.
        stage: Whose mask selects the nodes of a node task.
        max_explanations: How many graphs or nodes to explain.
        title: Of the report.
        class_names: For the report, in the order of the classes, or of the labels or targets if there are several.
            By default the adapter's.
        max_explaining_members: Explain only the first so many members, at least two; the report says so. The time
            for explanations grows in step with their number. Instability is measured on all.
        name_key: The attribute with each item's name, for the report.
        node_label_key: The attribute with a text or a number for each node, for the drawings.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.
        reference_adapter: For a reference that is called or read in another way than the members.

    Returns:
        What ``write_report`` shows, ``save_result`` stores and ``check_limits`` judges.
    """
    options, members = options or ScoreOptions(), Predictor.of(ensemble, "ensemble", adapter, device=device).several()
    if max_explaining_members is not None:
        check_count("max_explaining_members", max_explaining_members, 2)
    named = resolve_explainers(explainers) if explainers else {}
    if not named:
        _warn_of_unused(options, max_explanations, max_explaining_members, "there are no `explainers`")
    warn_if_none_learns(named.values(), None if named and ood is None else train_graphs)
    if isinstance(class_names, str | Mapping):
        raise TypeError(f"`class_names` must be a list of names in the order of the classes; got {class_names!r}.")
    items, further = Items(data, stage), []
    train_graphs = None if train_graphs is None else Items(train_graphs, "train", "train_graphs").source
    if reference is not None:
        other = members.other(reference, "reference", reference_adapter, device=device)
        warn_if_numbered(other)
        further.append(Recorder([members, other], items, with_ids=bool(members.records or other.records)))
    elif reference_adapter is not None:
        warn_ignored("reference_adapter", "there is no `reference`")
    stability, recordings = analyzed(members, items, *further)
    own, flips = members.sources[0].adapter, flips_in(recordings[1], recordings[0].sides[0]) if further else {}
    names = [str(name) for name in class_names] or list(own.class_names or ()) * (own.output_index is None)
    _check_names(names, stability)
    result = StudyResult(title, stability, flips=flips, class_names=names, output_index=own.output_index)
    item_names = {} if name_key is None else read_names(items.source, name_key, stability.level, own)
    is_default = explainers is _DEFAULT_EXPLAINERS
    if named and (why := "recorded members cannot be explained" if members.records else why_unexplainable(stability)):
        for name, is_given in (("explainers", not is_default), ("train_graphs", train_graphs is not None)):
            if is_given:
                warn_ignored(name, why)
        _warn_of_unused(options, max_explanations, max_explaining_members, why)
    elif named:
        explaining, sample = members.modules()[:max_explaining_members], (items.stage, max_explanations)
        try:
            result = with_explanations(
                result, explaining, items.source, named, *sample, train_graphs, node_label_key, **vars(options)
            )
        except (NotImplementedError, ValueError) as error:
            # Whoever asked for no explanations in particular still gets the rest.
            is_plain = stability._task.has_classes and stability.level != "edge"
            if not is_default or on != "edges" or (is_plain and isinstance(error, ValueError)):
                raise
            warn(f"The result has no explanations. {error} Pass `explainers=[]` to ask for none.")
    if node_label_key is not None and result.explainers is None:
        warn_ignored("node_label_key", "nothing is drawn")
    return with_names(result, item_names) if item_names else result


def why_unexplainable(stability: StabilityResult) -> str | None:
    """``None`` where the explainers and their scores apply."""
    if stability._task.has_queries and stability.labels is not None:
        return "a `[queries, candidates]` output cannot be explained; score an `edge_label_index`"
    return None


def _warn_of_unused(options: ScoreOptions, max_explanations: int | None, max_members: int | None, why: str) -> None:
    warn_unused(options, ["adapter", "device"], why)
    if max_explanations != 256:
        warn_ignored("max_explanations", why)
    if max_members is not None:
        warn_ignored("max_explaining_members", why)


def with_explanations(
    result: StudyResult,
    ensemble: EnsembleModule | Sequence[nn.Module],
    data: Any,
    named: Mapping[str, Any],
    stage: Stage,
    max_explanations: int | None,
    train_graphs: Any = None,
    node_label_key: str | None = None,
    **options: Any,
) -> StudyResult:
    """The second half of :func:`examine`. ``options`` are those of scoring, with ``adapter`` and ``seed``."""
    members, adapter, seed = members_of(ensemble), options["adapter"], options["seed"]
    if train_graphs is not None:
        given = ScoreOptions(**options)
        with closing(forward_passes(members[0], data, adapter, stage, 1)) as passes:
            forward = next(passes)[0]
            setting, num_hops = Setting.of(forward, given.on, given), forward.num_hops
        if setting.perturb == "features" and given.donors is None:
            options["donors"] = train_graphs
        if given.ood is None and not setting.why_no_vgae():
            options["ood"] = fit_ood(train_graphs, num_hops=num_hops, seed=seed)
    to_learn_from = train_graphs if any_learns(named.values()) else None
    table, agreement = table_and_agreement(
        members, data, named, ScoreOptions(**options), stage, max_explanations, to_learn_from, node_label_key
    )
    return replace(result, explainers=table, agreement=agreement)


def _check_names(names: list[str], stability: StabilityResult) -> None:
    """With one name missing or too many, all after it would stand on the wrong class."""
    task = stability._task
    if names and task.has_queries and stability.labels is None:
        warn_ignored("class_names", "a ranking has no classes")
        return
    if stability.labels is None:
        count, fits = stability.probs.size(2), len(names) == stability.probs.size(2)
    else:
        count = int(stability.labels.max()) + 1  # the last labels may be unknown for every item
        fits = len(names) >= count
    if names and not fits:
        what = "classes" if task.has_classes and stability.labels is None else f"{task.column}(s)"
        warn(
            f"`class_names` has {len(names)} names for {count} {what}, so the report may show them on the wrong ones. "
            "Give one for each, in order."
        )
