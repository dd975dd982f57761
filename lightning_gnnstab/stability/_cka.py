"""How alike the members' hidden representations are."""

import math
from typing import Any

import torch
from torch import Tensor

from ..numerics import wide_float
from ._member_metric import MemberMetric

MAX_COLUMNS = 8192


class LinearCKA(MemberMetric):
    """Linear centred kernel alignment (Kornblith et al. 2019, https://arxiv.org/abs/1905.00414).

    ``|Y'X|² / (|X'X| |Y'Y|)`` in the Frobenius norm on centred activations, averaged over pairs of members.
    It is accumulated from cross-products, so members times features is limited to 8,192.

    Args:
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> x = torch.tensor([[1.0, 0.0], [0.0, 2.0], [3.0, 1.0]])
        >>> LinearCKA()(torch.stack([x, 5 * x.flip(1) + 1]))
        tensor(1.)
    """

    higher_is_better = True
    rows: Tensor
    sums: Tensor
    products: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._configure("cka")
        self._add_sum("rows")
        self._add_sum("sums", real=True)
        self._add_sum("products", real=True)

    def _shapes(self, members: int, columns: int) -> dict[str, tuple[int, ...]]:
        return {"sums": (members * columns,), "products": (members * columns,) * 2}

    def update(self, activations: Tensor) -> None:
        """Add a batch of items.

        Args:
            activations: ``[members, items, features]``, from the same layer of each member.
        """
        if activations.dim() != 3 or len(activations) < 2:
            raise ValueError(
                "`activations` must be [members, items, features] with at least two members; got "
                f"{list(activations.shape)}."
            )
        self._check_resampled_axis(activations)
        members, items, features = activations.shape
        if members * features > MAX_COLUMNS:
            raise ValueError(
                f"`activations` has {members} members of {features} features, and the product is limited to "
                f"{MAX_COLUMNS}. Pass fewer members."
            )
        self._fix_layout(members, features, False, activations.device)
        flat = activations.detach().transpose(0, 1).flatten(1).to(wide_float(activations.device))
        self._accumulate("rows", torch.tensor(items, device=flat.device))
        self._accumulate("sums", flat.sum(0))
        with torch.autocast(flat.device.type, enabled=False):
            self._accumulate("products", flat.t() @ flat)

    def compute(self) -> Tensor:
        """The similarity over all items since ``reset``.

        Returns:
            A scalar in [0, 1]; 1 if the members differ by rotation, scale and shift alone. NaN before any update.
        """
        members, features, _ = self.layout.tolist()
        if not members:
            return torch.tensor(math.nan, device=self.device)
        centred = self.products - self.sums.outer(self.sums) / self.rows
        norms = centred.view(members, features, members, features).square().sum((1, 3))
        pairs = norms / norms.diag().outer(norms.diag()).sqrt()
        rows, columns = torch.triu_indices(members, members, 1, device=pairs.device)
        return pairs[rows, columns].mean().to(torch.get_default_dtype())
