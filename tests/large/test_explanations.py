"""Explanations through every loader that PyG ships, against a plain loop over the batches that were served."""

import copy
from statistics import fmean

import lightning as L
import pytest
import torch
from support.graphs import ByHop, node_graph
from support.models import make_trainer
from torch import nn
from torch_geometric import loader as pyg
from torch_geometric import nn as G
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.lightning import LightningLinkData, LightningNodeData
from torch_geometric.sampler import NegativeSampling
from torch_geometric.transforms import ToSparseTensor, ToUndirected
from torch_geometric.utils import coalesce, trim_to_layer

import lightning_gnnstab as gs

extras = pytest.mark.extras
pytestmark = pytest.mark.filterwarnings(
    "error:The model( cannot|'s output (for|is))", "ignore:.*(train_mask|no training data|collapse|SimOAR alone)"
)
EACH_DELETION = {"ratio": 1e-6, "num_samples": 80}
NODES, BUYS = 48, ("user", "buys", "item")


def graph():
    """Column 0 of ``x`` tells which node a row is, whatever a loader does."""
    data = node_graph(nodes=NODES, edges=60)
    data.x[:, 0] = torch.arange(NODES) / NODES
    data.time = torch.arange(NODES) * 7 % 11
    del data.edge_attr, data.edge_truth
    return data


def shop():
    generator, data = torch.Generator().manual_seed(0), HeteroData()
    for kind in ("user", "item"):
        data[kind].x = torch.cat(
            [torch.arange(NODES).view(-1, 1) / NODES, torch.randn(NODES, 3, generator=generator)], 1
        )
        data[kind].time = torch.arange(NODES) * 7 % 11
    data["user"].y = torch.arange(NODES) % 3
    data[BUYS].edge_index = coalesce(torch.randint(NODES, (2, 90), generator=generator))
    return ToUndirected()(data)


def numbers(x):
    return (x[..., 0] * NODES).round().long()


class Module(L.LightningModule):
    def training_step(self, batch):
        return self(batch).square().mean()

    def validation_step(self, batch):
        """The callbacks do the work."""

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class Nodes(Module):
    def __init__(self, stock=G.GraphSAGE, trims=False):
        super().__init__()
        self.gnn, self.trims = stock(4, 8, 2, 3), trims

    def embed(self, batch):
        x = batch.x
        times = batch.get("seed_time", batch.get("edge_label_time"))
        if times is not None:
            x = x + (times[batch.batch] - batch.time).view(-1, 1) / 10
        counts = (batch.num_sampled_nodes, batch.num_sampled_edges) if self.trims else (None, None)
        edges = batch.edge_index if "edge_index" in batch else batch.adj_t
        return 3 * self.gnn(x, edges, num_sampled_nodes_per_hop=counts[0], num_sampled_edges_per_hop=counts[1])

    def forward(self, batch):
        return self.embed(batch)[: batch.get("batch_size")]


class Roots(Nodes):
    """As PyG's example of ShaDow has it."""

    def forward(self, batch):
        z = self.embed(batch)
        return z[batch.root_n_id] + G.global_mean_pool(z, batch.batch)


class Links(Nodes):
    def forward(self, batch):
        z = self.embed(batch)
        if "edge_label_index" in batch:
            return z[batch.edge_label_index].prod(0).sum(1) / 3
        source, others = z[batch.src_index], z[batch.dst_neg_index.view(len(batch.src_index), -1)]
        return torch.cat([(source * z[batch.dst_pos_index]).sum(1), (source[:, None] * others).sum(2).flatten()]) / 3


