"""Each mask, perturbation and target against brute force."""

import math
import random
from dataclasses import replace
from itertools import combinations, product
from statistics import fmean

import pytest
import torch
from support.brute_force import Item, as_mask, edge_stores, every_unit, node_stores
from support.graphs import graph
from support.sweeps import crossed, sample_of
from support.targets import TARGETS
from torch_geometric.nn import global_add_pool

import lightning_gnnstab as gs
from lightning_gnnstab import explanation as ex

PAIRS = [
    *product(("edges", "nodes"), ("edges", "nodes", "features")),
    ("features", "features"),
    ("columns", "features"),
]
KEYWORD = {"edges": "edge_mask", "nodes": "node_mask", "features": "node_mask", "columns": "feature_mask"}


class Case:
    def __init__(self, name, on, perturb="edges"):
        self.target = target = TARGETS[name]()
        self.on, self.items = on, [Item(target, *item) for item in target.items]
        self.importances = [self._importances(item, seed) for seed, item in enumerate(self.items)]
        size = 1 if (on, perturb) == ("edges", "features") else 2  # or else no node might be left to change
        self.explanations = [self.highest(*pair, size) for pair in zip(self.items, self.importances, strict=True)]
        # Two distinct rows for each type, one of them twice as common.
        donors = {kind: (store.x[[0, 1, 1]] * 2 + 1) % 5 for kind, store in node_stores(target.graphs[0]).items()}
        self.how = (on, perturb, donors)
        self.call = (target.model, target.batch())
        self.hard = target.arguments | self.mask([each.__contains__ for each in self.explanations])
        self.soft = target.arguments | self.mask([each.get for each in self.importances])
        self.perturbing = {"perturb": perturb} | ({"donors": donors.get(None, donors)} if perturb == "features" else {})

    def _importances(self, item, seed):
        units = every_unit(item.data, self.on)
        return dict(zip(units, map(float, random.Random(seed).sample(range(99), len(units))), strict=True))

    def highest(self, item, importances, count):
        return set(sorted(item.units(self.on), key=importances.get)[-min(count, len(item.units(self.on)) - 1) :])

    def mask(self, values):
        return {KEYWORD[self.on]: as_mask(self.target, self.on, values)}

    def each(self, method, *arguments, **keywords):
        pairs = zip(self.items, self.explanations, strict=True)
        return [method(item, explanation, *self.how, *arguments, **keywords) for item, explanation in pairs]


def close(expected):
    return pytest.approx(expected, abs=2e-5, nan_ok=True)


@pytest.mark.parametrize(("name", "pair"), crossed(TARGETS, PAIRS), ids=str)
def test_scores_equal_brute_force(name, pair):
    on, perturb = pair
    case = Case(name, on, perturb)
    ratio, given = 0.1 if perturb == "features" else 0.3, case.hard | case.perturbing
    expected = case.each(Item.simoar, ratio)
    assert any(abs(value) > 1e-4 for value in expected)
    for chunk_size in (None, 200):
        found = gs.score_explanations(*case.call, ratio=ratio, num_samples=1000, chunk_size=chunk_size, **given)
        assert found.score.tolist() == close(expected)
        assert not found.stderr.any()

    given |= {"num_samples": 1000} if perturb == "features" else {}
    intact = torch.tensor([item.followed(item.intact) for item in case.items])
    plus, minus = ex.fidelity(*case.call, **given)
    assert (intact - plus).tolist() == close(case.each(Item.taking_away, the_rest=False))
    assert (intact - minus).tolist() == close(case.each(Item.taking_away, the_rest=True))


@pytest.mark.parametrize(
    ("name", "on", "perturb"),
    [
        ("graphs", "edges", "edges"),
        ("embedded integers", "nodes", "features"),
        ("links", "nodes", "nodes"),
        ("HGT graphs", "columns", "features"),
        ("threshold", "features", "features"),
    ],
)
def test_removal_and_unfaithfulness_equal_brute_force(name, on, perturb):
    case = Case(name, on, perturb)
    given = case.hard | case.perturbing | ({"num_samples": 1000} if perturb == "features" else {})
    assert ex.removal_score(*case.call, **given).tolist() == close(case.each(Item.taking_away, the_rest=True))
    expected = case.each(lambda item, *how: item.taking_away(*how, the_rest=True, read=item.unfaithfulness))
    assert ex.unfaithfulness(*case.call, **given).tolist() == close(expected)


