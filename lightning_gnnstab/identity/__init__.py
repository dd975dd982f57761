"""Whether a model, a batch or a recipe is the same as before."""

from ._cache import cached, clear_cache, recall, remember
from ._comparison import alike, difference, kind_of
from ._digests import digest_of_batch, digests_of_graphs, kept_copy
from ._walk import CONSTANTS, Parts, contents_of, is_constant, is_opaque, leaves_of, parts_of, walk
from ._watch import SMALL, Watch
