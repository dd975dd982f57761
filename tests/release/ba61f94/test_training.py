"""Log keys, logged values, state keys and remedies of release ba61f94. The record is never regenerated."""

from functools import partial

import pytest
import torch
from torch.nn import functional as F

from lightning_gnnstab import core, stability, study, training
from lightning_gnnstab.callbacks import ChurnCallback, DisagreementCallback, DistillationCallback, OARCallback
from release import inputs
from release.ba61f94 import shown
from release.ba61f94.tasks import TASKS, Plain, checkpoint
from release.pins import TRAINED, Pins

pins = Pins("ba61f94/training")
CLASSES = TASKS["classes"]


def record(task, *seeds, stage="val"):
    return study.record_predictions(task.models(*seeds), task.data(), id_key="name", stage=stage, adapter=task.adapter)


def weights(module):
    return [weight.sum() for _, weight in sorted(module.named_parameters())]


def watched(name):
    task = TASKS[name]
    churn = partial(ChurnCallback, adapter=task.adapter)
    trainer = inputs.trainer(
        churn(),
        churn(task.model(1), name="module"),
        churn(checkpoint(task.model(2)), name="checkpoint"),
        churn(record(task, 1), name="record"),
        churn(task.model(0), name="start"),
        DisagreementCallback(task.models(1, 2), adapter=task.adapter),
    )
    trainer.fit(task.model(), task.loader(), task.loader(1))
    return trainer.callback_metrics


def distilled(name, teacher="module", **options):
    task = TASKS[name]
    teachers = {
        "module": lambda: task.model(1),
        "checkpoint": lambda: checkpoint(task.model(1)),
        "record": lambda: record(task, 1, stage="train"),
        "list": lambda: task.models(1, 2),
    }
    callback = DistillationCallback(teachers[teacher](), adapter=task.adapter, **options)
    student, trainer = task.model(), inputs.trainer(callback, limit_val_batches=int("log_validation" in options))
    trainer.fit(student, task.loader(1), task.loader())
    return [trainer.callback_metrics, weights(student)]


def averaged(name):
    task = TASKS[name]
    batch, (old, *seeds) = next(iter(task.loader())), task.models(0, 1, 2)
    arguments = batch.x, batch.edge_index, batch.edge_label_index if task.rows == "links" else batch.batch
    adapter = task.adapter if task.options else core.ModelAdapter(task="classification")
    steadier = stability.average(seeds, adapter=adapter)
    blend = stability.average([old, stability.EnsembleModule.from_members(seeds)], [0.25, 0.75], adapter)
    return [steadier(*arguments)[:3], blend(*arguments)[:3], blend.weights, list(steadier.state_dict())]


for name in TASKS:
    pins.add(f"watched/{name}", watched, name, tolerance=TRAINED)
for name in ("classes", "threshold", "multilabel", "regression", "ranking"):
    pins.add(f"average/{name}", averaged, name)
    pins.add(f"distilled/{name}", distilled, name, tolerance=TRAINED)
for teacher in ("checkpoint", "record", "list"):
    pins.add(f"distilled/classes/{teacher}", distilled, "classes", teacher, tolerance=TRAINED)
pins.add("distilled/nodes/record", distilled, "nodes", "record", tolerance=TRAINED)


@pins.trained_case
def distilled_with_options():
    copies = {"drop_edges": 0.3, "num_copies": 2, "seed": 3, "unlabelled": inputs.loader(4, 2)}
    return distilled("classes", weight=2.0, temperature=2.0, correct_weight=1.0, log_validation=True, **copies)


@pins.case
def ensembles_as_references():
    references = {"live": stability.EnsembleModule.from_members(CLASSES.models(2, 3)), "record": record(CLASSES, 2, 3)}
    churn = [
        ChurnCallback(reference, ensemble=ensemble, name=f"{form} {ensemble}")
        for form, reference in references.items()
        for ensemble in ("position", "average", "pairs")
    ]
    trainer = inputs.trainer(*churn)
    trainer.validate(stability.EnsembleModule.from_members(CLASSES.models(0, 1)), CLASSES.loader(), verbose=False)
    return trainer.callback_metrics


@pins.case
def other_masks_and_scores():
    few = partial(OARCallback, ood=None, max_explanations=3)
    nodes = few(on="nodes", name="nodes", num_samples=4, train_graphs=inputs.graphs(3, 1))
    trainer = inputs.trainer(nodes, few(scores=["fidelity_plus", "unfaithfulness"]))
    trainer.validate(inputs.model(), inputs.loader(4), verbose=False)
    return trainer.callback_metrics


@pins.case
def state_keys():
    callbacks = {
        "churn in pairs": ChurnCallback(checkpoint(CLASSES.model()), ensemble="pairs"),
        "churn with a threshold": ChurnCallback(adapter=core.ModelAdapter(threshold=0.2)),
        "distillation": DistillationCallback(CLASSES.model()),
        "distillation with options": DistillationCallback("old.ckpt", 2.0, temperature=2.0, drop_edges=0.1),
        "oar of nodes": OARCallback(on="nodes", perturb="nodes"),
        "oar with scores": OARCallback(scores=["simoar", "robust_fidelity_plus"], drop=0.2),
    }
    return {name: callback.state_key for name, callback in callbacks.items()}


@pins.trained_case
def a_supervised_module():
    module = training.SupervisedModule(inputs.seeded(Plain()), F.cross_entropy, optimizer=torch.optim.SGD, lr=0.1)
    trainer = inputs.trainer()
    trainer.fit(module, inputs.loader(8, 1), inputs.loader(4))
    return [trainer.callback_metrics, weights(module)]


@pins.trained_case
def stacked_members():
    ensemble, trainer = stability.EnsembleModule(inputs.Net, 2, runner="stacked"), inputs.trainer()
    trainer.fit(ensemble, inputs.loader(16, 1), inputs.loader(4))
    return [trainer.callback_metrics, [weights(member) for member in ensemble.members]]


def stabilize(**options):
    loaders, short = [inputs.loader(8, seed) for seed in (1, 2, 3)], {"num_seeds": 2, "max_epochs": 1}
    return study.stabilize(partial(inputs.Net, lr=0.2), loaders, progress=False, **short, **inputs.QUIET, **options)


def stabilize_a_release(dirpath=None):
    limits = {"max_churn": 0.51, "max_quality_drop": 0.9}
    return stabilize(reference=inputs.model(), **limits, shares=[0.5], weights=[4], dirpath=dirpath)


@pins.trained_case
def stabilized_release():
    return shown.remedies(stabilize_a_release())


@pins.trained_case
def stabilized_without_a_release():
    return shown.remedies(stabilize(weights=[]))


SWEPT = [
    "watched/nodes",
    "watched/multilabel",
    "watched/column",
    "watched/regression",
    "watched/links",
    "stabilized_release",
]


@pytest.mark.parametrize("name", pins.names(SWEPT))
def test_a_run_keeps_its_keys_and_values(name):
    pins.check(name)
