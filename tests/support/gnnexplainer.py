"""A GNNExplainer that is quickly done."""

from contextlib import contextmanager
from unittest.mock import patch

from lightning_gnnstab.explanation import GNNExplainer


@contextmanager
def short_gnnexplainer():
    """Make five epochs the default of ``GNNExplainer``, for a test that needs its masks but not good ones."""
    with patch.object(GNNExplainer.__init__, "__defaults__", (5, *GNNExplainer.__init__.__defaults__[1:])):
        yield
