"""Whether a model, a batch or a recipe is the same as before."""

from ._cache import cached, clear_cache, recall, remember
from ._comparison import alike, difference, kind_of
from ._descriptions import UNKNOWN, describe, roughly, short_hash
from ._digests import digest_of_batch, digest_of_content, digests_of_graphs, kept_copy
from ._fingerprint import (
    CODE,
    OPTIONAL,
    Fingerprint,
    differences,
    fingerprint_of_code,
    fingerprint_of_data,
    fingerprint_of_loaders,
    fingerprint_of_methods,
    fingerprint_of_module,
    fingerprint_of_trainer,
    training_options,
)
from ._source import attributes_read, methods_of, only_appended_to, outside_variables, users_classes
from ._walk import CONSTANTS, Parts, contents_of, is_constant, is_opaque, leaves_of, parts_of, walk
from ._watch import SMALL, Watch
