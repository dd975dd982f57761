"""ChurnCallback against ensembles and recorded predictions."""

import math
from itertools import product

import pytest
import torch
from support import task_reference
from support.ignored import ignored_options
from support.models import make_trainer
from support.sweeps import crossed
from support.tasks import PropertyNet, Recommender, candidate_links, films, labelled_graphs, outputs_of, sampled_films
from torch.utils.data import DataLoader as PlainLoader
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab.study import record_predictions


def validate(model, loader, *callbacks):
    logged = make_trainer(*callbacks).validate(model, loader, verbose=False)[0]
    return {key.removeprefix("val/"): value for key, value in logged.items()}


def close(expected):
    return pytest.approx(expected, abs=1e-5)


PAIRINGS = [("position", 3), ("average", 1), ("average", 2), ("pairs", 2)]


@pytest.mark.parametrize(("task", "comparison"), crossed(["threshold", "regression", "ranking"], PAIRINGS))
def test_an_ensemble_as_a_module_a_checkpoint_and_a_record(task, comparison, tmp_path):
    pairing, running = comparison
    labels = torch.randint(2, (12,)) if task == "threshold" else torch.randn(12)
    items, old = labelled_graphs(labels), gs.EnsembleModule(PropertyNet, 3)
    model = PropertyNet() if running == 1 else gs.EnsembleModule(PropertyNet, running)
    models = [model] if running == 1 else list(model.members)
    for member in models:
        member.head.reset_parameters()
    options, loop = {
        "threshold": ({"threshold": 0.4}, lambda a, b: task_reference.thresholded(a, b, 0.4, labels)),
        "regression": ({"tolerance": 1.0}, lambda a, b: task_reference.regression_flips(a, b, labels, 1.0)),
        "ranking": ({"top_k": 4}, lambda a, b: {"churn_top_k_overlap": task_reference.top_k(a, b, 4)}),
    }[task]
    new, then = (outputs_of(each, items) for each in (models, list(old.members)))
    new, then = (new.sigmoid(), then.sigmoid()) if task == "threshold" else (new, then)
    pairs = {
        "position": zip(new, then, strict=False),
        "average": product(new, [then.mean(0)]),
        "pairs": product(new, then),
    }
    expected = task_reference.mean_of([loop(*pair) for pair in pairs[pairing]])

    adapter = gs.ModelAdapter(**options)
    torch.save({"state_dict": old.state_dict()}, tmp_path / "old.ckpt")
    record = record_predictions(old, items, id_key="name", adapter=adapter)
    references = {"module": old, "checkpoint": tmp_path / "old.ckpt", "record": record}
    callbacks = [gs.ChurnCallback(own, adapter=adapter, ensemble=pairing, name=key) for key, own in references.items()]
    logged = validate(model, DataLoader(items, 6), *callbacks)
    for name in references:
        assert {key: logged[f"{key}/{name}"] for key in expected} == close(expected), name


def test_ensembles_of_other_sizes_need_a_choice(tmp_path):
    old, loader = gs.EnsembleModule(PropertyNet, 3), DataLoader(labelled_graphs(torch.randn(4)), 4)
    torch.save(old.state_dict(), tmp_path / "old.pt")
    for reference in (old, tmp_path / "old.pt"):
        with pytest.raises(ValueError, match=r"has 3 members, and the running module 1\. .*ensemble='average'"):
            validate(PropertyNet(), loader, gs.ChurnCallback(reference))
    with pytest.raises(ValueError, match="`ensemble` must be one of"):
        gs.ChurnCallback(old, ensemble="mean")
    with ignored_options() as names:
        gs.ChurnCallback(ensemble="pairs")
    assert names == ["ensemble"]


@pytest.mark.parametrize("threshold", [None, 0.6])
def test_a_record_is_matched_by_id_and_keeps_its_threshold(threshold):
    labels, model, old = torch.randint(2, (20,)), PropertyNet(), PropertyNet()
    items = labelled_graphs(labels)
    record = record_predictions(old, items[:16], id_key="name", adapter=gs.ModelAdapter(threshold=0.4))
    callback = gs.ChurnCallback(record, adapter=gs.ModelAdapter(threshold=threshold))
    logged = validate(model, DataLoader(items[:3:-1], 3), callback)
    new, then = outputs_of([model, old], items[4:16]).sigmoid()
    expected = task_reference.thresholded(new - (threshold or 0.4), then - 0.4, 0.0, labels[4:16])
    assert logged == close(expected | {"churn_matched": 12 / 16})


def test_recorded_links_are_matched_by_their_ends():
    links, model, old = candidate_links(), Recommender(), Recommender()
    whole = films(links.flip(1))
    whole["user"].n_id, whole["film"].n_id = torch.arange(5), torch.arange(8)
    record = record_predictions(old, whole, id_key="n_id", adapter=gs.ModelAdapter(top_k=3))
    logged = validate(model, PlainLoader(sampled_films(links, 7), batch_size=None), gs.ChurnCallback(record))
    expected = task_reference.top_k(*outputs_of([model, old], films(links)), 3, links[0])
    assert logged == close({"churn_top_k_overlap": expected, "churn_matched": 1})


def test_a_record_of_other_items_is_nan_and_one_without_ids_is_refused_before_training():
    items = labelled_graphs(torch.randn(8))
    loader, record = DataLoader(items[4:], 2), record_predictions(PropertyNet(), items[:4], id_key="name")
    with pytest.warns(UserWarning, match="None of the 4 items of the stage 'val'|no labelled item") as caught:
        logged = validate(PropertyNet(), loader, gs.ChurnCallback(record))
    assert math.isnan(logged["churn_mae"]) and logged["churn_matched"] == 0
    assert any("None of the 4" in str(each.message) for each in caught)
    trainer = make_trainer(gs.ChurnCallback(record_predictions(PropertyNet(), items)))
    with pytest.raises(ValueError, match="no ids"):
        trainer.fit(PropertyNet(), loader, loader)
    assert trainer.global_step == 0
