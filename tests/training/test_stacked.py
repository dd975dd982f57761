"""A stacked member ends as it does in turn, or the reason why it cannot is named."""

import random
import warnings
from functools import partial

import pytest
import pytorch_lightning
import torch.nn.functional as F
from lightning.pytorch.callbacks import BackboneFinetuning, EMAWeightAveraging
from support import members, styles
from support.models import EdgeFeatureNet, GraphNet, NodeNet
from support.runners import DATA, NODES, ONE_BATCH, SPARSE, assert_alike, calls_of, fit
from support.styles import Net, differing, with_step
from support.sweeps import swept
from torch import nn, optim
from torch_geometric import nn as pyg

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

pytestmark = pytest.mark.usefixtures("float64")


def case(name, factory, always=False, **options):
    return pytest.param(factory, options, id=name, marks=() if always else pytest.mark.sweep)


def optimizing(optimizer, **options):
    name = getattr(optimizer, "func", optimizer).__name__
    return case(name, differing(partial(Net, optimizer), lr=[0.05, 0.02, 0.0]), **options)


ALIKE = [
    case(
        "BatchNorm, clipping, accumulation",
        partial(Net, conv=styles.gin),
        gradient_clip_val=0.2,
        accumulate_grad_batches=2,
        always=True,
    ),
    case(
        "attention, clipping by value",
        partial(Net, conv=pyg.GATConv),
        gradient_clip_val=0.01,
        gradient_clip_algorithm="value",
    ),
    case("parameter groups and a schedule", styles.Grouped, always=True),
    case("plateaus and patience", styles.Plateau, ensemble={"patience": 3}, max_epochs=9, size=4),
    case("logging", styles.Logging, data=(DATA[0], [DATA[1], DATA[1]]), num_sanity_val_steps=1, always=True),
    case("torchmetrics", styles.WithMetrics, num_sanity_val_steps=1, always=True),
    case("Python state", styles.Remembering, always=True),
    case("tied weights and a parametrization", styles.Tied),
    case("lazy layers", styles.Lazy, always=True),
    case("skipped steps and unused parameters", styles.Sometimes, max_epochs=3, always=True),
    case("meddling hooks", styles.Meddling, max_epochs=3),
    case("cached layers", styles.Cached, data=ONE_BATCH, max_epochs=3),
    case("dense node features", partial(NodeNet, dropout=0), data=NODES),
    case("sparse features", partial(NodeNet, dropout=0), data=SPARSE),
    case("shared dropout", GraphNet, ensemble={"vary": ["init"]}),
    case("shared dropout on sparse features", NodeNet, data=SPARSE, ensemble={"vary": ["init"]}, always=True),
    case("a plain module", lambda: gs.SupervisedModule(EdgeFeatureNet(), F.cross_entropy)),
    case("the zoo's fused Adam", partial(zoo.GIN, 4, 3, 6, weight_decay=0.1)),
    case("fine-tuning", members.ReadsItsLoss, callbacks=[partial(BackboneFinetuning, 1)]),
    case("averaged weights", members.SetsItsRate, callbacks=[partial(EMAWeightAveraging, decay=0.5)]),
    case("the standalone package", members.Standalone, trainer_class=pytorch_lightning.Trainer),
    case("decay that differs", differing(Net, optimizer=[partial(optim.AdamW, weight_decay=w) for w in (0, 1, 2)])),
    optimizing(partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1), always=True),
    optimizing(partial(optim.RMSprop, momentum=0.5, centered=True)),
    optimizing(partial(optim.Adagrad, lr_decay=0.1)),
    *(optimizing(each, limit_val_batches=0) for each in (optim.NAdam, optim.RAdam, optim.Adamax, optim.Adadelta)),
    *(optimizing(each, limit_val_batches=0) for each in (optim.Adafactor, styles.Normalised)),
    *([optimizing(styles.muon, limit_val_batches=0)] if hasattr(optim, "Muon") else ()),
]


@pytest.mark.parametrize(("factory", "options"), ALIKE)
def test_a_stacked_member_equals_its_run_in_turn(factory, options):
    with calls_of(nn.Linear) as in_turn, calls_of(pyg.Linear) as also_in_turn:
        expected = fit(factory, "sequential", **options)
    with calls_of(nn.Linear) as stacked, calls_of(pyg.Linear) as also_stacked, warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(performance drop(?!.*weight_norm)|lr_scheduler.step)")
        found = fit(factory, "stacked", **options)
    assert_alike(found, expected)
    assert len(stacked + also_stacked) < 0.8 * len(in_turn + also_in_turn)
    if factory is styles.Plateau:  # the members' paths part
        rates = [{value for key, value in row.items() if key.endswith("/rate")} for row in found[2]]
        assert max(map(len, rates)) > 1 and any(state.stopped for state in found[0]._stopping)


REFUSED = [
    (with_step(styles.swallowing), r"data-dependent control flow \(in Styled, at `return loss if loss > 1.1"),
    swept(with_step(lambda self, data, loss: loss / loss.item()), r"`\.item\(\)`"),
    swept(with_step(lambda self, data, loss: loss / float(loss.detach())), r"`float\(\)`"),
    swept(with_step(styles.adding_up, total=float), r"`\.item\(\)`"),
    swept(with_step(styles.averaging, losses=list), "`.item|losses"),
    swept(
        with_step(lambda self, data, loss: loss / self.meter.add(2), meter=styles.Meter), "`meter` is changed in place"
    ),
    (with_step(styles.drawing), "Python's `random`"),
    swept(
        with_step(lambda self, data, loss: loss * self.own.random(), own=lambda: random.Random(random.random())),
        "`own`",
    ),
    (with_step(lambda self, data, loss: loss * self.optimizers().param_groups[0]["lr"]), r"self\.optimizers\(\)"),
    swept(with_step(lambda self, data, loss: loss + len(self.trainer.callback_metrics)), "trainer.callback_metrics"),
    swept(styles.by_a_second_way, "`penalised`"),
    (differing(Net, scale=[1.0, 2.0]), "`scale` is read, and is not the same in all members"),
    swept(differing(Net, conv=[pyg.GraphConv, pyg.SAGEConv]), "differ in their layers"),
    swept(differing(Net, norm=[lambda _: nn.Tanh(), lambda _: nn.ReLU()]), "class of `norm`: Tanh and ReLU"),
    swept(styles.TopK, "`pool"),
    (styles.Augmenting, "on_train_batch_start"),
    swept(styles.ScalingItsLoss, "on_before_backward"),
]


@pytest.mark.parametrize(("factory", "named"), REFUSED)
def test_what_cannot_be_stacked_is_named_and_auto_goes_in_turn(factory, named):
    quick = partial(fit, factory, size=4, max_epochs=1, limit_val_batches=0)
    with pytest.raises(NotImplementedError, match=f"cannot stack `.*training_step`: .*{named}"):
        quick("stacked")
    with pytest.warns(UserWarning, match=f"training_step` in turn, not stacked: .*{named}") as warned:
        found = quick("auto")
    assert_alike(found, quick("sequential"))
    assert sum("in turn" in str(warning.message) for warning in warned) == 1
