"""What our own small networks share: their training graphs, and their layers."""

from ._corpus import MAX_GRAPHS, MAX_TRAINING_SIZE, corpus, minibatches, training_mode
from ._layers import GCNEncoder, NodeInputs, neighbour_sum
