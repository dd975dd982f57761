"""Each private name of another library still means what we take it for."""

import runpy
import sys

import lightning
import pytest
import torch
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import ModelPruning
from lightning.pytorch.utilities import CombinedLoader
from support.graphs import batch_of, graph, loaders
from support.models import GraphNet, make_trainer
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler
from torch_geometric import explain as pyg
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import GCNConv, HeteroLinear

from lightning_gnnstab import _compat


@pytest.mark.parametrize(
    ("owner", "name", "use"),
    [
        (torch, "_foreach_norm", lambda compat: compat["norm_of_each"]([torch.ones(1)])),
        (torch, "_foreach_copy_", lambda compat: compat["copy_each"]([torch.ones(1)], [torch.ones(1)])),
        (torch._C, "_functorch", lambda compat: compat["in_one_vmap"]()),
        (torch._C, "DisableTorchFunctionSubclass", lambda compat: compat["without_subclass_rules"]()),
        (torch.utils._pytree, "tree_map_only", lambda compat: compat["tree_map_only"](int, str, 1)),
        (torch.utils._python_dispatch, "TorchDispatchMode", lambda compat: compat["OperatorMode"](print).__enter__()),
        (Callback, "_generate_state_key", lambda compat: compat["generate_state_key"](Callback())),
    ],
)
def test_a_rename_breaks_one_feature_and_not_the_import(owner, name, use, monkeypatch):
    monkeypatch.delitem(sys.modules, f"{owner.__name__}.{name}", raising=False)
    monkeypatch.delattr(owner, name)
    compat = runpy.run_path(_compat.__file__)
    assert compat["multiply_each"]([torch.ones(1)], 2) == (2,)
    with pytest.raises(AttributeError, match=name):
        use(compat)


def test_a_modules_registries():
    layer, weight, mean = nn.BatchNorm1d(2).eval(), torch.full((2,), 3.0), torch.ones(2)
    _compat.own_parameters(layer)["weight"], _compat.own_buffers(layer)["running_mean"] = weight, mean
    assert layer(torch.full((1, 2), 2.0)).tolist()[0] == pytest.approx([3, 3], abs=1e-3)


def test_every_hook_that_we_register_lands_in_a_listed_registry():
    layer = GCNConv(2, 2)
    for kind in ("forward", "forward_pre", "full_backward", "propagate_forward_pre", "message_forward"):
        getattr(layer, f"register_{kind}_hook")(print)
    assert sum(print in vars(layer)[name].values() for name in _compat.REGISTRIES) == 5


def test_a_compiled_module():
    layer = nn.Linear(2, 2)
    compiled = torch.compile(layer, backend="eager")
    assert _compat.compiled_original(compiled) is layer and _compat.compiled_original(layer) is None
    assert list(compiled.state_dict()) == [_compat.COMPILED_PREFIX + name for name in layer.state_dict()]


def test_tensor_subclasses():
    class Refusing(torch.Tensor):
        __torch_function__ = __torch_dispatch__ = classmethod(lambda cls, *args, **kwargs: 1 / 0)

    tensor = _compat.tensor_without_storage(Refusing, (3, 2), torch.ones(1).double())
    with pytest.raises(ZeroDivisionError):
        tensor.size()
    with _compat.without_subclass_rules():
        assert (tensor.size(), tensor.dtype) == ((3, 2), torch.float64)
    assert _compat.tree_map_only(int, str, ([1, 2.0], {"a": 3})) == (["1", 2.0], {"a": "3"})


def test_a_version_counts_changes_in_place():
    tensor = torch.ones(2)
    assert _compat.version_of(tensor) + 1 == _compat.version_of(tensor.add_(1))


def test_masks_and_caches():
    data, layer = graph(0), GCNConv(4, 2, cached=True)
    fewer = data.edge_index[:, :5]
    expected = layer(data.x, fewer)
    set_masks(layer, nn.Parameter(torch.zeros(5)), fewer)
    assert _compat.EDGE_MASK in layer.state_dict()
    _compat.drop_mask_and_cache(layer)
    assert _compat.EDGE_MASK not in layer.state_dict()
    assert not torch.equal(layer(data.x, data.edge_index), expected) and torch.equal(layer(data.x, fewer), expected)