class Shop(Module):
    """With times, as RelBench's model has them."""

    def __init__(self, trims=False):
        super().__init__()
        kinds, self.trims = shop().edge_types, trims
        self.convs = nn.ModuleList(G.HeteroConv({k: G.SAGEConv(*sizes) for k in kinds}) for sizes in ((4, 8), (8, 3)))

    def forward(self, batch):
        x, times = batch.x_dict, batch["user"].get("seed_time")
        edges = batch.adj_t_dict if "adj_t" in batch[BUYS] else batch.edge_index_dict
        if times is not None:
            x = {kind: own + (times[batch[kind].batch] - batch[kind].time).view(-1, 1) / 10 for kind, own in x.items()}
        for layer, conv in enumerate(self.convs):
            if self.trims:
                x, edges, _ = trim_to_layer(layer, batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict, x, edges)
            x = {kind: 2 * own.tanh() for kind, own in conv(x, edges).items()}
        if "batch_size" in batch["user"]:
            return x["user"][: batch["user"].batch_size if times is None else len(times)]
        users, items = ends_of(batch)
        return (x["user"][users] * x["item"][items]).sum(1)


def ends_of(batch):
    if isinstance(batch, HeteroData):
        is_triplet = "src_index" in batch["user"]
        return (batch["user"].src_index, batch["item"].dst_pos_index) if is_triplet else batch[BUYS].edge_label_index
    return (batch.src_index, batch.dst_pos_index) if "src_index" in batch else batch.edge_label_index


SEEDS = torch.arange(2, NODES, 6)
LINKS = torch.stack([SEEDS, SEEDS * 5 % NODES + 1])
LABELS, TIMES = (torch.arange(8) % 2).float(), torch.arange(8) % 4 + 7
TRIPLETS = NegativeSampling("triplet", 2)


def neighbours(data=None, seeds=SEEDS, **options):
    return pyg.NeighborLoader(graph() if data is None else data, [2, 2], seeds, batch_size=3, **options)


def links(data=None, **options):
    asked = LINKS if data is None else (BUYS, LINKS)
    options = options if "neg_sampling" in options else {"edge_label": LABELS} | options
    return pyg.LinkNeighborLoader(graph() if data is None else data, [2, 2], asked, batch_size=3, **options)


def timed(key):
    return {"time_attr": "time", key: TIMES}


def parts():
    return pyg.ClusterLoader(pyg.ClusterData(graph(), 4, log=False), batch_size=2, shuffle=True)


def with_sparse_tensor():
    return ToSparseTensor()(graph())


CASES = {
    "neighbours": (Nodes, lambda: neighbours(shuffle=True)),
    "disjoint, trimmed": (lambda: Nodes(G.GCN, trims=True), lambda: neighbours(disjoint=True)),
    "temporal": (Nodes, lambda: neighbours(**timed("input_time"))),
    "SparseTensor": (Nodes, lambda: neighbours(with_sparse_tensor())),
    "typed, trimmed": (lambda: Shop(trims=True), lambda: neighbours(shop(), ("user", SEEDS))),
    "typed, temporal": (Shop, lambda: neighbours(shop(), ("user", SEEDS), **timed("input_time"))),
    "typed SparseTensor": (Shop, lambda: neighbours(ToSparseTensor()(shop()), ("user", SEEDS))),
    "HGT": (Shop, lambda: pyg.HGTLoader(shop(), [4, 4], ("user", SEEDS), batch_size=3)),
    "links, trimmed": (lambda: Links(G.GCN, trims=True), lambda: links(shuffle=True)),
    "negatives, disjoint": (Links, lambda: links(neg_sampling="binary", disjoint=True)),
    "temporal links": (lambda: Links(trims=True), lambda: links(**timed("edge_label_time"))),
    "triplets": (Links, lambda: links(neg_sampling=TRIPLETS)),
    "temporal triplets": (lambda: Links(G.GCN, True), lambda: links(neg_sampling=TRIPLETS, **timed("edge_label_time"))),
    "typed negatives": (lambda: Shop(trims=True), lambda: links(shop(), neg_sampling="binary", disjoint=True)),
    "typed triplets": (Shop, lambda: links(shop(), neg_sampling=TRIPLETS, **timed("edge_label_time"))),
    "clusters": (Nodes, parts),
    "GraphSAINT": (Nodes, lambda: pyg.GraphSAINTRandomWalkSampler(graph(), 8, 2, num_steps=4)),
    "random parts": (Nodes, lambda: pyg.RandomNodeLoader(graph(), 2, shuffle=True)),
    "ShaDow": (Roots, lambda: pyg.ShaDowKHopSampler(graph(), 2, 2, SEEDS, batch_size=3)),
    "ShaDow, all rows": (Nodes, lambda: pyg.ShaDowKHopSampler(graph(), 2, 2, SEEDS, batch_size=3)),
}
PARTS = ("clusters", "GraphSAINT", "random parts")
every_loader = pytest.mark.parametrize(
    "case", [pytest.param(name, marks=() if name == "random parts" else extras) for name in CASES]
)


