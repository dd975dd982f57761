"""Both callbacks in a Trainer, and the analysis, against pair loops for each task."""

import copy
import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import pytest
import torch
from support import task_reference
from support.graphs import node_graph, sampled
from support.models import Curves, NodeNet, make_trainer, same_weights
from support.sweeps import sample_of
from support.task_reference import mean_over_pairs
from support.tasks import (
    LinkNet,
    PropertyNet,
    Recommender,
    candidate_links,
    films,
    labelled_graphs,
    link_graph,
    outputs_of,
    sampled_films,
    with_gaps,
)
from torch.utils.data import DataLoader as PlainLoader
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs


def close(expected):
    return pytest.approx(expected, abs=1e-5)


@dataclass
class Case:
    models: list
    loader: Any
    options: dict
    churn: dict
    """Of the first model against the second."""
    measures: dict
    """Among all."""


def regression(labels, columns=1, **options):
    models, items = [PropertyNet(columns) for _ in range(3)], labelled_graphs(14 if labels is None else labels)
    outputs, tolerance = outputs_of(models, items), options.get("tolerance")
    if "output_index" in options:
        outputs, labels = outputs[..., options["output_index"]], labels[:, options["output_index"]]
    if "ignore_index" in options:
        labels = labels.masked_fill(labels == options["ignore_index"], math.nan)
    churn = task_reference.regression_flips(outputs[0], outputs[1], labels, tolerance)
    measures = mean_over_pairs(task_reference.regression, outputs, labels, tolerance)
    return Case(models, DataLoader(items, 3), options, churn, measures)


def tenths(out):
    return (out.sigmoid() * 10).round() / 10


def thresholds(labels, columns=1, **options):
    finish = tenths if options.get("output") == "probs" else lambda out: out
    models, items = [PropertyNet(columns, finish) for _ in range(3)], labelled_graphs(14 if labels is None else labels)
    outputs = outputs_of(models, items)
    if columns == 2 and labels.dim() == 1:
        probs = outputs.softmax(-1)[..., 1]
    else:
        probs = outputs if "output" in options else outputs.sigmoid()
    if "output_index" in options:
        probs, labels = probs[..., options["output_index"]], labels[:, options["output_index"]]
    loop = partial(task_reference.thresholded, threshold=options.get("threshold", 0.5), target=labels)
    means = mean_over_pairs(loop, probs)
    measures = {"disagreement": means["churn"], "positive_overlap": means["churn_positive_overlap"]}
    return Case(models, DataLoader(items, 3), options, loop(probs[0], probs[1]), measures)


def ranking(models, loader, scores, queries, **options):
    loop = partial(task_reference.top_k, k=3, queries=queries)
    churn, measures = {"churn_top_k_overlap": loop(*scores[:2])}, {"top_k_overlap": mean_over_pairs(loop, scores)}
    return Case(models, loader, {"top_k": 3} | options, churn, measures)


def ranked_graphs(by_assay):
    models, items = [PropertyNet(1, torch.round) for _ in range(3)], labelled_graphs(14)
    for number, item in enumerate(items):
        item.assay = torch.tensor([number % 2])
    queries, options = (torch.arange(14) % 2, {"query": "assay"}) if by_assay else (None, {})
    return ranking(models, DataLoader(items, 3), outputs_of(models, items), queries, **options)


def ranked_links(form):
    links, models = candidate_links(), [LinkNet() if "graph" in form else Recommender() for _ in range(3)]
    whole = link_graph(links) if "graph" in form else films(links)
    scores, queries = outputs_of(models, whole), links[0]
    if form == "three graphs":
        items = [link_graph(links, seed).update({"n_id": torch.arange(12)}) for seed in range(3)]
        scores = torch.cat([outputs_of(models, item) for item in items], 1)
        return ranking(models, DataLoader(items, 2), scores, torch.cat([queries + 5 * n for n in range(3)]))
    parts = {
        "one graph in parts": lambda: [link_graph(part) for part in links.split(15, 1)],
        "heterogeneous": lambda: [whole],
        "sampled": lambda: sampled_films(links, 7),
        "matrix": lambda: [films()],
    }[form]()
    return ranking(models, PlainLoader(parts, batch_size=None), scores, queries)


def sampled_nodes():
    data, models = node_graph(), [NodeNet(classes=1).eval() for _ in range(3)]
    data.y = torch.randn(40)
    for model in models:
        model.validation_step = lambda data: None
    outputs, labels = torch.stack([m(data.x, data.edge_index)[data.val_mask] for m in models]), data.y[data.val_mask]
    churn = task_reference.regression_flips(outputs[0], outputs[1], labels)
    churn["sampling_churn_mae"] = 0.0  # a sampler of one's own may draw, but this one is exact
    return Case(
        models, sampled(data, data.val_mask), {}, churn, mean_over_pairs(task_reference.regression, outputs, labels)
    )


def coins(*shape):
    return torch.randint(2, (14, *shape))


