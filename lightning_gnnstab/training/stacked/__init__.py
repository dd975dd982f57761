"""Lock-step members that take a step all at once."""

from ._runner import StackedRunner