def made(case, members=1):
    torch.manual_seed(0)
    build, loader = CASES[case]
    return [build().eval() for _ in range(members)], loader()


def edge_lists(batch):
    """By type, each edge as a pair of typed nodes."""
    found = {}
    for kind, store in batch.edge_items() if isinstance(batch, HeteroData) else [(None, batch)]:
        edges = store.edge_index if "edge_index" in store else torch.stack(store.adj_t.coo()[1::-1])
        found[kind] = [((kind and kind[0], u), (kind and kind[2], v)) for u, v in edges.t().tolist()]
    return found


def without(batch, unit):
    batch = copy.copy(batch)
    for kind, edges in edge_lists(batch).items():
        store, keep = batch if kind is None else batch[kind], torch.tensor([set(e) != unit for e in edges], dtype=bool)
        if "adj_t" in store:
            store.adj_t = store.adj_t.masked_select_nnz(keep, layout="coo")
        else:
            store.edge_index = store.edge_index[:, keep]
        if "num_sampled_edges" in store:
            store.num_sampled_edges = [int(hop.sum()) for hop in keep.split(store.num_sampled_edges)]
    return batch


def anchors(model, batch, row):
    kinds = ("user", "item") if isinstance(batch, HeteroData) else (None, None)
    if any("input_id" in store and "batch_size" not in store for store in batch.edge_stores):
        return [(kind, int(nodes[row])) for kind, nodes in zip(kinds, ends_of(batch), strict=True)]
    return [(kinds[0], int(batch.root_n_id[row]) if isinstance(model, Roots) else row)]


@torch.no_grad()
def simoar_by_hand(model, batch, row):
    """The mean move of the predicted class's probability, as each pair of nodes in the field loses its edges."""

    def probabilities(data):
        out = model(data)[row]
        return out.softmax(0) if out.dim() else torch.stack([-out, out]).sigmoid()

    edges, ends = [edge for own in edge_lists(batch).values() for edge in own], set(anchors(model, batch, row))
    near = set(ends)
    for _ in range(2):
        near |= {u for u, v in edges if v in near}
    if isinstance(model, Roots):
        near = {(None, node) for node in (batch.batch == row).nonzero().flatten().tolist()}
    units, intact = {frozenset(e) for e in edges if set(e) <= near} - {frozenset(ends)}, probabilities(batch)
    return fmean([float((probabilities(without(batch, unit)) - intact)[intact.argmax()]) for unit in units] or [0])


def item_of(model, batch, row):
    """By the nodes' features: a node's number in the whole graph, or a link's position in ``LINKS``."""
    nodes = [int(numbers((batch if kind is None else batch[kind]).x[at])) for kind, at in anchors(model, batch, row)]
    return nodes[0] if len(nodes) == 1 else LINKS.t().tolist().index(nodes)


class Witness:
    """An explainer that explains nothing, and notes what it was asked."""

    def __init__(self):
        self.asked = []

    def __call__(self, model, batch, index):
        self.asked += [(model, batch, row) for row in index.tolist()]
        masks = {kind: torch.zeros(len(edges), dtype=torch.bool) for kind, edges in edge_lists(batch).items()}
        return masks.get(None, masks)

    def of(self, model):
        return [each for each in self.asked if each[0] is model]


