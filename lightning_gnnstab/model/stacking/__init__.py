"""Running the code of one member for many members at once, or saying why that would be wrong."""

from ._check import GRADIENT, Outcome, SameNoise, Schedule, differences, rounding_in, shake
from ._groups import Groups, RunnerName, slower_reason
from ._layer import Column, is_metric
from ._per_member import Deferred, Stacked, capture, of_all_members, of_member
from ._refusal import CannotStack, NotBuiltYet
from ._stack import MemberStack, StackedCall
from ._stand_ins import MetricStandIn, Unreadable
from ._trial import Trial, named_parts
