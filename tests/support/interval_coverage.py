"""How often the interval of ``compare_stability`` holds the true difference. Run it for the manual's table."""

import torch

from lightning_gnnstab.study import compare_stability
from support.decided import alerts, ranked, regressed

ITEMS, NOISE_A, NOISE_B = 500, 0.5, 0.7
TASKS = {
    "disagreement": lambda outputs: alerts(outputs.sigmoid()),
    "positive_overlap": lambda outputs: alerts((outputs - 2.5).sigmoid(), thresholds=(0.2,)),
    "mae": regressed,
    "top_k_overlap": lambda outputs: ranked(outputs, torch.arange(ITEMS) // 50, 10),
}


def simulate(measure, members_a, members_b, runs):
    """The shares of runs that cover the truth, that find the difference, and whose own two intervals lie apart."""
    generator = torch.Generator().manual_seed(0)
    signal = torch.randn(ITEMS, generator=generator)

    def ensemble(members, noise):
        """Seeds differ in how noisy they are, by up to 30% either way."""
        level = noise * (0.7 + 0.6 * torch.rand(members, 1, generator=generator))
        return TASKS[measure](signal + level * torch.randn(members, ITEMS, generator=generator))

    found = [compare_stability(ensemble(members_a, NOISE_A), ensemble(members_b, NOISE_B)) for _ in range(runs)]
    assert {each.measure for each in found} == {measure}
    truth = sum(each.mean for each in found) / runs  # a mean over pairs is unbiased
    sides = [(each.a[measure], each.b[measure]) for each in found]
    return (
        sum(each.low <= truth <= each.high for each in found) / runs,
        sum(each.steadier == "a" for each in found) / runs,
        sum(a.high < b.low or b.high < a.low for a, b in sides) / runs,
    )


if __name__ == "__main__":
    for measure in TASKS:
        for members in ((3, 3), (5, 5), (10, 10), (4, 12)):
            print(measure, members, *(f"{share:.1%}" for share in simulate(measure, *members, runs=1000)), flush=True)
