"""What a member is, however it is trained: its random streams, hooks and early stopping, and what it may share."""

from ._hooks import (
    BUILDING_HOOKS,
    PREPARING_HOOKS,
    as_list,
    call_hook,
    call_with_arity,
    check_trainable,
    may_reset_weights,
    overrides,
)
from ._late_weights import LateWeights, warn_if_built_alike
from ._loading import build_missing_layers, load_member
from ._packages import accept_both_trainers, is_lightning_module, lightning_classes, package_of
from ._sharing import SharedObjects, SharedStateError, copy_shared_layers, public_numbers
from ._stopping import StoppingRule, StoppingState, keep_final_weights
from ._streams import SOURCES, RandomStreams, read_vary, warn_if_identical
