"""Numbers without graphs or models: ragged segments, chunks, hashes, random generators, estimates and sums."""

from ._chunks import Chunker, OutOfRoomError, is_out_of_memory, split_alike, split_by_cost
from ._estimate import Estimate, estimate_crossed, estimate_mean, t_quantile
from ._hashing import GAMMA, derive, mix, row_keys, shuffled, top_bits, uniform
from ._metric import SummedMetric
from ._precision import full_precision, rounding_of
from ._random import ONE_AT_A_TIME, forked_rng, reseed, rng_restorer, rng_state, torch_rng_state
from ._segments import (
    doubled_ranks,
    gathered_sum,
    joined,
    pointers,
    positions,
    ranges,
    ranks,
    segment_mean,
    segment_sum,
    wide_float,
)
