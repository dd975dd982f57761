from support.graphs import graphs, loaders
from support.models import GraphNet, make_trainer
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs

LOOP_HOOKS = [
    f"on_{loop}_{event}"
    for loop in ("train", "validation", "test", "predict")
    for event in ("start", "end", "epoch_start", "epoch_end", "batch_start", "batch_end")
]
OTHER_HOOKS = ["prepare_data", "setup", "teardown", "on_fit_start", "on_fit_end"]
GRADIENT_HOOKS = ["on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad"]


def test_a_member_gets_the_hooks_that_it_would_get_alone():
    def noting(hook):
        return lambda self, *args, **kwargs: self.calls.append((hook, len(args) + len(kwargs)))

    class Noting(GraphNet):
        def __init__(self):
            super().__init__()
            self.calls = []

        def predict_step(self, data):
            return data.y

    for hook in LOOP_HOOKS + OTHER_HOOKS + GRADIENT_HOOKS:
        setattr(Noting, hook, noting(hook))
    alone, ensemble = Noting(), gs.EnsembleModule(Noting, 2)
    for module in (alone, ensemble):
        trainer = make_trainer()
        trainer.fit(module, *loaders())
        trainer.test(module, loaders()[1], verbose=False)
        trainer.predict(module, loaders()[1])
    assert ensemble.members[1].calls == alone.calls
    assert {hook for hook, _ in alone.calls} == {*LOOP_HOOKS, *OTHER_HOOKS, *GRADIENT_HOOKS}


def test_a_member_sees_its_own_batch_loss_and_optimiser():
    class Checking(GraphNet):
        def on_train_batch_start(self, batch, batch_idx):
            batch.y += 10

        def training_step(self, batch, batch_idx):
            batch.y -= 10
            assert batch.y.tolist() == [0, 1, 2]
            self.own = self.loss(batch)
            batch.y = batch.y + 20
            return self.own

        def on_before_backward(self, loss):
            assert loss is self.own

        def on_before_optimizer_step(self, optimizer):
            assert optimizer.param_groups[0]["params"][0] is next(self.parameters())

        def on_train_batch_end(self, outputs, batch, batch_idx):
            assert outputs["loss"] == self.own and batch.y.tolist() == [20, 21, 22]
            self.checked = True

    ensemble = gs.EnsembleModule(Checking, 2)
    make_trainer().fit(ensemble, DataLoader(graphs(3), 3))
    assert all(member.checked for member in ensemble.members)
