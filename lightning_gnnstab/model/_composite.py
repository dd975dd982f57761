"""A model that is made of whole models, each of which is called in its own way."""

from typing import Any

from torch import Tensor, nn

from ._adapter import ModelAdapter


class Composite(nn.Module):
    """The adapter goes to each of its ``models``, and not to its own ``forward``."""

    models: nn.ModuleList

    def _raw_output(self, adapter: ModelAdapter, data: Any) -> Tensor:
        """``[rows, columns]`` on the adapter's scale."""
        raise NotImplementedError

    def _takes_whole_batch(self) -> bool:
        """Whether an adapter's ``forward`` calls one of the models, and may read any attribute."""
        raise NotImplementedError


def whole_models_in(model: nn.Module) -> list[nn.Module]:
    """Those that the composites anywhere in this model run side by side."""
    parts = [part for module in model.modules() if isinstance(module, Composite) for part in module.models]
    return [part for part in parts if not isinstance(part, Composite)]


def check_single_network(model: nn.Module, reader: str, reads: str) -> None:
    if len(whole_models_in(model)) > 1:
        raise ValueError(
            f"{reader} reads {reads}, and an average has one in each member. Explain a member, or use an explainer "
            "that masks or deletes edges, such as 'gnnexplainer' or 'cxplain'."
        )
