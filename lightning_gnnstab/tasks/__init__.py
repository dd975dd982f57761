"""What a model's output means. A task is one file, with its way of reading, its measures and its words."""

from ._answers import Answers, Decision, TaskName
from ._classification import MASKED, Classification
from ._ranking import DEFAULT_TOP_K, Ranking
from ._regression import Regression
from ._task import TASKS, Measure, Task, task_for
