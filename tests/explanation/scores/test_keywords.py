"""Every option, given to everything that takes options, either changes the result or is named in a warning."""

import inspect
import warnings
from dataclasses import is_dataclass
from functools import cache, partial

import pytest
import torch
from support.graphs import graphs
from support.models import GraphNet, make_trainer
from support.sweeps import sample_of
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, study
from lightning_gnnstab.explanation import ScoreOptions


@cache
def fixed():
    torch.manual_seed(3)
    items = graphs(5, nodes=12, edges=16)
    for item in items:
        item.other_truth = item.edge_index.amax(0) > 5
        del item.edge_attr
    batch = Batch.from_data_list(items)
    fitted = {
        "ood": [gs.fit_ood(graphs(50), epochs=1, seed=seed) for seed in range(2)],
        "generator": [explanation.fit_generator(graphs(9), epochs=1, seed=seed) for seed in range(2)],
    }
    return GraphNet(), GraphNet(), items, batch, torch.rand(batch.num_edges), fitted


def changes():
    fitted = fixed()[-1]
    return {
        "top_k": 7,
        "adapter": gs.ModelAdapter(directed=True),
        "target": "label",
        "truth_key": "other_truth",
        "protect": "induced",
        "drop_isolated": True,
        "insert_ratio": 0.2,
        "edge_fill": {"edge_truth": True},
        "weighting": "calibrated",
        "ood": fitted["ood"][1],
        "generator": fitted["generator"][1],
        "num_samples": 3,
        "ratio": 0.5,
        "seed": 1,
        "drop": 0.5,
        "perturb": "nodes",
        "donors": fixed()[2],
    }


def needs(score):
    option = {"oar": "ood", "dse": "generator"}.get(score)
    return {option: fixed()[-1][option][0]} if option else {}


def on_mask(function, needed=None, **constant):
    def call(**options):
        model, _, _, batch, mask, _ = fixed()
        return function(model, batch, mask, **needs(needed) | constant | options)

    return call


def metric(build, score, **constant):
    def call(**options):
        model, _, _, batch, mask, _ = fixed()
        return build(**needs(score) | constant | options)(model, batch, mask)

    return call


def logged(**options):
    model, _, items, *_ = fixed()
    callback = gs.OARCallback("gradcam", **needs("oar") | options)
    return make_trainer(callback).validate(model, DataLoader(items, 5), verbose=False)[0]


def table(**options):
    return gs.compare_explainers(fixed()[0], fixed()[2], ["gradcam"], num_random=1, **needs("oar") | options).values


def ladder(**options):
    found = explanation.recall_ladder(fixed()[0], fixed()[2], steps=[0.5], **options)
    return {score: steps[0.5].mean for score, steps in found.items()}


def agreement(**options):
    return explanation.explanation_agreement(fixed()[:2], fixed()[2][:3], "gradcam", **options).lifts


def examined(**options):
    return study.examine(
        fixed()[:2], fixed()[2][:3], explainers=["gradcam"], **needs("oar") | options
    ).explainers.values


CALLS = {
    "score_explanations": on_mask(gs.score_explanations, "oar"),
    "removal_score": on_mask(explanation.removal_score),
    "fidelity": on_mask(explanation.fidelity),
    "robust_fidelity": on_mask(explanation.robust_fidelity),
    "generative_score": on_mask(explanation.generative_score, "dse"),
    "recall_precision": on_mask(explanation.recall_precision),
    "minimum_perturbation": on_mask(explanation.minimum_perturbation, budget=20),
    "unfaithfulness of a mask": on_mask(explanation.unfaithfulness),
    "attribution_auroc of a mask": on_mask(explanation.attribution_auroc),
    "lift": on_mask(explanation.lift, score="removal"),
    "SimOARMetric": metric(gs.SimOARMetric, "simoar"),
    "OARMetric": metric(gs.OARMetric, "oar"),
    "OARCallback": logged,
    "compare_explainers": table,
    "recall_ladder": ladder,
    "explanation_agreement": agreement,
    "examine": examined,
    "examine without explainers": lambda **o: (
        study.examine(fixed()[:2], fixed()[2], explainers=[], **o).stability.probs
    ),
}
CALLS |= {name: metric(partial(explanation.ExplanationMetric, name), name) for name in explanation.SCORES}
# These work, but change no number here: edges' directions do not enter instability, and nothing else is inserted.
SAME = {("examine without explainers", "adapter"), ("generative_score", "edge_fill"), ("dse", "edge_fill")}


def numbers(result):
    result = vars(result) if is_dataclass(result) else result
    if isinstance(result, dict | tuple):
        return torch.cat([numbers(part) for part in (result.values() if isinstance(result, dict) else result)])
    return torch.as_tensor(result).flatten().float()


def with_ignored(call, **given):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = numbers(call(**given))
    return found, sorted({str(each.message).split("`")[1] for each in caught if "` is ignored" in str(each.message)})


def test_no_option_is_left_out_of_this_table():
    assert {*changes(), "chunk_size", "device", "on"} == set(vars(ScoreOptions()))


SAMPLE = ["score_explanations", "generative_score", "minimum_perturbation", "lift", "SimOARMetric", "fidelity_plus"]


@pytest.mark.parametrize("name", sample_of(CALLS, [*SAMPLE, "recall", "OARCallback"]))
def test_each_option_works_or_is_named(name):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".* is ignored")
        before = numbers(CALLS[name]())
    for option, value in changes().items():
        if option == "perturb" and name in ("dse", "generative_score"):
            with pytest.raises(ValueError, match="edges are not inserted"):
                CALLS[name](perturb=value)
            continue
        after, named = with_ignored(CALLS[name], **{option: value})
        same = after.shape == before.shape and torch.allclose(after, before, 0, 1e-7, equal_nan=True)
        assert named == ([option] if same and (name, option) not in SAME else []), option


