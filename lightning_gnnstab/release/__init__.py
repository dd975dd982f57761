"""What a candidate answers differently from a release, and limits on that."""

from ._change import ChangeSummary, change_values, quality_of, sums_of_changes
from ._comparison import ReleaseComparison, SeedNoise
from ._gate import check_release
from ._history import ReleaseHistory, release_history
from ._hold_back import hold_back
from ._holding import one_budget
from ._limits import (
    MIN_GROUP_SIZE,
    Limit,
    Verdict,
    beside_noise,
    budget_name,
    keeps,
    limits_in,
    read_group_limits,
    worst_group,
)
from ._matching import flips_in, noise_in
from ._release import compare_release, record_predictions
from ._sides import tables_read, warn_if_numbered