def adapter_for(case):
    return gs.ModelAdapter(task="classification") if "triplets" in case else None


@every_loader
def test_a_comparison_is_that_of_a_plain_loop(case):
    (first, second), loader = made(case, 2)
    witness, options = Witness(), {"scores": ["simoar"], "num_random": 1, "consensus": False, **EACH_DELETION}
    table = gs.compare_explainers(
        [first, second], loader, {"none": witness}, max_explanations=4, adapter=adapter_for(case), **options
    )
    assert table.ids.tolist() == [item_of(*each) for each in witness.of(first)]
    assert len(table.ids.unique()) == 4 and table.level == ("node" if len(anchors(*witness.asked[0])) == 1 else "edge")
    if case in PARTS:
        assert graph().test_mask[table.ids].all()
    for found, model in zip(table.member_values["none"]["simoar"], (first, second), strict=True):
        wanted = [simoar_by_hand(model, batch, row) for _, batch, row in witness.of(first)]  # on the first's batches
        assert found.tolist() == pytest.approx(wanted, abs=1e-5) and any(wanted)


@every_loader
def test_the_callback_logs_what_a_plain_loop_gives(case):
    (model,), loader = made(case)
    witness = Witness()
    callback = gs.OARCallback(
        witness, None, max_explanations=None if case in PARTS else 5, adapter=adapter_for(case), **EACH_DELETION
    )
    (logged,) = make_trainer(callback).validate(model, loader, verbose=False)
    items = [item_of(*each) for each in witness.asked]
    assert len(set(items)) == len(items) >= 5
    assert logged["val/simoar"] == pytest.approx(fmean(simoar_by_hand(*each) for each in witness.asked), abs=1e-5)


@every_loader
def test_saliency_is_the_gradient_on_the_batch(case):
    (model,), loader = made(case)
    model.trims &= not isinstance(getattr(model, "gnn", None), G.GCN)  # explainers see it untrimmed, with other degrees
    batch = next(iter(loader))
    row = int(batch.root_n_id[1]) if case == "ShaDow, all rows" else 1
    found = gs.explain(model, batch, "saliency", index=[row], on="features", adapter=adapter_for(case))
    stores = dict(batch.node_items()) if isinstance(batch, HeteroData) else {None: batch}
    leaves = [store.x.requires_grad_() for store in stores.values()]
    out = model(batch)[row]
    gradients = torch.autograd.grad(out.max() if out.dim() else out / 2, leaves)
    for kind, gradient in zip(stores, gradients, strict=True):
        torch.testing.assert_close((found if kind is None else found[kind])[0], gradient.square(), atol=1e-5, rtol=1e-3)


@every_loader
def test_dropped_edges_leave_the_question_as_it_is(case):
    (student, teacher), loader = made(case, 2)
    seen = []
    student.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    callback = gs.DistillationCallback(teacher, drop_edges=0.5, adapter=adapter_for(case))
    trainer = make_trainer(callback, max_steps=1)
    trainer.fit(student.train(), loader)
    batch, thinned = seen[0], seen[-1]
    edges, left = ({frozenset(e) for own in edge_lists(each).values() for e in own} for each in (batch, thinned))
    assert left < edges
    wanted = batch
    for unit in edges - left:
        wanted = without(wanted, unit)
    torch.testing.assert_close(teacher(thinned), teacher(wanted))
    assert trainer.callback_metrics["train/distillation"] > 0


