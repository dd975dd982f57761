"""Log keys, logged values, state keys and trained weights of release 0.1.0. The record is never regenerated."""

from functools import partial

import pytest
import torch
from torch_geometric.loader import DataLoader

from lightning_gnnstab import core, explanation, stability
from lightning_gnnstab.callbacks import ChurnCallback, DisagreementCallback, OARCallback
from release import inputs
from release.pins import Pins

pins = Pins("training")
NOISY = partial(inputs.Net, dropout=0.3, lr=0.5)


def weights(ensemble):
    """For each member, the head's bias and the sum of each parameter."""
    return [[m.head.bias, [weight.sum() for _, weight in sorted(m.named_parameters())]] for m in ensemble.members]


def fit(module, *callbacks, val=None, **options):
    trainer = inputs.trainer(*callbacks, **options)
    trainer.fit(module, inputs.loader(16, 1), val or inputs.loader())
    return dict(trainer.callback_metrics)


@pins.trained_case
def one_model():
    watching = ChurnCallback(), DisagreementCallback([inputs.model(1)]), OARCallback()
    return fit(inputs.model(lr=0.3), *watching, max_epochs=2, num_sanity_val_steps=1)


@pins.trained_case
def node_model():
    loader = DataLoader([inputs.node_graph()])
    trainer = inputs.trainer(ChurnCallback(), OARCallback(max_explanations=5), max_epochs=2)
    trainer.fit(inputs.model(pool=False, lr=0.8), loader, loader)
    return trainer.callback_metrics


@pins.trained_case
def an_ensemble_with_several_loaders():
    watching = ChurnCallback(), DisagreementCallback(name="x"), OARCallback(ood=None, max_explanations=4)
    return fit(stability.EnsembleModule(NOISY, 2), *watching, val=[inputs.loader(), inputs.loader(8, 2)])


@pins.trained_case
def names_and_dicts_of_explainers():
    options = {"num_samples": 5, "ratio": 0.3, "top_k": 4, "seed": 2, "truth_key": "edge_other", "protect": "induced"}
    oar = OARCallback({"a": "saliency", "b": "random"}, inputs.ood(), name="x", target="label", **options)
    return fit(inputs.model(lr=0.3), ChurnCallback(name="y"), oar, val=[inputs.loader(), inputs.loader(4, 2)])


@pins.trained_case
def several_callbacks_of_a_class():
    churn = ChurnCallback(), ChurnCallback(inputs.model(1))
    disagreement = DisagreementCallback(), *(DisagreementCallback([inputs.model(seed)]) for seed in (1, 2))
    few = partial(OARCallback, ood=None, max_explanations=3)
    return fit(stability.EnsembleModule(NOISY, 2), *churn, *disagreement, few(), few("random"), few(ratio=0.4))


@pins.trained_case
def every_second_epoch():
    return fit(inputs.model(), OARCallback(ood=None, every_n_epochs=2, max_explanations=4), max_epochs=3)


@pins.case
def the_test_stage():
    trainer = inputs.trainer(ChurnCallback(inputs.model(5)), DisagreementCallback(), OARCallback(ood=inputs.ood()))
    trainer.test(stability.EnsembleModule.from_members(inputs.members()), inputs.loader(), verbose=False)
    return trainer.callback_metrics


@pins.case
def state_keys():
    """Not that of a ChurnCallback with a module as its reference, which holds the module's ``id``."""
    adapter = core.ModelAdapter(directed=True)
    torch.save({"state_dict": inputs.model().state_dict()}, "old.ckpt")
    named = {"num_samples": 5, "ratio": (0.1, 0.3), "top_k": "truth", "truth_key": "edge_other", "seed": 2}
    further = {"target": "label", "protect": "induced", "drop_isolated": True, "insert_ratio": 0.1, "chunk_size": 99}
    callbacks = {
        "churn": ChurnCallback(),
        "churn named": ChurnCallback(name="x", adapter=adapter),
        "churn path": ChurnCallback("old.ckpt"),
        "disagreement": DisagreementCallback(),
        "disagreement members": DisagreementCallback([inputs.model()], figures=False, name="x"),
        "oar": OARCallback(),
        "oar named": OARCallback(name="x", adapter=adapter, figures=False, train_graphs=inputs.graphs(2)),
        "oar without ood": OARCallback("gradcam", None, 3, None),
        "oar given ood": OARCallback(explanation.GNNExplainer(), inputs.ood(), weighting="calibrated"),
        "oar dict": OARCallback({"a": "saliency", "b": "random"}),
        "oar top_k none": OARCallback(top_k=None),
        "oar top_k count": OARCallback(top_k=5, ratio=0.2),
        "oar ratio list": OARCallback(ratio=[0.1, 0.3]),
        "oar ratio of equal bounds": OARCallback(ratio=(0.2, 0.2)),
        "oar stated defaults": OARCallback(num_samples=20, truth_key="edge_truth", protect="edges", insert_ratio=0),
        "oar objects": OARCallback(edge_fill={"edge_attr": 0.0}, generator=inputs.generator()),
        "oar everything": OARCallback(weighting="calibrated", **further, **named),
    }
    return {name: callback.state_key for name, callback in callbacks.items()}


def lock_step(**options):
    ensemble, trainer = stability.EnsembleModule(NOISY, 3, **options), inputs.trainer(max_epochs=4, gradient_clip_val=1)
    trainer.fit(ensemble, inputs.loader(16, 1, shuffle=True), inputs.loader(8))
    return {"weights": weights(ensemble), "logged": trainer.callback_metrics, "steps": trainer.global_step}


@pins.trained_case
def lock_step_with_defaults():
    return lock_step()


@pins.trained_case
def lock_step_with_patience():
    return lock_step(patience=1)


@pins.trained_case
def lock_step_with_one_initialisation():
    return lock_step(seed=3, vary=["train"], train_seed=5, patience=2, mode="max")


def separate(**options):
    loaders = inputs.loader(16, 1, shuffle=True), inputs.loader(8)
    return weights(stability.fit_seeds(NOISY, *loaders, dirpath="seeds", progress=False, **inputs.QUIET, **options))


@pins.trained_case
def fit_seeds_with_defaults():
    return separate(seeds=2, max_epochs=2)


@pins.trained_case
def fit_seeds_with_patience():
    return separate(seeds=[4, 7], max_epochs=4, patience=1, base_seed=2, vary=["init", "data"])


@pytest.mark.parametrize("name", pins.cases)
def test_a_run_keeps_its_keys_and_values(name):
    pins.check(name)