def test_collation():
    batch = batch_of(3)
    slices = _compat.collated_slices(batch)
    assert torch.equal(slices["x"], batch.ptr) and not _compat.collated_slices(graph(0))
    assert torch.equal(_compat.collated_offsets(batch)["edge_index"], batch.ptr[:-1])
    rebuilt = _compat.empty_batch.__wrapped__(Data).update({"edge_index": batch.edge_index, "ptr": batch.ptr})
    rebuilt.num_nodes = batch.num_nodes
    _compat.record_collation(rebuilt, {"edge_index": slices["edge_index"]}, {"edge_index": batch.ptr[:-1]})
    assert rebuilt.num_graphs == 3 and rebuilt[2].num_nodes == batch[2].num_nodes
    assert torch.equal(rebuilt[2].edge_index, batch[2].edge_index)


def test_the_slices_of_a_store():
    batch = Batch.from_data_list([HeteroData(a={"x": torch.ones(size, 1)}) for size in (2, 3)])
    assert _compat.collated_slices_of(batch["a"])["x"].tolist() == [0, 2, 5]
    batch = batch_of(2)
    assert torch.equal(_compat.collated_slices_of(batch.stores[0])["x"], batch.ptr)


def test_the_type_of_an_edge_store():
    assert _compat.edge_type_of(HeteroData()["a", "to", "b"]) == ("a", "to", "b")
    assert _compat.edge_type_of(graph(0).edge_stores[0]) is None


def test_whether_pygs_pgexplainer_is_trained():
    data, algorithm = graph(0), pyg.PGExplainer(2)
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    model = pyg.Explainer(GraphNet(), algorithm, "phenomenon", config, edge_mask_type="object").model
    for epoch in range(2):
        assert not _compat.is_trained(algorithm)
        algorithm.train(epoch, model, data.x, data.edge_index, target=data.y, batch=None)
    assert _compat.is_trained(algorithm)


def test_the_sampler_inside_lightnings_wrapper():
    sampler = SubsetRandomSampler([1, 3])
    for given in (sampler, DistributedSamplerWrapper(sampler, num_replicas=2, rank=0)):
        assert _compat.users_sampler(DataLoader(range(5), sampler=given)) is sampler


def test_a_state_key():
    assert _compat.generate_state_key(Callback(), name="a") == "Callback{'name': 'a'}"


def test_a_loaders_persistent_workers():
    loader = DataLoader(range(2), num_workers=1, persistent_workers=True)
    running = iter(loader)
    assert iter(_compat.without_workers_running(loader)) is not running and iter(loader) is running


def test_attaching_data_to_a_trainer():
    trainer, model = make_trainer(max_epochs=2), GraphNet()
    _compat.attach_data(trainer, model, train_dataloaders=DataLoader(range(7)))
    assert model.trainer is trainer and trainer.estimated_stepping_batches == 14


@pytest.mark.parametrize("together", [True, False])
def test_whether_pruning_is_global(together):
    assert _compat.prunes_globally(ModelPruning("l1_unstructured", use_global_unstructured=together)) is together


def test_an_operator_mode():
    def doubled(operator, args, kwargs):
        return 2 * operator(*args, **kwargs)

    ones = torch.ones(2)
    with _compat.OperatorMode(doubled):
        total = ones.sum()
    assert (total, ones.sum()) == (4, 2)


def test_a_metric_moves_but_keeps_its_precision():
    class Total(_compat.WideMetric):
        def __init__(self):
            super().__init__()
            self.add_state("total", torch.ones((), dtype=torch.float64))

        def update(self): ...

        def compute(self): ...

    metric = nn.ModuleList([Total()]).to("meta", torch.half)[0]
    assert (metric.total.device.type, metric.total.dtype) == ("meta", torch.float64)
    assert Total().plot(torch.tensor(0.25))[1].lines[0].get_ydata()[0] == 0.25


def test_the_loaders_of_the_running_loop():
    class Watching(Callback):
        def on_train_epoch_start(self, trainer, module):
            combined, mode = _compat.loaders_in_use(trainer)
            seen.append((combined.flattened, mode))

        on_validation_epoch_start = on_train_epoch_start

    seen, (train, val), other = [], loaders(3, 3), loaders(3, 3)[1]
    trainer = make_trainer(Watching(), max_epochs=1, num_sanity_val_steps=0)
    trainer.fit(GraphNet(), train, val)
    trainer.validate(GraphNet(), CombinedLoader(other, "min_size"), verbose=False)
    assert seen == [([train], "max_size_cycle"), ([val], "sequential"), ([other], "min_size")]