@pytest.mark.parametrize("disjoint", [False, True])
def test_a_copy_with_dropped_edges_has_the_same_seeds(disjoint):
    data, (student, teacher), seen = graph(), [Nodes(trims=True) for _ in range(2)], []
    student.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    loader = pyg.NodeLoader(data, ByHop(data, disjoint), input_nodes=SEEDS, batch_size=3)
    make_trainer(gs.DistillationCallback(teacher, drop_edges=0.5), max_steps=1).fit(student, loader)
    assert seen[-1].num_edges == sum(seen[-1].num_sampled_edges) < seen[0].num_edges
    assert seen[-1].batch_size == 3 and torch.equal(seen[-1].n_id, seen[0].n_id)


def with_names():
    data = graph()
    data.name, data.account = [f"node {number}" for number in range(NODES)], torch.arange(NODES) + 1000
    return data


def clustered(data):
    return pyg.ClusterLoader(pyg.ClusterData(data, 4, log=False), batch_size=2)


@extras
@pytest.mark.parametrize(
    ("build", "load", "key"),
    [
        (Nodes, lambda data: neighbours(data, shuffle=True), "name"),
        (Nodes, lambda data: LightningNodeData(data, num_neighbors=[2, 2], batch_size=4), "account"),
        (Nodes, clustered, "name"),
        (Nodes, clustered, "account"),
        (Nodes, lambda data: pyg.GraphSAINTNodeSampler(data, 30, num_steps=20), "name"),
        (Roots, lambda data: pyg.ShaDowKHopSampler(data, 2, 2, SEEDS, batch_size=3), "name"),
    ],
)
def test_examine_joins_and_names_nodes(build, load, key, tmp_path):
    torch.manual_seed(0)
    data = with_names()
    if key == "account":
        del data.name
    members, loader = [build().eval() for _ in range(2)], load(data)
    options = {"explainers": ["saliency"], "max_explanations": 6, "name_key": key, "node_label_key": key}
    result = gs.examine(members, loader, **options)
    assert len(result.agreement.ids.unique()) == 6 and torch.isin(result.agreement.ids, result.stability.ids).all()
    name = (lambda node: f"node {node}") if key == "name" else (lambda node: str(node + 1000))
    assert result.item_names == {item: name(int(item)) for item in result.item_names} != {}
    for drawing in result.explainers.drawings["saliency"]:
        assert drawing.node_labels[drawing.target or 0] == name(drawing.id) or build is Roots
        assert name(drawing.id) in drawing.node_labels
    if build is Roots:
        gs.write_report(result, tmp_path / "report.html")
        assert name(result.stability.worst(1)[0].id) in (tmp_path / "report.html").read_text()


@extras
@pytest.mark.parametrize("is_module", [False, True])
def test_examine_joins_and_names_links(is_module, tmp_path):
    torch.manual_seed(0)
    data, members = graph(), [Links().eval() for _ in range(2)]
    data.reference = [f"{u} to {v}" for u, v in LINKS.t().tolist()]
    options = {"num_neighbors": [2, 2], "batch_size": 3, "neg_sampling": "binary"}
    if is_module:
        loader = LightningLinkData(data, input_test_edges=LINKS, **options)
    else:
        loader = pyg.LinkNeighborLoader(data, edge_label_index=LINKS, shuffle=True, **options)
    result = gs.examine(members, loader, explainers=["saliency"], max_explanations=None, name_key="reference")
    assert sorted(result.agreement.ids.tolist()) == list(range(8))
    assert torch.equal(result.stability.ends[:8], LINKS.t()) and result.stability.ids[:8].tolist() == list(range(8))
    assert result.item_names == {item: data.reference[int(item)] for item in result.item_names} != {}
    if not is_module:
        gs.write_report(result, tmp_path / "report.html")
        assert next(iter(result.item_names.values())) in (tmp_path / "report.html").read_text()


def chosen(data, count, **options):
    options |= {"scores": ["fidelity_plus"], "num_random": 1, "max_explanations": count}
    return gs.compare_explainers(Nodes(), data, ["random"], **options).ids


def by_hop(data, seeds=None, **options):
    return pyg.NodeLoader(data, ByHop(data, False), input_nodes=seeds, batch_size=8, **options)


