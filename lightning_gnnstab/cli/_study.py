"""``gnnstab study``: from options to a model, data, trained seeds and a result."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule

from .. import zoo
from .._checks import warn_ignored
from .._files import expanded
from ..data import held_out_loader, held_out_stage, same_split, set_up
from ..explanation import ScoreOptions, resolve_explainers
from ..model import ModelAdapter
from ..study import (
    StudyResult,
    examine,
    read_names,
    split_setting,
    sweep_settings,
    sweep_with,
    why_unexplainable,
    with_explanations,
    with_names,
)
from ..training import overrides
from ._classes import Builder, import_class, split_spec
from ._options import StudyOptions
from ._training import Training, models_in_files

_MODELS = {"GCN": zoo.GCN, "GAT": zoo.GAT, "GIN": zoo.GIN, "MoleculeGNN": zoo.MoleculeGNN}
DATASETS = (*zoo.NODE_DATASETS, *zoo.GRAPH_DATASETS)
_OF_EXPLANATIONS = ("max_explanations", "ratio", "top_k", "on", "perturb", "node_label_key")
_SHEETS = (".csv", ".tsv", ".txt")


def data_factory(options: Any, depth: int | None) -> Callable[..., LightningDataModule]:
    """Its signature names what a sweep may change. ``depth`` is that of a built-in model."""
    name, arguments = split_spec(options.data, "data")
    root = expanded(options.root)

    def nodes(train_share: float | None = None, depth: int | None = depth) -> LightningDataModule:
        graph = zoo.node_dataset(name, root, train_share=train_share)
        return zoo.NodeDataModule(graph, depth if cropped else None)

    def graphs(num_graphs: int | None = None, batch_size: int = 64) -> LightningDataModule:
        return zoo.GraphDataModule(zoo.graph_dataset(name, root, num_graphs=num_graphs), batch_size)

    if name in DATASETS:
        cropped, build = depth is not None, nodes if name in zoo.NODE_DATASETS else graphs
        for key in arguments.keys() - inspect.signature(build).parameters.keys():
            raise ValueError(f"The data set {name} takes no argument {key!r}.")
        if "depth" in arguments and not cropped:
            warn_ignored("depth", "the data is cropped only for the built-in models")
        return partial(build, **arguments)
    if name.lower().endswith(_SHEETS):
        builder = Builder(zoo.MoleculeDataModule, {"path": name} | arguments, "data")
    else:
        builder = Builder(import_class(name, LightningDataModule, "data", DATASETS), arguments, "data")

    def own(**changed: Any) -> LightningDataModule:
        return builder(**changed)

    own.__signature__ = inspect.signature(builder.cls)  # type: ignore[attr-defined]
    return own


def model_factory(options: Any, data: LightningDataModule) -> Builder:
    name, arguments = split_spec(options.model, "model")
    if name not in _MODELS:
        return Builder(import_class(name, LightningModule, "model", tuple(_MODELS)), arguments, "model")
    if (name == "MoleculeGNN") != isinstance(data, zoo.MoleculeDataModule):
        raise ValueError("Of the built-in models, MoleculeGNN alone fits a file of SMILES, and it fits no other data.")
    if isinstance(data, zoo.MoleculeDataModule):
        arguments = data.model_arguments | arguments
    elif isinstance(data, zoo.NodeDataModule | zoo.GraphDataModule):
        graphs = [data.data] if isinstance(data, zoo.NodeDataModule) else [*data.train, *data.val, *data.test]
        if (name == "GIN") == isinstance(data, zoo.NodeDataModule):
            raise ValueError(f"{name} does not fit this data set: GCN and GAT classify nodes, and GIN graphs.")
        sizes = {"in_channels": graphs[0].num_features, "num_classes": 1 + max(int(g.y.max()) for g in graphs)}
        arguments = sizes | arguments
    return Builder(_MODELS[name], arguments, "model")


def _warn_of_ignored_flags(options: Any) -> None:
    """Those that the library never gets to see. It warns of the others itself, such as ``monitor``."""
    training = ("seeds", "vary", "max_epochs", "patience", "monitor", "mode", "trainer")
    trains = options.sweeps or not options.checkpoints
    defaults = StudyOptions(options.out, options.model, options.data)
    for flags, used, why in (
        (training, trains, "nothing is trained with --checkpoints"),
        (["seed"], trains or options.explainers, "nothing is trained or explained"),
        (["method", "n_jobs"], not options.checkpoints, "the models come from --checkpoints"),
        (["n_jobs"], options.checkpoints or options.method == "separate", "it needs --method separate"),
        (["max_epochs"], "max_epochs" not in options.trainer, "--trainer sets it too"),
        (_OF_EXPLANATIONS, options.explainers, "there are no --explainers"),
        (["root"], split_spec(options.data, "data")[0] in DATASETS, "--data is not a built-in data set"),
    ):
        for flag in flags:
            if not used and options[flag] != getattr(defaults, flag):
                warn_ignored(f"--{flag}", why)
    if options.sweeps and "data" in options.vary:
        warn_ignored("--vary data", "in --sweeps, the models share each batch")


def _warn_of_unexplained(options: Any, why: str) -> None:
    defaults = StudyOptions(options.out, options.model, options.data)
    for flag in ("explainers", *_OF_EXPLANATIONS):
        if options[flag] != getattr(defaults, flag):
            warn_ignored(f"--{flag}", why)


def run_study(options: Any, ready: LightningDataModule | None = None) -> Iterator[StudyResult]:
    """Yield the result as it grows. Everything that can be checked is checked before any training.

    ``ready`` is the data that the options describe, if that has been read already.
    """
    adapter = Builder(ModelAdapter, options.adapter, "adapter")()
    scoring = {"adapter": adapter} | {name: options[name] for name in ("ratio", "top_k", "seed", "on", "perturb")}
    ScoreOptions(**scoring)
    explainers = resolve_explainers(options.explainers) if options.explainers else {}
    training = Training(options, adapter)
    name, arguments = split_spec(options.model, "model")
    depth = arguments.get("depth", 2) if name in _MODELS else None
    make_data = data_factory(options, depth) if ready is None else lambda: ready
    with same_split():
        data = make_data()
    held_out_stage(data)
    factory = model_factory(options, data)
    if not options.checkpoints:
        factory()  # wrong arguments fail now
    for argument, values in options.sweeps.items():
        for setting in sweep_settings(argument, values):
            factory.build_arguments(**split_setting(setting, factory, make_data)[0])
    reference = None if options.reference is None else models_in_files(options.reference, "reference", factory)
    _warn_of_ignored_flags(options)
    if adapter.task == "ranking" and adapter.top_k is None and options.top_k != StudyOptions.top_k:
        raise ValueError("--top_k is the size of an explanation. Set the length of lists with --adapter '{top_k: 20}'.")

    table = data.table if isinstance(data, zoo.MoleculeDataModule) else None
    class_names, name_key = options.class_names, options.name_key
    if table is not None:
        class_names, name_key = class_names or table.class_names, name_key or "name"

    ensemble = training.of_study(factory, data).to(options.device)
    loader, stage = held_out_loader(data)
    result = examine(
        ensemble,
        loader,
        explainers=[],
        reference=reference,
        stage=stage,
        title=options.title or f"{factory.cls.__name__} on {split_spec(options.data, 'data')[0]}",
        class_names=class_names,
        adapter=adapter,
        device=options.device,
    )
    assert result.stability is not None
    names = {} if name_key is None else read_names(loader, name_key, result.stability.level, adapter)
    yield (result := with_names(replace(result, notes=[] if table is None else table.notes), names))

    if explainers and result.stability is not None and (why := why_unexplainable(result.stability)):
        _warn_of_unexplained(options, why)
    elif explainers:
        if overrides(data, "train_dataloader"):
            set_up(data, "fit")
            scoring["train_graphs"] = [data.data] if isinstance(data, zoo.NodeDataModule) else data.train_dataloader()
            loader, stage = held_out_loader(data)
        scoring |= {"max_explanations": options.max_explanations, "node_label_key": options.node_label_key}
        yield (result := with_names(with_explanations(result, ensemble, loader, explainers, stage, **scoring), names))

    for argument, values in options.sweeps.items():
        swept = sweep_with(
            training.of_sweep_point, factory, make_data, argument, values, adapter, options.progress, options.device
        )
        result = replace(result, sweeps=[*result.sweeps, swept])
        yield result
