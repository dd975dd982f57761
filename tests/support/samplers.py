"""Every loader that PyG ships, on one small graph, with a model for it and a plain way to read its batches."""

from collections.abc import Callable
from dataclasses import dataclass

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric import loader as pyg
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.data.lightning import LightningLinkData, LightningNodeData
from torch_geometric.nn import SAGEConv
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import coalesce, trim_to_layer

NODES, FIRST_ACCOUNT = 90, 7000
BUYS, BOUGHT = ("user", "buys", "item"), ("item", "bought", "user")


def graph(nodes=NODES, edges=700):
    """``account`` tells the tests which node a row is. The package is not told of it."""
    random = torch.Generator().manual_seed(1)
    data = Data(
        x=torch.randn(nodes, 6, generator=random),
        edge_index=coalesce(torch.randint(nodes, (2, edges), generator=random)).contiguous(),
        y=torch.randint(3, (nodes,), generator=random),
        time=torch.randint(100, (nodes,), generator=random),
        account=torch.arange(nodes) + FIRST_ACCOUNT,
    )
    data.train_mask = data.val_mask = data.test_mask = torch.arange(nodes) % 3 > 0
    return data


def typed_graph():
    data, plain = HeteroData(), graph()
    data["user"].update({key: plain[key] for key in ("x", "y", "account")})
    data["item"].update({"x": plain.x.flip(0), "account": plain.account})
    data[BUYS].edge_index, data[BOUGHT].edge_index = plain.edge_index, plain.edge_index.flip(0).contiguous()
    return data


def events():
    data = graph()
    src, dst = data.edge_index[:, torch.arange(80) % 60]
    return TemporalData(src=src, dst=dst, t=torch.arange(80), msg=data.x[:80], y=data.y[:80] % 2)


