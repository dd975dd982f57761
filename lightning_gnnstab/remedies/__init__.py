"""Trying the remedies for churn, and choosing one."""

from ._stabilization import Remedy, Stabilization
from ._stabilize import stabilize
