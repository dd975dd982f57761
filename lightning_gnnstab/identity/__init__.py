"""Whether a model, a batch or a recipe is the same as before."""

from ._cache import cached, clear_cache, recall, remember
from ._digests import digest_of_batch, digests_of_graphs, kept_copy, leaves_of
