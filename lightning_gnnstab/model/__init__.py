"""A user's model: how it is called, what its output means, and leaving it as it was."""

from ._adapter import ModelAdapter, TaskName, adapter_for, classification_of, or_default, task_of
from ._averaging import mean_output
from ._binding import attributes_read, call_forward, parameter_names, takes_whole_batch
from ._checkpoints import check_fit, load_weights, read_checkpoint, weights_by_member, weights_in
from ._classification import Classification, check_thresholds_fit, is_positive
from ._composite import Composite, check_single_network
from ._depth import recorded_steps
from ._isolation import Snapshot, device_of, dtype_of, has_lazy_weights, isolated, leaving_no_trace, unwrap, weights_of
from ._labels import UNLABELLED, class_labels
from ._member_predictions import MemberPredictor
from ._members import MAX_MEMBERS, members_of
from ._predictions import (
    Predictions,
    Rows,
    as_matrix,
    interpret,
    predict,
    raw_output,
    read_rows,
    settle_task,
    stack_outputs,
)
from ._queries import QueryNumbers, link_ends
from ._recognition import Recognition, has_wide_features, key_of_batch, settings_of, with_cheaper_features
from ._reference import changed_hyperparameters, read_reference, with_weights
from ._rows import evaluated, label_key, locate
from ._step_calls import StepCalls, Watched, method_replaced
from ._task import ExplainableTask, Task
from ._task_inference import warn_if_unlike_classes
from .stacking import RunnerName
