"""Batches of graphs: their attributes, cutting and stacking, cropping, and cheap forms of features."""

from ._attributes import named_as_edges
from ._batches import (
    check_explainable,
    count_graphs,
    device_of_batch,
    edges_of,
    is_dense,
    is_sampled,
    on_device,
    private_copy,
    with_tensors,
)
from ._borrowed import Borrowed, Uses, is_wide
from ._crop import Cropper
from ._crop_to_mask import CropToMask
from ._features import FEATURE_KEYS, FeatureBlock, Features
from ._graphs import Graphs
from ._irregular import by_row
from ._lazy import WIDE, Gathered, LazyMatrix, dense, gather_rows, take_rows, used_rows, with_rows
from ._links import LINK, Links, anchors_of, with_links
from ._node_indices import is_plain, literally, named_nodes, other_edges, without_other_edges
from ._sampled import HOP, SamplerLayout, with_hops
from ._sparse import SparseFeatures, sparse_if_faster, stored_tensors
from ._texts import as_texts, node_texts
from ._types import EDGE_TYPE, NODE_TYPE, EdgeType
from ._wrapped import WRAPPER, as_given, as_one_graph, explainable, graph_in, graphs_in, label_part, parts_of
