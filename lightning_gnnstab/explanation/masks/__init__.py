"""What an explanation consists of, what it is anchored on, and how a change is applied. No model is here."""

from ._anchors import AnchoredGraphs, NodeCrops
from ._insertion import field_sizes, non_edges, with_candidates
from ._selection import DEFAULT_SHARE, TopK, choose, random_like, share_of
from ._space import MaskSpace
from ._units import EdgeUnits
