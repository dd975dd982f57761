"""Several explainers or members on the same items: tables, agreement, consensus and drawings."""

from ._agreement import ExplanationAgreement, explanation_agreement, table_and_agreement
from ._comparison import compare_explainers, truth_scores
from ._consensus import Consensus, explain_consensus
from ._consistency import rank_consistency, recall_ladder
from ._drawing import Chosen, Draughtsman, Drawing, keep_extremes
from ._table import RANDOM_ROW, ExplainerTable, lifts_by_member, values_by_member
