"""The scores, their registry, and the one loop that computes any of them."""

from ._minimum import MinimumPerturbation, check_search, fewest_changes
from ._options import MAX_SAMPLES, OOD, EdgeFill, Protect, Ratio, ScoreOptions, Weighting, takes_options, warn_unused
from ._registry import SCORE_REGISTRY, SCORES, direction, find_score, register_score
from ._robustness import ExplanationScores
from ._score import Score, Setting
from ._scorer import RANDOM_DRAWS, Scorer