@pytest.mark.parametrize(
    "load",
    [
        by_hop,
        lambda data: iter(list(by_hop(data))),
        lambda data: pyg.DataLoader([node_graph(seed, 8, 9).update({"test_mask": None}) for seed in range(6)]),
    ],
    ids=["a sampler", "a stream of its batches", "many graphs"],
)
def test_items_come_from_the_whole_split(load):
    ids = chosen(load(graph()), 8)
    assert len(ids.unique()) == 8 and ids.min() < NODES // 3 and ids.max() >= 2 * NODES // 3


def test_the_sample_is_full_where_few_seeds_count():
    data = graph()
    data.wanted = torch.arange(NODES) % 8 == 5
    ids = chosen(by_hop(data), 5, adapter=gs.ModelAdapter(mask="wanted"))
    assert len(ids.unique()) == 5 and data.wanted[ids].all()


@pytest.mark.parametrize("count", [None, 8])
def test_a_seed_that_is_served_twice_is_explained_once(count):
    assert sorted(chosen(by_hop(graph(), SEEDS[:5].repeat(3)), count).tolist()) == SEEDS[:5].tolist()


@extras
def test_a_node_at_two_times_is_two_items():
    assert chosen(
        neighbours(seeds=SEEDS[:4].repeat(2), time_attr="time", input_time=TIMES.sort().values), 8
    ).sort().values.tolist() == sorted(2 * SEEDS[:4].tolist())


def test_a_row_that_is_no_seed_is_refused():
    batch, model = next(iter(by_hop(graph(), SEEDS))), Nodes()
    with pytest.raises(ValueError, match=r"row 14 is none of its 8 seed.* the seed in row 2, so pass `index=\[2\]`"):
        gs.explain(model, batch, "saliency", index=[14])
    with pytest.raises(ValueError, match=r"For node 900 of the whole graph, .*input_nodes=torch.tensor\(\[900\]\)"):
        gs.score_explanations(model, batch, torch.rand(2, batch.num_edges), index=[0, 900])


class Tied(Module):
    """It reads an attribute of the nodes and one of the edges, whose names do not tell which is which."""

    def __init__(self, is_of_graphs=False):
        super().__init__()
        self.conv, self.is_of_graphs = G.GraphConv(4, 3), is_of_graphs

    def forward(self, batch):
        out = self.conv(batch.x * batch.age.view(-1, 1), batch.edge_index, batch.length)
        return G.global_add_pool(out, batch.batch) if self.is_of_graphs else out


def ring(label):
    ends = torch.stack([torch.arange(6), torch.arange(6).roll(1)])
    return Data(torch.randn(6, 4), ends, age=torch.rand(6), length=torch.rand(6), unread=torch.rand(6), y=label)


@pytest.mark.parametrize("is_of_graphs", [False, True])
def test_as_many_nodes_as_edges(is_of_graphs):
    torch.manual_seed(0)
    data, index = ring(torch.tensor([1] if is_of_graphs else [1] * 6)), None if is_of_graphs else [2]
    (model, teacher), told = (
        (Tied(is_of_graphs) for _ in range(2)),
        gs.ModelAdapter(edge_keys=["length"], level="graph" if is_of_graphs else "node"),
    )
    found = []
    for adapter in (gs.ModelAdapter(level=told.level), told):
        mask = gs.explain(model, data, "occlusion", index=index, adapter=adapter)
        callbacks = (
            gs.OARCallback(ood=None, adapter=adapter),
            gs.DistillationCallback(teacher, drop_edges=0.5, adapter=adapter),
        )
        trainer, loader = make_trainer(*callbacks, max_epochs=1), pyg.DataLoader([data])
        torch.manual_seed(0)
        trainer.fit(copy.deepcopy(model), loader, loader)
        found.append((mask, dict(trainer.callback_metrics)))
    torch.testing.assert_close(*found)
    assert found[0][0].any()