class Net(L.LightningModule):
    """Of nodes. ``seen`` has each validation batch."""

    def __init__(self, kind, seed=None):
        super().__init__()
        self.kind = kind
        with torch.random.fork_rng(enabled=seed is not None):
            if seed is not None:
                torch.manual_seed(seed)
            self.convs = nn.ModuleList([SAGEConv(6, 6), SAGEConv(6, 3)])

    def embed(self, batch):
        x, edges = batch.x, batch.adj_t if "adj_t" in batch else batch.edge_index
        for layer, conv in enumerate(self.convs):
            if self.kind.trims:
                x, edges, _ = trim_to_layer(layer, batch.num_sampled_nodes, batch.num_sampled_edges, x, edges)
            x = conv(x, edges).tanh() * 3
        return x

    def forward(self, batch):
        return self.embed(batch)

    def loss(self, batch, out):
        rows, _, labels = self.kind.read(batch)
        out = out[rows]
        return (
            F.cross_entropy(out, labels) if out.dim() > 1 else F.binary_cross_entropy_with_logits(out, labels.float())
        )

    def training_step(self, batch, index):
        return self.loss(batch, self(batch))

    def validation_step(self, batch, index):
        self.log("val_loss", self.loss(batch, self(batch)), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Roots(Net):
    def forward(self, batch):
        return self.embed(batch)[batch.root_n_id]


class Zipped(Net):
    def forward(self, first, second):
        return self.embed(first) + self.embed(second).mean()

    def training_step(self, batch, index):
        return self.loss(batch, self(*batch))

    def validation_step(self, batch, index):
        self.log("val_loss", self.loss(batch, self(*batch)), batch_size=1)


class Links(Net):
    def forward(self, batch):
        z, (source, destination) = self.embed(batch), ends_of(batch)
        return (z[source] * z[destination]).sum(1) / 9


class Typed(Net):
    def forward(self, batch):
        users, items = batch["user"].x, batch["item"].x
        items = self.convs[0]((users, items), batch[BUYS].edge_index).tanh()
        users = self.convs[1]((items, users), batch[BOUGHT].edge_index)
        if "input_id" not in batch[BUYS]:
            return users
        source, destination = ends_of(batch)
        return (users[source] * items[destination, :3]).sum(1)


class Events(Net):
    def forward(self, batch):
        return self.convs[1].lin_l(self.convs[0].lin_r(batch.msg)).sum(1)


def ends_of(batch):
    store, sources, destinations = (
        (batch[BUYS], batch["user"], batch["item"]) if isinstance(batch, HeteroData) else [batch] * 3
    )
    if "src_index" not in sources:
        return store.edge_label_index
    first, negatives = sources.src_index, destinations.dst_neg_index.view(len(sources.src_index), -1)
    return torch.cat([first, first.repeat_interleave(negatives.size(1))]), torch.cat(
        [destinations.dst_pos_index, negatives.flatten()]
    )


def _numbers(store, rows):
    return (store.account[rows] - FIRST_ACCOUNT).tolist()


def of_seeds(batch):
    """The evaluated rows, what each one is, and its label."""
    batch = batch[0] if isinstance(batch, list | tuple) else batch
    store = batch["user"] if isinstance(batch, HeteroData) else batch
    rows, times = torch.arange(store["batch_size"]), [store.seed_time.tolist()] if "seed_time" in store else []
    return rows, list(zip(_numbers(store, rows), *times, strict=True)), store.y[rows]


def of_part(batch):
    rows = batch.test_mask.nonzero().flatten()
    return rows, [(each,) for each in _numbers(batch, rows)], batch.y[rows]


def of_roots(batch):
    return torch.arange(len(batch.y)), [(each,) for each in _numbers(batch, batch.root_n_id)], batch.y


def of_links(batch):
    """A drawn negative is ``None``."""
    store, sources, destinations = (
        (batch[BUYS], batch["user"], batch["item"]) if isinstance(batch, HeteroData) else [batch] * 3
    )
    (first, second), given = ends_of(batch), len(store.input_id)
    times = [store.edge_label_time.tolist()] if "edge_label_time" in store else []
    names = list(zip(_numbers(sources, first), _numbers(destinations, second), *times, strict=True))
    labels = store.edge_label if "edge_label" in store else torch.arange(len(first)) < given
    return torch.arange(len(first)), names[:given] + [None] * (len(first) - given), labels.long()


def of_events(batch):
    return (
        torch.arange(len(batch.y)),
        list(zip(batch.src.tolist(), batch.dst.tolist(), batch.t.tolist(), strict=True)),
        batch.y,
    )


@dataclass(frozen=True, eq=False)
class Kind:
    make: Callable
    """From the graph to a loader or a data module."""
    model: type = Net
    read: Callable = of_seeds
    data: Callable = graph
    draws: bool = True
    trims: bool = False
    needs_extras: bool = True

    def net(self, seed=None):
        return self.model(self, seed)

    def source(self):
        return self.make(self.data())

    def loader(self):
        source = self.source()
        return source.test_dataloader() if isinstance(source, L.LightningDataModule) else source

    def __deepcopy__(self, memo):
        return self


def _neighbours(data, counts=(3, 2), **options):
    return pyg.NeighborLoader(data, list(counts), **{"input_nodes": data.test_mask, "batch_size": 25} | options)


def _links(data, counts=(3, 2), **options):
    links = (BUYS, data[BUYS].edge_index[:, ::9]) if isinstance(data, HeteroData) else data.edge_index[:, ::9]
    return pyg.LinkNeighborLoader(data, list(counts), **{"edge_label_index": links, "batch_size": 30} | options)


def _labelled_links(data, **options):
    return _links(data, edge_label=data.y[data.edge_index[0, ::9]] % 2, **options)


def _at_two_times(data):
    times = torch.tensor([50, 90]).repeat_interleave(30)
    return _neighbours(data, input_nodes=torch.arange(30).repeat(2), input_time=times, time_attr="time")


def _links_at_two_times(data):
    links, times = data.edge_index[:, ::20].repeat(1, 2), torch.tensor([60, 99])
    options = {"edge_label_time": times.repeat_interleave(links.size(1) // 2), "time_attr": "time"}
    return _links(data, edge_label_index=links, neg_sampling="binary", **options)


def _link_module(data):
    links = {f"input_{split}_edges": data.edge_index[:, ::9] for split in ("train", "val", "test")}
    return LightningLinkData(
        data, **links, num_neighbors=[3, 2], neg_sampling="binary", batch_size=30, pin_memory=False
    )


_TRIPLETS = {"mode": "triplet", "amount": 2}
KINDS = {
    "neighbours": Kind(lambda data: _neighbours(data, shuffle=True)),
    "all neighbours": Kind(lambda data: _neighbours(data, (-1, -1), shuffle=True), draws=False),
    "disjoint": Kind(lambda data: _neighbours(data, disjoint=True)),
    "trimmed": Kind(_neighbours, trims=True),
    "at two times": Kind(_at_two_times),
    "imbalanced": Kind(lambda data: _neighbours(data, sampler=pyg.ImbalancedSampler(data, data.test_mask))),
    "SparseTensor": Kind(lambda data: _neighbours(ToSparseTensor()(data))),
    "typed neighbours": Kind(
        lambda data: pyg.NeighborLoader(data, [3, 2], "user", batch_size=40), Typed, data=typed_graph
    ),
    "HGT": Kind(lambda data: pyg.HGTLoader(data, [20, 20], "user", batch_size=40), Typed, data=typed_graph),
    "prefetched": Kind(lambda data: pyg.PrefetchLoader(_neighbours(data), "cpu")),
    "cached": Kind(lambda data: pyg.CachedLoader(_neighbours(data))),
    "zipped": Kind(lambda data: pyg.ZipLoader([_neighbours(data), _neighbours(data)], batch_size=25), Zipped),
    "ShaDow": Kind(lambda data: pyg.ShaDowKHopSampler(data, 2, 2, data.test_mask, batch_size=25), Roots, of_roots),
    "labelled links": Kind(lambda data: _labelled_links(data, shuffle=True), Links, of_links),
    "negatives": Kind(lambda data: _links(data, neg_sampling="binary"), Links, of_links),
    "disjoint links": Kind(lambda data: _links(data, neg_sampling="binary", disjoint=True), Links, of_links),
    "trimmed links": Kind(lambda data: _links(data, neg_sampling="binary"), Links, of_links, trims=True),
    "links at two times": Kind(_links_at_two_times, Links, of_links),
    "triplets": Kind(lambda data: _links(data, neg_sampling=_TRIPLETS), Links, of_links),
    "typed links": Kind(lambda data: _links(data, neg_sampling="binary"), Typed, of_links, typed_graph),
    "typed triplets": Kind(lambda data: _links(data, neg_sampling=_TRIPLETS), Typed, of_links, typed_graph),
    "clusters": Kind(
        lambda data: pyg.ClusterLoader(pyg.ClusterData(data, 6, log=False), batch_size=2, shuffle=True), read=of_part
    ),
    "GraphSAINT nodes": Kind(lambda data: pyg.GraphSAINTNodeSampler(data, 50, 4), read=of_part),
    "GraphSAINT edges": Kind(lambda data: pyg.GraphSAINTEdgeSampler(data, 25, 4), read=of_part),
    "GraphSAINT walks": Kind(lambda data: pyg.GraphSAINTRandomWalkSampler(data, 15, 2, 4), read=of_part),
    "random parts": Kind(lambda data: pyg.RandomNodeLoader(data, 3, shuffle=True), read=of_part, needs_extras=False),
    "events": Kind(
        lambda data: pyg.TemporalDataLoader(data, 30), Events, of_events, events, draws=False, needs_extras=False
    ),
    "node module": Kind(lambda data: LightningNodeData(data, num_neighbors=[3, 2], batch_size=25, pin_memory=False)),
    "full node module": Kind(
        lambda data: LightningNodeData(data, loader="full", pin_memory=False),
        read=of_part,
        draws=False,
        needs_extras=False,
    ),
    "link module": Kind(_link_module, Links, of_links),
}


def outputs(model, batch):
    return model(*batch) if isinstance(model, Zipped) else model(batch)


def decided(out):
    return out.argmax(1) if out.dim() > 1 else (out > 0).long()


@torch.no_grad()
def answers(model, batches, negatives=True):
    """By item, in a plain loop: the decision and the label. An item that comes again keeps its first."""
    found = {}
    for place, batch in enumerate(batches):
        rows, names, labels = model.kind.read(batch)
        for row, (name, *pair) in enumerate(
            zip(names, decided(outputs(model, batch)[rows]).tolist(), labels.tolist(), strict=True)
        ):
            if name is not None or negatives:
                found.setdefault(name or ("drawn", place, row), pair)
    return found


def churn(old, new):
    both = old.keys() & new.keys()
    return sum(old[name][0] != new[name][0] for name in both) / len(both)


def first_pass(kind):
    """The batches that the package's own first pass over such a loader gets."""
    loader = kind.loader()
    torch.manual_seed(0)
    return list(loader)


class Seen(L.Callback):
    """The batches of the last validation, and those of all training."""

    def __init__(self):
        self.validated, self.trained = [], []

    def on_validation_epoch_start(self, trainer, module):
        self.validated = []

    def on_validation_batch_end(self, trainer, module, outputs, batch, *numbers):
        self.validated.append(batch)

    def on_train_batch_end(self, trainer, module, outputs, batch, number):
        self.trained.append(batch)