@pytest.mark.parametrize(
    ("name", "perturb"), crossed(["graphs", "links", "to_hetero nodes", "regression"], ["edges", "nodes", "features"])
)
def test_sampled_scores_approach_brute_force(name, perturb):
    case = Case(name, "nodes", perturb)

    def robust_plus(item, explanation, on, perturb, donors):
        on, kept = item.translated(explanation, on, perturb)
        kept, mean = list(kept - item.fixed(perturb)), 0
        for flags in product((0, 1), repeat=len(kept)):
            changed = [unit for unit, flag in zip(kept, flags, strict=True) if flag]
            mean += math.prod(0.3 if f else 0.7 for f in flags) * item.mean(item.followed, changed, on, perturb, donors)
        return item.followed(item.intact) - mean

    plus, _ = ex.robust_fidelity(*case.call, drop=0.3, num_samples=4000, **case.hard | case.perturbing)
    assert plus.tolist() == pytest.approx(case.each(robust_plus), rel=0.1, abs=0.004)


@pytest.mark.parametrize(
    ("name", "pair"),
    crossed(["graphs", "embedded integers", "links", "HGT graphs", "HeteroConv links"], PAIRS[2:]),
    ids=str,
)
def test_sampled_scores_are_the_same_in_any_batch_and_chunk(name, pair):
    case = Case(name, *pair)
    target, options = case.target, case.perturbing | {"num_samples": 3, "ratio": 0.4, "top_k": 1}
    together = gs.score_explanations(*case.call, **case.soft | options).score
    target.graphs, target.rows = target.graphs[-1:], target.rows[-1:]
    last = case.mask([case.importances[-1].get]) | target.arguments
    alone = gs.score_explanations(target.model, target.batch(), chunk_size=1, **last | options).score
    assert alone.tolist() == close(together[-1:].tolist())


@pytest.mark.parametrize("name", ["graphs", "nodes", "links", "regression", "to_hetero nodes", "HGT graphs"])
@pytest.mark.parametrize("on", ["edges", "nodes"])
def test_recall_and_auroc_equal_counting(name, on):
    case, key = Case(name, on), f"{on[:-1]}_truth"
    truths = {id(data): set(every_unit(data, on)[::2]) | {case.items[-1].units(on)[0]} for data in case.target.graphs}
    batch, rows, case.target.rows = case.call[1], case.target.rows, ()
    flags = as_mask(case.target, on, [truth.__contains__ for truth in truths.values()])
    for kind, store in (edge_stores if on == "edges" else node_stores)(batch).items():
        store[key] = flags if kind is None else flags[kind]
    case.target.rows, recall, auroc = rows, [], []
    for item, importance, explanation in zip(case.items, case.importances, case.explanations, strict=True):
        field = set(item.units(on))
        true = truths[id(item.data)] & field
        recall.append(len(explanation & true) / len(true))
        auroc.append(fmean([importance[a] > importance[b] for a, b in product(true, field - true)] or [math.nan]))
    assert ex.recall_precision(*case.call, **case.hard)[0].tolist() == close(recall)
    assert ex.attribution_auroc(*case.call, **case.soft).tolist() == close(auroc)


@pytest.mark.parametrize("name", ["graphs", "nodes", "links", "regression"])
def test_oar_weights_deleted_nodes_by_the_loss_of_the_field(name):
    case = Case(name, "nodes", "nodes")

    def oar(item, *how):
        def weight(gone):
            return 1 / (1 + sum(not ends & set(gone) for _, ends in item.units("edges")))

        return item.simoar(*how, 0.3, weight)

    def ood(batch):
        return 1 + batch.batch[batch.edge_index[0]].bincount(minlength=batch.num_graphs) / 2

    found = gs.score_explanations(*case.call, ood=ood, ratio=0.3, num_samples=500, **case.hard | case.perturbing)
    assert found.score.tolist() == close(case.each(oar))


