import pytest
import torch

from lightning_gnnstab.numerics import Chunker

FULL = [torch.OutOfMemoryError(), MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")]


def fitting(most, error):
    def work(run):
        if run.stop - run.start > most:
            raise error
        return list(range(run.start, run.stop))

    return work


@pytest.mark.parametrize("error", FULL)
def test_chunks_halve_until_they_fit_and_stay_so(error):
    chunker = Chunker(100)
    assert chunker.map_alike(fitting(3, error), 9, 10) == [[0, 1], [2, 3], [4, 5], [6, 7], [8]]
    assert chunker.map_alike(fitting(9, error), 3, 10) == [[0, 1], [2]]


def test_elements_without_a_cost_are_split_too():
    assert Chunker(100).map(fitting(1, FULL[0]), torch.tensor([0, 1, 0])) == [[0], [1], [2]]


def test_other_errors_and_an_element_that_cannot_fit_are_raised():
    with pytest.raises(RuntimeError, match="shapes"):
        Chunker(100).map_alike(fitting(1, RuntimeError("shapes")), 4)
    with pytest.raises(MemoryError):
        Chunker(100).map_alike(fitting(0, MemoryError()), 4)
