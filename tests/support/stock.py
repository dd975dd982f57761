"""Every convolution and model of PyG, each with a call that gives a row for each node or graph."""

from dataclasses import dataclass

import lightning as L
import torch
import torch.nn.functional as F
import torch_geometric.nn as G
from torch import nn
from torch_geometric.nn import models as M
from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator
from torch_geometric.utils import to_torch_coo_tensor

from .graphs import graph

NODES = 24
NEED_A_GPU = {"CuGraphSAGEConv", "CuGraphGATConv", "CuGraphRGCNConv", "FusedGATConv"}
NEED_COMPILED_EXTRAS = {
    *NEED_A_GPU,
    *("SplineConv", "PANConv"),
    *("GravNetConv", "DynamicEdgeConv", "XConv", "DimeNet", "DimeNetPlusPlus", "GNNFF", "ViSNet", "Node2Vec"),
}
NO_MODELS = {"MessagePassing", "to_captum_model", "to_captum_input", "captum_output_to_dicts"}
EDGE_KEYS = ("edge_attr", "edge_type", "edge_truth")
TYPES = (["n"], [("n", "to", "n")])


def stock_graph(seed, nodes=7, edges=8, **options):
    data, generator = graph(seed, nodes, edges, **options), torch.Generator().manual_seed(seed)
    data.pos, data.normal = torch.randn(2, nodes, 3, generator=generator)
    data.z, data.n_id = torch.randint(1, 4, (nodes,), generator=generator), torch.arange(nodes)
    data.edge_type = data.edge_index.sum(0) % 3
    return data


def plain(core, d):
    return core(d.x, d.edge_index)


def with_attr(core, d):
    return core(d.x, d.edge_index, d.edge_attr)


def with_type(core, d):
    return core(d.x, d.edge_index, d.edge_type)


def with_batch(core, d):
    return core(d.x, d.edge_index, batch=d.batch)


def with_pos(core, d):
    return core(d.x, d.pos, d.edge_index)


def with_start(core, d):
    return core(d.x, d.x, d.edge_index)


def signed(core, d):
    return core(d.x, d.edge_index[:, d.edge_type == 0], d.edge_index[:, d.edge_type > 0])


def typed(core, d):
    return core({"n": d.x}, {TYPES[1][0]: d.edge_index})["n"]


def encoded(core, d):
    return core.encode(d.x, d.edge_index)


def then(first):
    """For a part that takes no edges: it follows a convolution."""
    return lambda parts, d: first(parts[1], parts[0](d.x, d.edge_index), d)


def after_conv(part):
    return nn.ModuleList([G.SAGEConv(4, 4), part])


def decoded(decode):
    """Each node gets the sum of its incoming links' scores."""

    def call(part, h, d):
        return h.new_zeros(len(h), 1).index_add(0, d.edge_index[1], decode(part, h, d).view(-1, 1))

    return then(call)


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.spread = G.GCNConv(4, 4), G.GCNConv(4, 4)

    def forward(self, x, edge_index):
        return self.mean(x, edge_index), self.spread(x, edge_index)


class Summing(nn.Module):
    def forward(self, x, edge_index, edge_attr, u, batch):
        return x.index_add(0, edge_index[1], x[edge_index[0]] * edge_attr[:, :1])


class Edges(nn.Module):
    """SchNet's interaction graph, from the batch in place of a compiled radius search."""

    def forward(self, pos, batch):
        return self.edge_index, (pos[self.edge_index[0]] - pos[self.edge_index[1]]).norm(dim=1)


def schnet(core, d):
    core.interaction_graph.edge_index = d.edge_index
    return core(d.z, d.pos, d.batch)


def gpse(core, d):
    d = d.clone()
    for name, module in core.named_children():
        d = d if name == "post_mp" else module(d)
    return d.x


def lpformer(core, d):
    pairs = torch.stack([d.ptr[:-1], d.ptr[1:] - 1])
    ranks = to_torch_coo_tensor(torch.arange(d.num_nodes, device=d.x.device).repeat(2, 1), size=d.num_nodes)
    return core(pairs, d.x, d.edge_index, ranks).view(-1, 1)