def test_a_tie_that_the_model_does_not_settle_is_refused():
    model = G.GCN(4, 4, 1, 3)
    adapter = gs.ModelAdapter(level="node", forward=lambda gnn, data: gnn(data.x * data.length.sum(), data.edge_index))
    with pytest.raises(ValueError, match="as many nodes as edges, so 'age' could"):
        gs.explain(model, ring(None), "saliency", index=[0], adapter=adapter)


@extras
@pytest.mark.parametrize("case", ["neighbours", "temporal triplets", "GraphSAINT", "ShaDow"])
def test_the_vgae_learns_beside_a_sampler_and_leaves_training_alone(case):
    def fit(*callbacks):
        (model,), loader = made(case)
        trainer = make_trainer(*callbacks, num_sanity_val_steps=0)
        trainer.fit(model.train(), loader, CASES[case][1]())
        return model.state_dict(), trainer.callback_metrics

    weights, logged = fit(gs.OARCallback(max_explanations=4, adapter=adapter_for(case)))
    torch.testing.assert_close(weights, fit()[0], rtol=0, atol=0)
    assert logged["val/oar"] == pytest.approx(float(logged["val/simoar"]), abs=0.02) and logged["val/oar_ess"] > 1


@extras
def test_donors_are_the_seeds_and_each_counts_once():
    data, model = graph(), Nodes()
    options = {"node_mask": torch.zeros(1, NODES, dtype=torch.bool), "index": [3]}
    del data.train_mask
    found, wanted = (
        gs.score_explanations(model, data, donors=donors, **options).score
        for donors in (neighbours(data, torch.cat([SEEDS, SEEDS[:3]])), data.x[SEEDS])
    )
    assert found == wanted != 0


def test_donors_beside_a_held_out_sampler_are_its_training_nodes():
    data, model = graph(), Nodes()
    loader = by_hop(data, SEEDS)
    served = next(iter(loader)).n_id
    options = {"node_mask": torch.zeros(1, NODES, dtype=torch.bool), "index": [3]}
    found, wanted = (
        gs.score_explanations(model, data, donors=donors, **options).score
        for donors in (loader, data.x[served[data.train_mask[served]]])
    )
    assert found == wanted != 0


@extras
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("explainer", ["saliency", "occlusion"])
def test_a_sparse_tensor_is_explained_as_its_edges_are(weighted, explainer):
    data, model = graph().sort(sort_by_row=False), G.GCN(4, 8, 2, 3)
    data.edge_weight = torch.rand(data.num_edges) if weighted else None
    sparse, metric = ToSparseTensor()(data.clone()), gs.OARMetric(gs.fit_ood(data, epochs=1, num_hops=2))
    masks = [gs.explain(model, each, explainer, index=[3, 8]) for each in (data, sparse)]
    torch.testing.assert_close(*masks)
    torch.testing.assert_close(*(metric(model, each, masks[0], [3, 8]) for each in (data, sparse)))
    assert masks[0].any() and "edge_index" not in sparse


@pytest.mark.parametrize("layout", [pytest.param(None, marks=extras), torch.sparse_csr])
def test_typed_matrices_are_masked_as_their_edges_are(layout):
    data, model = shop().sort(sort_by_row=False), Shop()
    data["user"].update({"batch_size": NODES, "n_id": torch.arange(NODES)})
    sparse = ToSparseTensor(layout=layout)(data.clone())
    masks = [gs.explain(model, each, "integrated_gradients", index=[3, 8]) for each in (data, sparse)]
    torch.testing.assert_close(*masks)
    torch.testing.assert_close(
        *(gs.score_explanations(model, each, masks[0], index=[3, 8]).score for each in (data, sparse))
    )
    assert masks[0][BUYS].any()


@extras
def test_a_loader_of_links_is_no_batch():
    for loader in (links(), list(links())):
        with pytest.raises(ValueError, match="Pass the graph, the data set, or one batch"):
            gs.explain(Links(), loader, "saliency", index=[0])
