"""The formulas: from tensors of predictions to sums over items, and from those to measures and intervals."""

from ._change import FLIPS, LOG_KEYS, change_means, change_sums, change_terms, changes_in, differ
from ._classes import (
    UNLABELLED,
    check_thresholds_fit,
    class_labels,
    is_positive,
    likeliest,
    likeliest_in_columns,
    log_probabilities,
    probabilities,
)
from ._classification import (
    MEASURES,
    applicable_measures,
    mean_measures,
    pair_values,
    summarize,
    warn_if_threshold_is_unused,
)
from ._groups import groups_by, places_by, quantile_groups, range_in_words
from ._inputs import MAX_MEMBERS, ClassScores, InputFormat, Preds, Threshold, pair_of, read_predictions
from ._overlap import (
    positive_overlap,
    positive_values,
    read_positives,
    read_rankings,
    shared_counts,
    top_k_flags,
    top_k_overlap,
    top_k_values,
    warn_if_all_are_listed,
)
from ._ratios import estimate_ratio, estimates_by_jackknife
from ._regression import (
    REAL_SUMS,
    RegressionTally,
    regression_means,
    regression_metrics,
    regression_values,
    tally_regression,
)
from ._summary import HIGHER_IS_STEADIER, Estimates, PairValues, StabilitySummary, Sums, jackknife_variance, merged
from ._tally import FLOAT_SUMS, Tally, positives, tally
