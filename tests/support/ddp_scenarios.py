"""Runs the named parts on the given number of processes, and writes what every rank saw."""

import json
import math
import sys
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DistributedSampler
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, stability, study
from support.distilling import Student, seeded
from support.graphs import batch_of, graphs, node_graph, sampled
from support.models import EdgeFeatureNet, GraphNet, NodeNet, make_trainer
from support.tasks import LinkNet, PropertyNet, candidate_links, labelled_graphs, link_graph

DEVICES, OUT, PARTS = int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]
torch.set_num_threads(1)
seen = {}


def trainer_with(*callbacks, **options):
    return make_trainer(*callbacks, devices=DEVICES, strategy="ddp" if DEVICES > 1 else "auto", **options)


def validate(name, build, loader, train, **options):
    torch.manual_seed(0)
    explainers = {"saliency": "saliency", "cxplain": explanation.CXPlain(1)}
    oar = gs.OARCallback(explainers, train_graphs=train, num_samples=50, **options)
    trainer = trainer_with(gs.ChurnCallback(build()), gs.DisagreementCallback([build(), build()]), oar)
    logged = trainer.validate(build(), loader, verbose=False)[0]
    seen[name] = {key: value for key, value in logged.items() if key.startswith("val/")}
    return trainer


def validate_task(name, build, items, record=False, **options):
    torch.manual_seed(0)
    adapter, old = gs.ModelAdapter(**options), build()
    old = study.record_predictions(old, items[2:], id_key="name") if record else old
    callbacks = gs.ChurnCallback(old, adapter=adapter), gs.DisagreementCallback([build(), build()], adapter=adapter)
    seen[name] = trainer_with(*callbacks).validate(build(), DataLoader(items, 2), verbose=False)[0]


def loaders():
    share = DistributedSampler(graphs(31), DEVICES, rank, shuffle=True)
    validate("shuffled", GraphNet, DataLoader(graphs(31), 4, sampler=share), graphs(9), max_explanations=6)
    halves = [graph.update({"y": torch.tensor([-100])}) if i % 2 else graph for i, graph in enumerate(graphs(8))]
    validate("unlabelled rank", GraphNet, DataLoader(halves, 3), graphs(9))
    nodes = node_graph()
    validate("full batch", NodeNet, DataLoader([nodes]), nodes, max_explanations=6)
    validate("node graphs", NodeNet, DataLoader([node_graph(seed) for seed in range(3)], 2), nodes, max_explanations=9)
    share = DistributedSampler(range(13), DEVICES, rank, shuffle=False)
    validate("sampled", NodeNet, sampled(nodes, nodes.val_mask, sampler=share), nodes, max_explanations=6)

    # Seven labels, which do not divide by two.
    torch.manual_seed(0)
    plain = gs.SupervisedModule(EdgeFeatureNet(), torch.nn.functional.cross_entropy)
    seen["plain"] = trainer_with().validate(plain, DataLoader([halves[1], *graphs(7)], 3), verbose=False)[0]


def tasks():
    torch.manual_seed(0)
    values, flags = torch.randn(9, 3), torch.randint(2, (9, 3)).float()
    on_second_rank, three = (torch.arange(9) % 2 == 1).unsqueeze(1), partial(PropertyNet, 3)
    validate_task(
        "regression, a rank without labels", three, labelled_graphs(values.masked_fill(on_second_rank, math.nan))
    )
    validate_task("regression, a rank of padding", three, labelled_graphs(values[:1]), tolerance=1.0)
    validate_task("labels, a rank without any", three, labelled_graphs(flags.masked_fill(on_second_rank, math.nan)))
    validate_task("thresholds", three, labelled_graphs(flags), threshold=[0.3, 0.4, 0.5])
    validate_task("a list across ranks", PropertyNet, labelled_graphs(9), top_k=3)
    validate_task("lists of links", LinkNet, [link_graph(candidate_links(), seed) for seed in range(3)], top_k=3)
    validate_task("recorded", three, labelled_graphs(values), record=True)


def metrics():
    # Metrics, with one rank never updated.
    torch.manual_seed(0)
    probs, target, model, batch = torch.randn(3, 20, 4).softmax(-1), torch.randint(4, (20,)), GraphNet(), batch_of(4)
    updates = {
        gs.StabilityMetrics: (probs, target),
        gs.Disagreement: (probs,),
        stability.FlipMetrics: (probs[0], probs[1], target),
        stability.LinearCKA: (probs,),
        stability.RegressionMetrics: (probs, probs[0] + 0.1),
        stability.RegressionFlipMetrics: (probs[0], probs[1]),
        stability.PositiveOverlap: (probs,),
        stability.TopKOverlap: (probs[..., 0],),
        gs.SimOARMetric: (model, batch, batch.edge_truth),
    }
    for build, arguments in updates.items():
        metric = build()
        if rank == DEVICES - 1:
            metric.update(*arguments)
        value = metric.compute()
        seen[build.__name__] = {k: float(v) for k, v in (value if isinstance(value, dict) else {"": value}).items()}


def training():
    torch.manual_seed(0)
    # Each rank takes half of one batch, so the mean gradient is that of one process.
    ensemble, oar = gs.EnsembleModule(lambda: GraphNet(dropout=0, norm=False, lr=0.05), 3, patience=2), gs.OARCallback()
    trainer = trainer_with(gs.ChurnCallback(), gs.DisagreementCallback(), oar, max_epochs=30)
    trainer.fit(ensemble, DataLoader(graphs(24), 24 // DEVICES), DataLoader(graphs(12, start=100), 12))
    seen["ensemble"] = {key: float(value) for key, value in trainer.callback_metrics.items() if "val" in key}
    seen["ensemble"] |= {"epochs": trainer.current_epoch, "vgae": float(oar.ood(batch_of(4)).sum())}
    seen["ensemble"] |= {f"weights {i}": float(m.head.weight.detach().sum()) for i, m in enumerate(ensemble.members)}

    stacked = gs.EnsembleModule(lambda: GraphNet(dropout=0, norm=False), 3, runner="stacked")
    trainer = trainer_with(gs.DisagreementCallback(), accumulate_grad_batches=2, gradient_clip_val=0.5)
    trainer.fit(stacked, DataLoader(graphs(24), 12 // DEVICES), DataLoader(graphs(12, start=100), 12))
    seen["stacked"] = {name: float(weight.detach().sum()) for name, weight in stacked.named_parameters()}
    seen["stacked"] |= {key: float(value) for key, value in trainer.callback_metrics.items() if key.startswith("val")}

    old, student = seeded(Student, 7), seeded(partial(Student, dropout=0, norm=False))
    distillation = gs.DistillationCallback(old, log_validation=True)
    trainer = trainer_with(distillation, accumulate_grad_batches=2)
    trainer.fit(student, DataLoader(graphs(24), 12 // DEVICES), DataLoader(graphs(12, start=100), 12))
    seen["distillation"] = {name: float(weight.detach().sum()) for name, weight in student.named_parameters()}
    seen["distillation"]["term"] = float(trainer.callback_metrics["val/distillation"])


rank = validate("uneven", GraphNet, DataLoader(graphs(5), 2), graphs(9)).global_rank
for part in PARTS:
    {"loaders": loaders, "tasks": tasks, "metrics": metrics, "training": training}[part]()
(OUT / f"{DEVICES}-{rank}.json").write_text(json.dumps(seen))
