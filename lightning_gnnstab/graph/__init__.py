"""Batches of graphs: their attributes, cutting and stacking, cropping, loading, and cheap forms of features."""

from ._batches import check_homogeneous, count_graphs, device_of_batch, edges_of, is_sampled, on_device, private_copy
from ._crop import Cropper
from ._crop_to_mask import CropToMask
from ._graphs import Graphs
from ._lazy import WIDE, Gathered, LazyMatrix, dense, gather_rows, used_rows
from ._loading import batches, dataset_order, has_order
from ._sparse import SparseFeatures
