"""Reading a user's set of models."""

from collections.abc import Iterable

from torch import nn

from ._isolation import unwrap


def members_of(ensemble: nn.Module | Iterable[nn.Module]) -> list[nn.Module]:
    """Those of an ``EnsembleModule``, or of a list of modules."""
    members = getattr(unwrap(ensemble), "members", ensemble) if isinstance(ensemble, nn.Module) else ensemble
    if isinstance(members, nn.Module) and not isinstance(members, nn.ModuleList):
        raise TypeError(f"Expected an EnsembleModule or a list of modules; got one {type(ensemble).__name__}.")
    listed = list(members)
    if len(listed) < 2:
        raise ValueError(f"At least two members are needed; got {len(listed)}.")
    return listed
