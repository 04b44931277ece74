"""A search space of small networks."""

from hpcnas.architecture.blocks import ConvBn, Dense, MaxPool
from hpcnas.spaces import Space


class Shallow(Space):
    default_layers = 4  # the output layer counts
    learning_rates = (0.01, 0.02)
    vocabulary = (ConvBn(4), ConvBn(8, k=1), MaxPool(2), Dense(16))