def test_the_names_of_a_modules_own_dicts():
    layer, model, trainer = nn.Sequential(nn.BatchNorm1d(2)), GraphNet(), make_trainer()
    layer.register_forward_pre_hook(print)
    layer.register_buffer("unsaved", torch.ones(1), persistent=False)
    assert list(vars(layer[0])[_compat.PARAMETERS]) == ["weight", "bias"]
    assert "running_mean" in vars(layer[0])[_compat.BUFFERS] and vars(layer)[_compat.CHILDREN] == {"0": layer[0]}
    assert print in vars(layer)[_compat.FORWARD_PRE_HOOKS].values()
    assert all(name.endswith(_compat.HOOKS) for name, value in vars(layer).items() if "hooks" in name)
    assert _compat.unsaved_buffers(layer) == {"unsaved": 1} and not _compat.unsaved_buffers(layer[0])
    model.trainer = trainer
    assert vars(model)[_compat.TRAINER] is trainer


def test_a_typed_linear_layer_has_its_timings():
    assert vars(HeteroLinear(2, 2, 2))[_compat.TIMINGS] == {}


def test_operations_on_lists():
    tensors = [torch.zeros(1), torch.zeros(4)]
    _compat.copy_each(tensors, [torch.ones(1), torch.ones(4)])
    _compat.add_to_each(tensors, 1)
    assert _compat.norm_of_each(_compat.multiply_each(tensors, 3)) == (6, 12)


def test_the_inside_of_vmap():
    def inside(row):
        assert _compat.in_one_vmap() and _compat.stacked_values(torch.ones(1)) is None
        return _compat.as_stacked(_compat.stacked_values(row).flip(0))

    assert torch.vmap(inside, 1)(torch.tensor([[1, 2], [3, 4]])).tolist() == [[2, 4], [1, 3]]
    assert not _compat.in_one_vmap()


def test_marks_and_hooks():
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 1.0)
    assert not (isinstance(weight, nn.Parameter) or _compat.has_gradient_hooks(weight))
    assert not _compat.has_step_hooks(optimizer)
    _compat.mark_as_parameter(weight)
    weight.register_post_accumulate_grad_hook(print)
    optimizer.register_step_post_hook(print)
    assert isinstance(weight, nn.Parameter) and _compat.has_gradient_hooks(weight) and _compat.has_step_hooks(optimizer)


def test_gradient_hooks_can_be_set_aside():
    weight = torch.ones(1, requires_grad=True)
    weight.register_hook(torch.neg)
    assert torch.autograd.grad(2 * weight, weight)[0] == -2
    _compat.gradient_hooks(weight).clear()
    assert torch.autograd.grad(2 * weight, weight)[0] == 2


@pytest.mark.parametrize("use", [lambda own: own[:1], lambda own: own * torch.ones(2, requires_grad=True)])
def test_a_tensor_that_torch_holds_is_seen(use):
    tensor = torch.ones(2)
    held = [use(tensor)]
    assert _compat.is_held_by_torch(tensor)
    held.clear()
    assert not _compat.is_held_by_torch(tensor)


@pytest.mark.filterwarnings("error:.*lr_scheduler.step")
def test_a_noted_step_keeps_the_scheduler_from_warning():
    optimizers = [torch.optim.SGD(nn.Linear(1, 1).parameters(), 1.0) for _ in range(2)]
    noted, other = (torch.optim.lr_scheduler.StepLR(optimizer, 1) for optimizer in optimizers)
    _compat.note_step(optimizers[0])
    noted.step()
    with pytest.raises(UserWarning):
        other.step()


@pytest.mark.skipif(not lightning.__version__.startswith(_compat.LOGGING_TESTED_ON), reason="it is not used there")
def test_logging_like_the_first():
    class Logs(GraphNet):
        def validation_step(self, data, batch_idx):
            values, size = torch.tensor([1.0, 2.0]) * batch_idx, data.num_graphs
            self.log("first", values[0], batch_size=size)
            done.append(_compat.log_like_first(self, ["first", "second"], values, size))
            if not done[-1]:
                self.log("second", values[1], batch_size=size)

    done = []
    logged = make_trainer().validate(Logs(), loaders(val=12)[1], verbose=False)[0]
    assert done == [False, True, True] and logged == {"first": 9 / 12, "second": 18 / 12}


def test_the_argument_that_holds_all_hyperparameters():
    class ByNamespace(LightningModule):
        def __init__(self, args):
            super().__init__()
            self.save_hyperparameters(args)

    assert getattr(ByNamespace({"width": 3}), _compat.HPARAMS_NAME) == "args"


def test_a_lazy_layer_has_its_hook_until_its_first_call():
    layer = nn.LazyLinear(2)
    layer.load_state_dict(nn.Linear(3, 2).state_dict())
    assert _compat.LAZY_HOOK in vars(layer)
    layer(torch.ones(3))
    assert _compat.LAZY_HOOK not in vars(layer)