CASES = {
    "regression": lambda: regression(torch.randn(14)),
    "regression without labels": lambda: regression(None, task="regression"),
    "regression, first batch unlabelled": lambda: regression(with_gaps(torch.randn(14, 3)), 3),
    "regression with a tolerance": lambda: regression(with_gaps(torch.randn(14, 3)), 3, tolerance=1.0),
    "regression of one column": lambda: regression(with_gaps(torch.randn(14, 3)), 3, output_index=1),
    "regression of counts": lambda: regression(torch.arange(14.0) % 5 - 1, task="regression", ignore_index=-1),
    "regression of sampled nodes": sampled_nodes,
    "binary": lambda: thresholds(coins()),
    "threshold": lambda: thresholds(with_gaps(coins()), threshold=0.3),
    "threshold on two columns": lambda: thresholds(coins(), 2, threshold=0.3),
    "threshold on one column of three": lambda: thresholds(with_gaps(coins(3)), 3, threshold=0.3, output_index=2),
    "labels, first batch unlabelled": lambda: thresholds(with_gaps(coins(3)), 3),
    "threshold for two labels": lambda: thresholds(coins(2), 2, threshold=0.3),
    "threshold for each label": lambda: thresholds(with_gaps(coins(3)), 3, threshold=[0.2, 0.5, 0.7]),
    "thresholds without labels": lambda: thresholds(None, 3, threshold=0.3),
    "probabilities on the threshold": lambda: thresholds(
        coins(9), 9, output="probs", threshold=torch.arange(1, 10).div(10).tolist()
    ),
    "ranking with ties": partial(ranked_graphs, False),
    "ranking by a named query": partial(ranked_graphs, True),
    **{
        f"links: {form}": partial(ranked_links, form)
        for form in ("one graph in parts", "three graphs", "heterogeneous", "sampled", "matrix")
    },
}
LOG_KEYS = {"mae": "disagreement_mae", "rmse": "disagreement_rmse", "normalized": "disagreement_normalized"}


def validate(model, loader, *callbacks, **options):
    logged = make_trainer(*callbacks, **options).validate(model, loader, verbose=False)[0]
    return {key.removeprefix("val/"): value for key, value in logged.items()}


SAMPLE = ["regression, first batch unlabelled", "regression with a tolerance", "binary", "threshold for each label"]
SAMPLE += [
    "probabilities on the threshold",
    "ranking with ties",
    "links: heterogeneous",
    "links: sampled",
    "links: matrix",
]


@pytest.mark.filterwarnings("error:.* is read as")
@pytest.mark.parametrize("name", sample_of(CASES, SAMPLE))
def test_callbacks_and_analysis_equal_the_pair_loop(name):
    case = CASES[name]()
    adapter, (model, *others) = gs.ModelAdapter(**case.options), case.models
    churn, among = gs.ChurnCallback(others[0], adapter=adapter), gs.DisagreementCallback(others, adapter=adapter)
    logged = validate(model, case.loader, churn, among)
    assert {key: value for key, value in logged.items() if "churn" in key or "flips" in key} == close(case.churn)
    assert {key: logged[LOG_KEYS.get(key, key)] for key in case.measures} == close(case.measures)
    summary = gs.analyze_stability(case.models, case.loader, stage="val", adapter=adapter).summary
    assert {key: summary[key].mean for key in case.measures} == close(case.measures)


def test_regression_is_followed_through_a_fit_that_it_leaves_alone():
    labels = torch.randn(14, 2)
    items, model, history = labelled_graphs(labels), PropertyNet(2), []
    alone, curves = copy.deepcopy(model), Curves()
    curves.on_train_epoch_start = lambda trainer, module: history.append(outputs_of([module], items)[0])
    make_trainer(gs.ChurnCallback(), curves).fit(model, DataLoader(items, 5), DataLoader(items, 5))
    make_trainer().fit(alone, DataLoader(items, 5), DataLoader(items, 5))
    history.append(outputs_of([model], items)[0])
    expected = [task_reference.regression_flips(history[n + 1], history[n])["churn_mae"] for n in range(2)]
    assert curves.rows == [close({"val/churn_mae": value}) for value in expected] and same_weights(model, alone)


@pytest.mark.parametrize(
    ("labels", "columns", "options", "assumed", "key"),
    [
        (9, 1, {}, r"no labels, so the output is read as the logit of a binary classifier\. .*\(task=", "churn"),
        (9, 3, {}, r"no labels, so the output is read as the logits of as many classes\. .*\(task=", "churn"),
        (torch.linspace(0.1, 0.9, 9), 1, {}, r"from 0 to 1, so the output is read as regression.*\(task=", "churn_mae"),
        (torch.arange(9) + 2, 1, {}, r"whole numbers .* read as regression\. .*\(task=", "churn_mae"),
        (torch.arange(9) % 2, 2, {"output_index": 1}, "read as a binary logit .* leave out `output_index`", "churn"),
    ],
)
def test_a_guess_is_told_once(labels, columns, options, assumed, key):
    loader, adapter = DataLoader(labelled_graphs(labels), 3), gs.ModelAdapter(**options)
    models = [PropertyNet(columns), PropertyNet(columns)]
    with pytest.warns(UserWarning, match=assumed) as caught:
        assert key in validate(models[0], loader, gs.ChurnCallback(models[1], adapter=adapter))
        gs.analyze_stability(models, loader, adapter=adapter)
    assert sum("is read as" in str(each.message) for each in caught) == 2


def test_log_probabilities_without_labels_are_no_guess():
    models = [PropertyNet(3, partial(torch.log_softmax, dim=1)) for _ in range(2)]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".* is read as")
        assert gs.analyze_stability(models, labelled_graphs(5)).decision.task == "classification"


@pytest.mark.parametrize("name", ["regression", "threshold", "ranking with ties"])
def test_a_diverged_model_logs_nan(name):
    case = CASES[name]()
    adapter, (model, other, _) = gs.ModelAdapter(**case.options), case.models
    other.head.bias.data.fill_(math.nan)
    callbacks = gs.ChurnCallback(other, adapter=adapter), gs.DisagreementCallback([other], adapter=adapter)
    with pytest.warns(UserWarning, match="diverged"):
        logged = validate(model, case.loader, *callbacks)
    assert logged.keys() > case.churn.keys() and all(map(math.isnan, logged.values()))
