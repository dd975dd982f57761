"""PyG's collation, done and undone for all graphs of a batch at once."""

from ._collation import Collation, sparse_matrix
from ._irregular import Irregular, Renumbering, Rule, by_row, ptr_key, renumber_ragged
from ._separation import REBUILT, Owner, Separation, TiedSizesError, named_as_edges
