"""A user's model: how it is called, what its output means, and leaving it as it was."""

from ._adapter import (
    OF_THE_QUESTION,
    ModelAdapter,
    adapter_after,
    adapter_beside,
    adapter_for,
    carried_by,
    column_like,
    decision_of,
    of_other_side,
    or_default,
    overridden,
    settings_in,
    task_of,
)
from ._averaging import mean_output
from ._binding import attributes_read, call_forward, parameter_names, takes_whole_batch
from ._checkpoints import (
    OF_EACH_MEMBER,
    check_fit,
    checkpoint_of,
    hyperparameters_of,
    load_weights,
    read_checkpoint,
    weights_in,
)
from ._composite import Composite, check_single_network
from ._depth import recorded_steps
from ._isolation import (
    Snapshot,
    device_of,
    dtype_of,
    has_lazy_weights,
    isolated,
    leaving_no_trace,
    standing_in,
    unwrap,
    weights_of,
)
from ._memories import Answer, Memories, answers_differ, state_matters
from ._predictions import (
    Rows,
    as_matrix,
    check_output,
    chosen_column,
    interpret,
    raw_output,
    read_rows,
    settle_task,
)
from ._queries import QueryNumbers, link_ends
from ._recognition import (
    Course,
    Recognition,
    cheaper_features,
    has_wide_features,
    key_of_batch,
    last_check,
    settings_of,
    try_features,
    with_cheaper_features,
)
from ._rows import evaluated, label_key, locate
from ._state import State
from ._step_calls import StepCalls, Watched, method_replaced
from ._step_pass import StepPass
from ._task_inference import warn_if_unlike_classes
from .stacking import RunnerName