@pytest.mark.parametrize("name", sample_of(CALLS, [*SAMPLE, "OARCallback", "compare_explainers", "recall_ladder"]))
def test_options_are_the_keywords(name):
    fitted = {option: changes()[option] for option in ("ood", "generator")}  # the calls give these by keyword
    for left_out in ({"perturb", "donors"}, {"insert_ratio", "edge_fill", "generator"}):
        given = {option: value for option, value in changes().items() if option not in {*left_out, *fitted}}
        keywords = {option: value for option, value in fitted.items() if option not in left_out}
        if "perturb" not in given or name not in ("generative_score", "dse"):
            found, named = with_ignored(CALLS[name], options=ScoreOptions(**given), **keywords)
            expected, expected_named = with_ignored(CALLS[name], **given, **keywords)
            torch.testing.assert_close(found, expected, atol=0, rtol=0, equal_nan=True)
            assert named == expected_named


def test_options_bring_what_a_score_needs_and_what_an_explainer_explains():
    model, other, items, batch, mask, fitted = fixed()
    ood, generator = fitted["ood"][0], fitted["generator"][0]
    for call, given in [
        (partial(gs.score_explanations, model, batch, mask), {"ood": ood}),
        (partial(explanation.generative_score, model, batch, mask), {"generator": generator}),
        (lambda **o: gs.OARMetric(**o)(model, batch, mask), {"ood": ood}),
        (lambda **o: make_trainer(gs.OARCallback(**o)).validate(model, DataLoader(items, 5))[0], {"ood": ood}),
        (partial(gs.explain, model, batch, "random"), {"on": "nodes", "seed": 4, "chunk_size": 50}),
        (partial(explanation.explain_consensus, [model, other], batch), {"on": "nodes", "top_k": 2}),
    ]:
        found, named = with_ignored(call, options=ScoreOptions(**given))
        assert torch.equal(found, numbers(call(**given))) and named == []


def test_a_keyword_beside_options_wins_and_the_field_is_named():
    call, options = CALLS["SimOARMetric"], ScoreOptions(ratio=0.5, seed=1, num_samples=3)
    assert with_ignored(call, options=options, top_k=3) == (call(ratio=0.5, seed=1, num_samples=3, top_k=3), [])
    assert with_ignored(call, options=options, seed=0) == (call(ratio=0.5, num_samples=3), ["options.seed"])
    with pytest.warns(UserWarning, match="`options.num_samples` is ignored"):
        assert gs.SimOARMetric(5, options=options)(fixed()[0], *fixed()[3:5]) == call(ratio=0.5, seed=1, num_samples=5)
    with pytest.raises(TypeError, match="`options` must be a ScoreOptions; got dict"):
        call(options={"seed": 1})


@pytest.mark.parametrize(
    "public",
    [
        *(gs.score_explanations, gs.compare_explainers, gs.OARMetric, gs.SimOARMetric, gs.OARCallback, study.examine),
        *(getattr(explanation, name) for name in CALLS if hasattr(explanation, name)),
        explanation.ExplanationMetric,
    ],
)
def test_an_option_has_one_default_everywhere(public):
    own = {"num_samples", *(("ood", "top_k", "truth_key") if public is gs.OARCallback else ())}
    for name, parameter in inspect.signature(public).parameters.items():
        if hasattr(ScoreOptions, name) and name not in own and parameter.default is not parameter.empty:
            assert parameter.default == getattr(ScoreOptions, name), name


def test_options_that_a_mask_or_an_explainer_has_no_use_for():
    model, _, items, batch, _, _ = fixed()

    def truth(model, batch):
        return batch.edge_truth

    for option, call in [
        ("top_k", lambda: gs.score_explanations(model, batch, batch.edge_truth, top_k=3)),
        ("top_k", lambda: gs.compare_explainers(model, items, [truth], top_k=3)),
        ("target", lambda: gs.explain(model, batch, truth, target="label")),
        ("train_graphs", lambda: gs.explain(model, batch, "saliency", train_graphs=items)),
        ("train_graphs", lambda: gs.OARCallback(ood=None, train_graphs=items)),
        ("train_graphs", lambda: explanation.recall_ladder(model, items, train_graphs=items)),
        ("train_graphs", lambda: study.examine([model, model], items, explainers=[], train_graphs=items)),
        ("ration", lambda: study.examine([model, model], items, explainers=[], ration=0.2)),
        ("edge_sise", lambda: explanation.PGExplainer(edge_sise=0.1)),
    ]:
        with pytest.warns(UserWarning, match=f"`{option}` is ignored") as caught:
            call()
        assert [warning.filename for warning in caught if "is ignored" in str(warning.message)] == [__file__]
    with pytest.raises(TypeError, match="'ration'"):
        explanation.fidelity(model, batch, batch.edge_truth, ration=0.2)


def test_the_number_of_samples_is_each_scores_own_until_it_is_given():
    for name, function, own in (("robust_fidelity_plus", explanation.robust_fidelity, 50), ("simoar", None, 20)):
        assert CALLS[name]() == CALLS[name](num_samples=own) != CALLS[name](num_samples=own + 1)
        if function is not None:
            assert CALLS[name](num_samples=7) == pytest.approx(float(on_mask(function)(num_samples=7)[0].mean()))
