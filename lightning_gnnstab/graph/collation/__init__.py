"""PyG's collation, done and undone for all graphs of a batch at once."""

from ._attributes import Owner, named_as_edges
from ._collation import Collation, sparse_matrix
from ._irregular import Irregular, Rule, by_row, ptr_key
from ._renumbering import Renumbering, renumber_ragged
from ._separation import REBUILT, Separation
