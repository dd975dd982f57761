"""What the checks of the teacher, the batch, the reused pass and the scale add to a distilled fit of 20 epochs."""

import statistics
import time
from contextlib import ExitStack
from functools import partial
from unittest import mock

import torch
from common import ROOT, GraphModel, NodeModel, device_argument, seconds, trainer, whole

import lightning_gnnstab as gs
from lightning_gnnstab import zoo
from lightning_gnnstab.callbacks.distillation import _cache, _scale, _student, _teacher_state
from lightning_gnnstab.model import _step_calls

DEVICE = device_argument(__doc__)
CHECKS = (
    (_teacher_state.TeacherState, "__init__"),
    (_teacher_state.TeacherState, "changed"),
    (_cache.AnswerCache, "_checked"),
    (_scale.ScaleWatch, "update"),
    (_student, "kept_copy"),
    (_student.Student, "_differ"),
    (_step_calls, "_feeds"),
    (_step_calls, "_rewinder"),
    (_step_calls.StepCalls, "_repeated"),
)


def share_of_checks(name, build, loader):
    """They are timed inside the fit, since two fits differ by more than the checks take. No option turns them off."""
    spent, wait = [], torch.cuda.synchronize if DEVICE == "cuda" else lambda: None

    def timed(function):
        def run(*args, **options):
            wait()
            start, result = time.perf_counter(), function(*args, **options)
            wait()
            spent.append(time.perf_counter() - start)
            return result

        return run

    def ratio():
        spent.clear()
        with ExitStack() as patches:
            for owner, function in CHECKS:
                patches.enter_context(mock.patch.object(owner, function, timed(getattr(owner, function))))
            total = seconds(partial(trainer(DEVICE, 20, gs.DistillationCallback(build())).fit, build(), loader))
        return total / (total - sum(spent))

    print(f"{name}: {statistics.median(ratio() for _ in range(3)):.3f} times as long as without the checks", flush=True)


graph, gcn = zoo.node_dataset("CiteSeer", ROOT), partial(NodeModel, "GCN", 3703, 6)
molecules = zoo.GraphDataModule(zoo.graph_dataset("Mutagenicity", ROOT)).train_dataloader()
share_of_checks("CiteSeer GCN", gcn, whole(graph, DEVICE))
share_of_checks("The same with SparseFeatures", gcn, whole(gs.SparseFeatures()(graph), DEVICE))
share_of_checks("Mutagenicity GIN", partial(GraphModel, 14, 2), molecules)
