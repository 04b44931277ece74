"""Cheap known rewards, and a search that uses them in place of training."""

import math
from random import Random

from hpcnas import strategies
from hpcnas.architecture import Task
from hpcnas.architecture.blocks import BatchNorm, Conv, Dense, Pool
from hpcnas.spaces import SPACES, Limits
from hpcnas.strategies import Evaluation

TASK = Task((32, 32, 3), 10)
_TRAINS = {1e-2: 0.45, 1e-3: 1.0, 1e-4: 0.75, 1e-5: 0.25}


def make(name, space="metabuilder", seed=0, limits=None, **options):
    return strategies.create(name, SPACES[space](TASK, limits or Limits()), Random(seed), options)


def accuracy(architecture):
    """Resembles one epoch on CIFAR-10, from 0.1 to 0.7. Six of the ten learning rates train nothing.

    It likes three wide convolutions, a batch norm, a last map near 4x4, small windows and few dense layers.
    """
    layers = architecture.layers
    convs = [each for each in layers if isinstance(each, Conv)]
    side = min(each.output[0] for each in architecture.place(TASK) if len(each.output) == 3)
    quality = (1 + math.log2(min(each.filters for each in convs))) / 7
    quality *= 1 - 0.1 * abs(len(convs) - 3)
    quality *= 1 - 0.15 * abs(math.log2(side / 4))
    quality *= math.prod(1 - 0.02 * (each.k - 3) for each in convs)
    quality *= math.prod(1 - 0.02 * (each.size - 2) for each in layers if isinstance(each, Pool))
    quality *= 0.95 ** sum(isinstance(each, Dense) for each in layers)
    quality *= 1 if BatchNorm() in layers else 0.85
    return 0.1 + 0.6 * max(quality, 0) * _TRAINS.get(architecture.learning.lr, 0)


def search(strategy, reward, trials, workers=1):
    """The evaluations in their order."""
    done = []
    while len(done) < trials:
        batch = [Evaluation(each, reward(each)) for each in strategy.ask(min(workers, trials - len(done)))]
        assert batch
        strategy.tell(batch)
        done += batch
    return done
