"""Small seeded graphs."""

import random
from itertools import combinations

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader, NodeLoader
from torch_geometric.sampler import BaseSampler, SamplerOutput
from torch_geometric.utils import coalesce, k_hop_subgraph


def graph(seed, nodes=6, edges=7, directed=False, loops=0):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    pairs = rng.sample(list(combinations(range(nodes), 2)), edges)
    pairs = [rng.choice([(u, v), (v, u)]) for u, v in pairs] if directed else pairs + [(v, u) for u, v in pairs]
    pairs += [(node, node) for node in rng.sample(range(nodes), loops)]
    edge_index = coalesce(torch.tensor(pairs, dtype=torch.long).view(-1, 2).t(), num_nodes=nodes)
    return Data(
        x=torch.randn(nodes, 4, generator=generator),
        edge_index=edge_index,
        edge_attr=torch.randn(len(pairs), 2, generator=generator),
        edge_truth=(edge_index < nodes // 2).all(0),
        y=torch.tensor([seed % 3]),
    )


def graphs(count, start=0, **options):
    return [
        graph(seed, **{"nodes": 6 + seed % 4, "edges": 7 + seed % 5} | options) for seed in range(start, start + count)
    ]


def batch_of(count, **options):
    return Batch.from_data_list(graphs(count, **options))


def loaders(train=24, val=13, batch_size=5):
    return DataLoader(graphs(train), 8, shuffle=True), DataLoader(graphs(val, start=100), batch_size)


def node_graph(seed=0, nodes=40, edges=46, **options):
    data = graph(seed, nodes, edges, **options)
    data.y = torch.randint(3, (nodes,), generator=torch.Generator().manual_seed(seed))
    data.train_mask, data.val_mask, data.test_mask = (torch.arange(nodes) % 3 == part for part in range(3))
    return data


class ThreeHops(BaseSampler):
    """Exact for a model of two layers."""

    def __init__(self, data):
        self.data = data

    def sample_from_edges(self, index, neg_sampling=None):
        raise NotImplementedError

    def sample_from_nodes(self, index):
        near, _, _, mask = k_hop_subgraph(index.node, 3, self.data.edge_index, num_nodes=self.data.num_nodes)
        nodes = torch.cat([index.node, near[~torch.isin(near, index.node)]])
        local = torch.empty(self.data.num_nodes, dtype=torch.long).index_copy_(0, nodes, torch.arange(len(nodes)))
        row, col = local[self.data.edge_index[:, mask]]
        return SamplerOutput(nodes, row, col, mask.nonzero().flatten(), metadata=(index.input_id, None))


def sampled(data, mask, **options):
    return NodeLoader(data, ThreeHops(data), input_nodes=mask, batch_size=4, **options)
