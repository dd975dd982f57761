"""Which of the running models is compared with which of the reference's."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, product
from typing import Literal

from ..model import Predictions, stack_outputs, task_of

Pairing = Literal["position", "average", "pairs"]


def count_pairs(pairing: Pairing, num_models: int, num_references: int) -> int:
    if pairing == "position" and num_references not in (0, 1, num_models):
        raise ValueError(
            f"`reference` has {num_references} members, and the running module {num_models}. Compare with their "
            "average or with each: `ensemble='average'` or `ensemble='pairs'`."
        )
    return num_models * max(num_references, 1) if pairing == "pairs" else num_models


def paired(
    pairing: Pairing, new: Sequence[Predictions], old: Sequence[Predictions]
) -> list[tuple[Predictions, Predictions]]:
    if pairing == "pairs":
        return list(product(new, old))
    if pairing == "average" and len(old) > 1:
        old = [replace(old[0], outputs=task_of(old[0].adapter).average(stack_outputs(old)))]
    return list(zip(new, cycle(old), strict=False))