def renet(core, d):
    """A node's history is its incoming edges."""
    events = d.clone()
    events.sub = events.obj = d.z
    events.rel = d.z % 2
    events.h_sub = events.h_obj = d.z[d.edge_index[0]]
    events.h_sub_t = events.h_obj_t = d.edge_type
    events.h_sub_batch = events.h_obj_batch = d.edge_index[1]
    return core(events)[0]


def colours(core, d):
    """How many colours each graph has. Their numbers depend on what the layer has seen before."""
    return (core.histogram(core(d.z % 2, d.edge_index), d.batch) > 0).sum(1, keepdim=True) / 5


@dataclass
class Stock:
    build: object
    call: object = plain
    hops: int | None = 1
    """``None`` for a model that reads the whole graph."""
    both_ways: bool = False
    pools: bool = False
    """It gives a row for each graph."""
    nodes: int | None = None
    """It takes one graph of this size alone."""


def mlp(first, last=4):
    return nn.Sequential(nn.Linear(first, 8), nn.Tanh(), nn.Linear(8, last))


DEGREES = {
    "aggregators": ["mean", "max", "std"],
    "scalers": ["identity", "amplification"],
    "deg": torch.tensor([1, 5, 3]),
}
SIMPLE = "GCN SAGE Graph ResGatedGraph GAT GATv2 Transformer MF FeaSt LE ClusterGCN GEN FiLM SuperGAT General"
STOCK = {f"{name}Conv": Stock(lambda name=name: getattr(G, f"{name}Conv")(4, 4)) for name in SIMPLE.split()}
STOCK |= {
    name: Stock(lambda name=name: getattr(M, name)(4, 8, 2, 4), hops=2)
    for name in ("GCN", "GraphSAGE", "GIN", "GAT", "EdgeCNN")
}
STOCK |= {
    "SimpleConv": Stock(G.SimpleConv),
    "ChebConv": Stock(lambda: G.ChebConv(4, 4, 3), with_batch, 2),
    "GatedGraphConv": Stock(lambda: G.GatedGraphConv(4, 3), hops=3),
    "AGNNConv": Stock(G.AGNNConv),
    "TAGConv": Stock(lambda: G.TAGConv(4, 4), hops=3),
    "GINConv": Stock(lambda: G.GINConv(mlp(4))),
    "GINEConv": Stock(lambda: G.GINEConv(mlp(4), edge_dim=2), with_attr),
    "ARMAConv": Stock(lambda: G.ARMAConv(4, 4, 2, 2), hops=2),
    "SGConv": Stock(lambda: G.SGConv(4, 4, 2), hops=2),
    "SSGConv": Stock(lambda: G.SSGConv(4, 4, 0.1, 3), hops=3),
    "APPNP": Stock(lambda: G.APPNP(10, 0.1), hops=10),
    "RGCNConv": Stock(lambda: G.RGCNConv(4, 4, 3), with_type),
    "FastRGCNConv": Stock(lambda: G.FastRGCNConv(4, 4, 3), with_type),
    "RGATConv": Stock(lambda: G.RGATConv(4, 4, 3), with_type),
    "SignedConv": Stock(lambda: G.SignedConv(4, 4, True), signed),
    "DNAConv": Stock(lambda: G.DNAConv(4), lambda core, d: core(d.x.unsqueeze(1), d.edge_index)),
    "PointNetConv": Stock(lambda: G.PointNetConv(mlp(7)), with_pos),
    "GMMConv": Stock(lambda: G.GMMConv(4, 4, 2, 3), with_attr),
    "NNConv": Stock(lambda: G.NNConv(4, 4, mlp(2, 16)), with_attr),
    "CGConv": Stock(lambda: G.CGConv(4, 2), with_attr),
    "EdgeConv": Stock(lambda: G.EdgeConv(mlp(8))),
    "PPFConv": Stock(lambda: G.PPFConv(mlp(8)), lambda core, d: core(d.x, d.pos, d.normal, d.edge_index)),
    "PointTransformerConv": Stock(lambda: G.PointTransformerConv(4, 4), with_pos),
    "HypergraphConv": Stock(
        lambda: G.HypergraphConv(4, 4),
        lambda core, d: core(
            d.x, torch.stack([d.edge_index.flatten(), torch.arange(d.num_edges, device=d.x.device).repeat(2)])
        ),
        both_ways=True,
    ),
    "PNAConv": Stock(lambda: G.PNAConv(4, 4, **DEGREES)),
    "GCN2Conv": Stock(lambda: G.GCN2Conv(4, 0.1), with_start),
    "WLConv": Stock(G.WLConv, colours, pools=True),
    "WLConvContinuous": Stock(G.WLConvContinuous),
    "FAConv": Stock(lambda: G.FAConv(4), with_start),
    "EGConv": Stock(lambda: G.EGConv(4, 8)),
    "PDNConv": Stock(lambda: G.PDNConv(4, 4, 2, 4), with_attr),
    "HGTConv": Stock(lambda: G.HGTConv(4, 4, TYPES), typed),
    "HEATConv": Stock(
        lambda: G.HEATConv(4, 4, 4, 3, 2, 2, 2), lambda core, d: core(d.x, d.edge_index, d.z, d.edge_type, d.edge_attr)
    ),
    "HeteroConv": Stock(lambda: G.HeteroConv({TYPES[1][0]: G.SAGEConv(4, 4)}), typed),
    "HANConv": Stock(lambda: G.HANConv(4, 4, TYPES), typed),
    "LGConv": Stock(G.LGConv),
    "PointGNNConv": Stock(lambda: G.PointGNNConv(mlp(4, 3), mlp(7), mlp(4)), with_pos),
    "GPSConv": Stock(lambda: G.GPSConv(4, G.SAGEConv(4, 4)), with_batch, None),
    "AntiSymmetricConv": Stock(lambda: G.AntiSymmetricConv(4, num_iters=2, epsilon=1), hops=2),
    "DirGNNConv": Stock(lambda: G.DirGNNConv(G.SAGEConv(4, 4)), both_ways=True),
    "MixHopConv": Stock(lambda: G.MixHopConv(4, 4), hops=2),
    "MLP": Stock(lambda: M.MLP([4, 8, 4]), lambda core, d: core(d.x), 0),
    "PNA": Stock(lambda: M.PNA(4, 8, 2, 4, **DEGREES), hops=2),
    "JumpingKnowledge": Stock(
        lambda: after_conv(M.JumpingKnowledge("lstm", 4, 2)), then(lambda jk, h, d: jk([d.x, h]))
    ),
    "HeteroJumpingKnowledge": Stock(
        lambda: after_conv(M.HeteroJumpingKnowledge(["n"], "max")), then(lambda jk, h, d: jk({"n": [d.x, h]})["n"])
    ),
    "MetaLayer": Stock(lambda: M.MetaLayer(node_model=Summing()), lambda core, d: with_attr(core, d)[0]),
    "DeepGraphInfomax": Stock(
        lambda: M.DeepGraphInfomax(4, G.GCNConv(4, 4), lambda z, *_: z.mean(0), lambda x, e: (x.flip(0), e)),
        lambda core, d: plain(core, d)[0],
    ),
    "InnerProductDecoder": Stock(
        lambda: after_conv(M.InnerProductDecoder()), decoded(lambda p, h, d: p(h, d.edge_index)), 2
    ),
    "ARLinkPredictor": Stock(
        lambda: after_conv(M.ARLinkPredictor(4, 8)), decoded(lambda p, h, d: p(h, d.edge_index)), 2
    ),
    "GAE": Stock(lambda: M.GAE(G.GCNConv(4, 4)), encoded),
    "VGAE": Stock(lambda: M.VGAE(Twice()), encoded),
    "ARGA": Stock(lambda: M.ARGA(G.GCNConv(4, 4), mlp(4, 1)), encoded),
    "ARGVA": Stock(lambda: M.ARGVA(Twice(), mlp(4, 1)), encoded),
    "SignedGCN": Stock(lambda: M.SignedGCN(4, 8, 2), signed, 2),
    "RENet": Stock(lambda: M.RENet(4, 2, 4, 3), renet),
    "GraphUNet": Stock(lambda: M.GraphUNet(4, 8, 4, 1), with_batch, None),
    "SchNet": Stock(lambda: M.SchNet(8, 8, 2, 8, interaction_graph=Edges(), readout="mean"), schnet, pools=True),
    "GPSE": Stock(lambda: M.GPSE(4, 4, 8, layers_mp=2, num_node_targets=1, num_graph_targets=1), gpse, 2),
    "GPSENodeEncoder": Stock(lambda: after_conv(M.GPSENodeEncoder(8, 3, 4)), then(lambda p, h, d: p(h, d.pos))),
    "MetaPath2Vec": Stock(
        lambda: after_conv(M.MetaPath2Vec({TYPES[1][0]: torch.tensor([[0, 3], [3, 0]])}, 4, TYPES[1], 2, 2)),
        then(lambda p, h, d: h + p("n", d.z)),
    ),
    "DeepGCNLayer": Stock(lambda: M.DeepGCNLayer(G.GENConv(4, 4), nn.LayerNorm(4), nn.Tanh())),
    "TGNMemory": Stock(
        lambda: after_conv(M.TGNMemory(4, 1, 4, 2, IdentityMessage(1, 4, 2), LastAggregator())),
        then(lambda p, h, d: h + p(torch.arange(4, device=h.device))[0].detach()[d.z]),
    ),
    "LabelPropagation": Stock(lambda: M.LabelPropagation(3, 0.9), lambda core, d: core(d.x.sigmoid(), d.edge_index), 3),
    "CorrectAndSmooth": Stock(
        lambda: M.CorrectAndSmooth(2, 0.9, 2, 0.8),
        lambda core, d: core.smooth(d.x.softmax(1), F.one_hot(d.z, 4)[d.z == 1].float(), d.z == 1, d.edge_index),
        2,
    ),
    "AttentiveFP": Stock(
        lambda: M.AttentiveFP(4, 8, 4, 2, 2, 2),
        lambda core, d: core(d.x, d.edge_index, d.edge_attr, d.batch),
        pools=True,
    ),
    "RECT_L": Stock(lambda: M.RECT_L(4, 8)),
    "LINKX": Stock(lambda: M.LINKX(NODES, 4, 8, 4, 2), hops=None, nodes=NODES),
    "LightGCN": Stock(
        lambda: M.LightGCN(NODES, 4, 2), lambda core, d: 5 * core.get_embedding(d.edge_index), None, nodes=NODES
    ),
    "MaskLabel": Stock(lambda: after_conv(M.MaskLabel(4, 4)), then(lambda p, h, d: p(h, d.z, d.z > 1))),
    "GroupAddRev": Stock(
        lambda: M.GroupAddRev(G.SAGEConv(2, 2), num_groups=2), lambda c, d: c(d.x.clone(), d.edge_index), 2
    ),
    "PMLP": Stock(lambda: M.PMLP(4, 8, 4, 2), hops=None),
    "NeuralFingerprint": Stock(lambda: M.NeuralFingerprint(4, 8, 4, 2), with_batch, pools=True),
    "LPFormer": Stock(lambda: M.LPFormer(4, 8), lpformer, pools=True),
    "SGFormer": Stock(lambda: M.SGFormer(4, 8, 4, gnn_num_layers=1), lambda c, d: with_batch(c, d) + 1.4, None),
    "Polynormer": Stock(lambda: M.Polynormer(4, 8, 4, 2, 1), with_batch, 2),
}


class Classifier(L.LightningModule):
    """A linear head on a stock model."""

    def __init__(self, stock, by_graph):
        super().__init__()
        self.stock, self.pools = stock, by_graph and not stock.pools
        self.core, self.head = stock.build(), nn.LazyLinear(3)

    def forward(self, data):
        rows = self.stock.call(self.core, data).tanh()
        return 3 * self.head(G.global_mean_pool(rows, data.batch) if self.pools else rows)

    def training_step(self, data):
        return F.cross_entropy(self(data), data.y)

    def validation_step(self, data):
        pass

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.2)
