"""Batches of graphs: their attributes, cutting and stacking, cropping, loading, and cheap forms of features."""

from ._attributes import named_as_edges
from ._batches import (
    check_homogeneous,
    count_graphs,
    device_of_batch,
    edges_of,
    is_dense,
    is_sampled,
    on_device,
    private_copy,
)
from ._crop import Cropper
from ._crop_to_mask import CropToMask
from ._digests import digest_of_batch, digests_of_graphs, leaves_of
from ._graphs import Graphs, take_rows
from ._lazy import WIDE, Gathered, LazyMatrix, dense, gather_rows, used_rows
from ._loading import batches, dataset_order, has_order
from ._node_indices import literally, named_nodes, other_edges, without_other_edges
from ._sampled import HOP, SamplerLayout, with_hops
from ._sparse import SparseFeatures, stored_tensors
from ._wrapped import WRAPPER, as_given, as_one_graph, explainable, graph_in, graphs_in, label_part, parts_of