@pytest.mark.parametrize("name", ["embedded integers", "HeteroConv links", "node regression"])
def test_importances_are_cut_within_the_field_and_metrics_take_them(name):
    case = Case(name, "nodes", "features")
    metric = gs.SimOARMetric(1000, top_k=2, adapter=case.soft.pop("adapter"), **case.perturbing)
    metric.update(*case.call, **case.soft)
    assert float(metric.compute()) == close(fmean(case.each(Item.simoar, 0.1)))


@pytest.mark.parametrize("name", sample_of(["graphs", "links", "to_hetero nodes", "regression"], ["graphs"]))
def test_lift_approaches_the_gain_over_every_explanation_of_that_size(name):
    case = Case(name, "nodes", "nodes")
    expected = []
    for item, explanation in zip(case.items, case.explanations, strict=True):
        pairs = [set(pair) for pair in product(item.units("nodes"), repeat=2) if len(set(pair)) == len(explanation)]
        values = torch.tensor([item.simoar(each, *case.how, 0.1) for each in (explanation, *pairs)])
        expected.append(pytest.approx(float(values[0] - values[1:].mean()), abs=3 * float(values[1:].std()) / 40**0.5))
    assert ex.lift(*case.call, num_random=40, **case.hard | case.perturbing).values.tolist() == expected


@pytest.mark.parametrize(
    ("name", "perturb"),
    crossed(["graphs", "nodes", "links", "regression", "to_hetero nodes", "HGT graphs"], ["edges", "nodes"]),
)
def test_minimum_perturbation_equals_trying_every_set(name, perturb):
    case = Case(name, "nodes", perturb)
    tolerance = 0.3 if name == "regression" else None

    def fewest(item, explanation, on, perturb, donors):
        on, kept = item.translated(explanation, on, perturb)
        free = set(item.units(on)) - kept - item.fixed(perturb)

        def differs(output):
            return abs(output - item.intact) > tolerance if tolerance else item.followed(output) < max(output)

        sets = (set(each) for size in range(1, len(free) + 1) for each in combinations(free, size))
        return next((len(each) for each in sets if differs(item.output(**{perturb: each}))), math.inf)

    given = case.hard | {"adapter": replace(case.target.adapter, tolerance=tolerance), "perturb": perturb}
    assert ex.minimum_perturbation(*case.call, **given).changes.tolist() == case.each(fewest)


@pytest.mark.parametrize("name", ["graphs", "nodes", "links", "regression"])
@pytest.mark.parametrize("on", ["edges", "nodes"])
def test_dse_fills_in_only_what_the_explanation_leaves_out(name, on):
    case = Case(name, on)
    classified = [data.update({"y": torch.tensor([0])}) for data in TARGETS["graphs"]().graphs]
    generator = ex.fit_generator(classified, epochs=1)
    whole = case.hard | case.mask([lambda unit: True] * len(case.items))
    found = [ex.generative_score(*case.call, generator=generator, perturb="edges", **m) for m in (whole, case.hard)]
    assert found[0].tolist() == close([item.followed(item.intact) for item in case.items])
    assert found[1].isfinite().all() and not torch.allclose(*found)


def test_the_ladder_of_nodes_rises_for_a_model_that_reads_the_true_ones():
    graphs = [graph(seed, 12, 14) for seed in range(6)]
    for data in graphs:
        data.node_truth = torch.arange(12) < 5
        data.x = data.node_truth.float().unsqueeze(1)
    count = gs.ModelAdapter(task="regression", forward=lambda _, data: global_add_pool(data.x, data.batch))
    how = {"on": "nodes", "donors": torch.zeros(1, 1), "ratio": 0.25, "num_samples": 35, "adapter": count}
    for connected in (False, True):
        steps = ex.recall_ladder(torch.nn.Identity(), graphs, connected=connected, **how)["simoar"]
        # Three of the seven other nodes change, and each true one among them lowers the count.
        assert [step.mean for step in steps.values()] == close([-3 * (5 - kept) / 7 for kept in range(6)])
