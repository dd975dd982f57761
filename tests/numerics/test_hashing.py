import pytest
import torch

from lightning_gnnstab.numerics import mix, uniform


def test_the_hash_is_splitmix64():
    # The generator's published first outputs for the seed 0.
    outputs = [value % 2**64 for value in mix(torch.tensor([1, 2]), 0).tolist()]
    assert outputs == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    assert float(uniform(mix(torch.arange(10_000), 5)).mean()) == pytest.approx(0.5, abs=0.01)
