"""Cheaper forms of wide features, which a model uses as if they were dense."""

from ._borrowed import Borrowed, Uses, is_wide
from ._matrix import (
    WIDE,
    Gathered,
    LazyMatrix,
    dense,
    detached,
    gather_rows,
    is_gathered_lazily,
    take_rows,
    used_rows,
    with_rows,
)
from ._sparse import SparseFeatures, reusing_products, sparse_if_faster, sparsify, stored_tensors
