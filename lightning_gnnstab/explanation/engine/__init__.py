"""Running a model on perturbed copies of graphs: samplers say what changes, and an executor runs the copies."""

from ._batch import ExplainedBatch, Importances
from ._choice import Choice, Entry, OutputForm
from ._data_set import forward_passes
from ._donor_draws import donor_ways
from ._evaluation import Outcomes, Perturbations, evaluate
from ._executor import OODLoss
from ._forward_pass import ExplainedClass, ForwardPass, forward_pass
from ._merging import Asked, merged_passes
from ._samplers import (
    balanced,
    blocks_per_round,
    enumerated,
    every_subset,
    free_units,
    num_subsets,
    numbers_of,
    standard_error,
    uniform_by_graph,
    with_every_donor,
)
from ._stacking import check_nodes_can_go
from ._stateless import refusal_of_state
from ._ties import despite_ties
