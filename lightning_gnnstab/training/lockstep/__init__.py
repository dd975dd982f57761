"""Members that take each step in turn inside one Trainer, each as if it were alone there."""

from ._callbacks import give_each_member_its_own
from ._logs import MemberLogs, member_key
from ._optimizers import due_plateaus
from ._refusals import LOADER_HOOKS, PASSED_ON_HOOKS, WHOLE_RUN_HOOKS, check_member, check_trainer, unsupported
from ._runner import SequentialRunner
from ._trainer import TrainerView
