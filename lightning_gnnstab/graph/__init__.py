"""Batches of graphs: their attributes, cutting and stacking, cropping, and cheap forms of features."""

from .._files import keep_pickles_opening
from ._asked import EVENTS, ROOT, as_asked, asks_about_links, num_given_links
from ._batches import (
    TRIPLET_KEYS,
    as_texts,
    asking_store,
    count_graphs,
    count_inputs,
    device_of_batch,
    edges_of,
    has_roots,
    is_dense,
    is_sampled,
    node_texts,
    on_device,
    private_copy,
    with_tensors,
)
from ._crop import Cropper, CropToMask
from ._features import FeatureBlock, Features
from ._graphs import AnyGraphs, Graphs
from ._links import LINK, Links, anchors_of, with_links
from ._node_indices import is_plain, literally, named_nodes, other_edges, without_other_edges
from ._origin import Cut, Origin, cut_of, numbers_in_whole, set_cut
from ._sampled import HOP, SamplerLayout, with_hops
from ._thinning import Thinning
from ._types import EDGE_TYPE, NODE_TYPE, EdgeType
from ._wrapped import WRAPPER, as_given, as_one_graph, explainable, graph_in, graphs_in, label_part, parts_of
from .collation import TiedSizesError, by_row, named_as_edges
from .lazy import (
    WIDE,
    Borrowed,
    Gathered,
    LazyMatrix,
    SparseFeatures,
    Uses,
    dense,
    gather_rows,
    is_gathered_lazily,
    is_wide,
    reusing_products,
    sparse_if_faster,
    stored_tensors,
    take_rows,
    used_rows,
    with_rows,
)

keep_pickles_opening(
    __name__,
    _borrowed=".lazy._borrowed",
    _collation=".collation._collation",
    _crop_to_mask="._crop",
    _irregular=".collation._irregular",
    _lazy=".lazy._matrix",
    _separation=".collation._separation",
    _sparse=".lazy._sparse",
)
