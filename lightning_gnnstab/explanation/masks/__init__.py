"""What an explanation consists of, what it is anchored on, and how a change is applied. No model is here."""

from ._anchors import AnchoredGraphs, LinkCrops, NodeCrops
from ._changes import Copies
from ._donors import Donors
from ._insertion import field_sizes, non_edges, with_candidates
from ._layout import MaskLayout
from ._selection import DEFAULT_SHARE, TopK, choose, cut, random_like, share_of
from ._space import MaskSpace, Perturb, units_and_keys
from ._truth import has_truth, truth_key_for, truth_keys
from ._units import UNITS, EdgeUnits, NodeUnits, On
