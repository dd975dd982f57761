"""A VGAE that is quickly trained."""

from contextlib import contextmanager
from unittest.mock import patch

from lightning_gnnstab import fit_ood


@contextmanager
def short_vgae():
    """Make one epoch the default of ``fit_ood``, for a test that needs a fitted VGAE but not a good one."""
    with patch.dict(fit_ood.__kwdefaults__, epochs=1):
        yield
