"""Turns the user's limits into a space's. For latency, that takes timing some networks."""

import math
from functools import lru_cache
from itertools import islice
from random import Random

import numpy as np

from hpcnas import strategies
from hpcnas.architecture import Architecture, Shape, Task
from hpcnas.architecture.blocks import Block
from hpcnas.config.settings import Settings
from hpcnas.data import Dataset
from hpcnas.errors import InputError
from hpcnas.model import latency
from hpcnas.planning.policy import Policy
from hpcnas.spaces import Limits, Space
from hpcnas.training.recipes import Recipe
from hpcnas.workflow.trained import card_for

_MARGIN = 0.95  # of the limit, for the noise of timing
_SIZES = (0.03, 0.15, 0.6, 2)  # of the space's limit on FLOPs: the sizes of the networks that are timed first
_SAMPLES_A_SIZE = 3
_ROUNDS = 6  # of correcting the estimates with networks near the limit
_COVERED = 0.75  # the share of the timed networks whose latency the estimate does not fall short of


def limits_for(settings: Settings, data: Dataset, recipe: Recipe, space_type: type[Space]) -> Limits:
    """Returns the limits of a search, with a timer that is fitted to this machine if it needs one."""
    cost = settings.pareto_cost or "params"
    if settings.pareto_cost and not settings.pareto:
        raise InputError("--pareto-cost says what --pareto trades accuracy against: give both")
    limits = Limits(settings.max_params, settings.max_flops, settings.max_layers, pareto_cost=cost)
    if not settings.max_latency and cost != "latency":
        return limits
    latency.require_extra()
    timer = OnnxTimer(data, recipe)
    timer.learn_from(_samples(space_type, timer.task, limits))
    limits = limits._replace(timer=timer, latency_s=settings.max_latency and _MARGIN * settings.max_latency)
    if limits.latency_s:
        _correct_near_limit(timer, space_type, limits)
    return limits


class OnnxTimer:
    """Measures latency in onnxruntime, and estimates it from what each layer computes and moves.

    A strategy weighs hundreds of networks for each proposal, and only an estimate is quick enough for that.
    """

    def __init__(self, data: Dataset, recipe: Recipe) -> None:
        self.task, self._data, self._recipe = Task.of(data), data, recipe
        self.measured: dict[tuple[tuple[Block, ...], int], float] = {}  # by layers and views of an image
        self._costs = np.zeros(0)  # the seconds for a unit of each kind of work
        self.layer_s = lru_cache(1 << 16)(self._layer_s)

    def measure(self, architecture: Architecture) -> float:
        """Times the network with random weights, once."""
        key = architecture.layers, architecture.learning.tta or 1
        if key not in self.measured:
            card = card_for(str(architecture), self._data, self._recipe)
            self.measured[key] = latency.measure(card, _random_weights(architecture, self.task))
        return self.measured[key]

    def learn_from(self, networks: list[Architecture], caution: float = 1) -> None:
        """Times these too, and fits the estimates to all, by least squares of their relative errors."""
        from scipy.optimize import nnls

        for network in networks:
            self.measure(network)
        work = np.array(
            [views * self._work(layers) / seconds for (layers, views), seconds in self.measured.items()]
        )
        units = work.max(0).clip(min=1)
        costs = nnls(work / units, np.ones(len(work)))[0] / units
        self._costs = caution * costs / np.quantile(work @ costs, 1 - _COVERED)
        self.layer_s.cache_clear()

    def most_flops(self, seconds: float) -> float:
        """Goes by the timed network that did most FLOPs a second, and allows for a somewhat better one."""
        speeds = (
            views * Architecture(layers).cost(self.task).flops / own
            for (layers, views), own in self.measured.items()
        )
        return 1.2 * max(speeds) * seconds

    def _layer_s(self, layer: Block, shape: Shape) -> float:
        return float(self._costs @ self._work_of(layer, shape))

    def _work(self, layers: tuple[Block, ...]) -> np.ndarray:
        return np.sum(
            [self._work_of(*placed[:2]) for placed in Architecture(layers).place(self.task)], axis=0
        )

    def _work_of(self, layer: Block, shape: Shape) -> np.ndarray:
        """Counts a layer's work by kind. It asks only what every block can answer."""
        flops, values = layer.flops(shape), math.prod(shape) + math.prod(layer.output(shape))
        area, channels, made, pooled, ragged = float(math.prod(shape[:-1])), shape[-1], 0.0, 0.0, 0.0
        for size, stride, filters in layer.footprints(shape):
            area /= stride**2
            made += area * filters
            pooled += 0 if filters or size == 1 else area * channels * size**2
            # Vector units work on blocks of channels, and pad or give up on a block that is not full.
            ragged += (
                area * size**2 * (_padded(channels) * _padded(filters) - channels * filters) * (channels > 3)
            )
            channels = filters or channels
        is_first = shape == self.task.shape
        on_maps = flops * (len(shape) == 3 and layer.family != "dense")
        on_few_channels = flops * (layer.family == "convolution" and shape[-1] < 8)
        return np.array(
            [
                1,
                is_first,
                on_maps,
                flops - on_maps,
                on_few_channels,
                layer.params(shape),
                values,
                made,
                pooled,
                ragged,
            ]
        )


def _random_weights(architecture: Architecture, task: Task) -> dict[str, np.ndarray]:
    """Draws weights that keep values near 1, since a CPU is slower on numbers that are nearly zero."""
    from hpcnas.training.variables import Variables  # it only traces, so JAX takes no device

    random, weights = np.random.default_rng(0), {}
    for name, variable in Variables(architecture, task).all.items():
        values = random.random(variable.shape, np.float32)
        is_kernel = len(variable.shape) > 1
        weights[name] = (
            (values - 0.5) * 4 / math.prod(variable.shape[:-1]) ** 0.5 if is_kernel else values + 0.5
        )
    return weights


def _padded(channels: int) -> int:
    return 16 * math.ceil(channels / 16)


def _samples(space_type: type[Space], task: Task, limits: Limits) -> list[Architecture]:
    """Draws networks of the space, of many sizes if its networks can be sized."""
    random, space, found = Random(0), space_type(task, limits), []
    for size in _SIZES:
        sized = space_type(task, limits._replace(flops=size * space.max_flops)) if space.sizable else space
        drawn = (sized.canonical(sized.sample(random)) for _ in range(50 * _SAMPLES_A_SIZE))
        found += [*sized.starting_networks()[:1], *islice(filter(sized.admits, drawn), _SAMPLES_A_SIZE)]
    return found or [Architecture(())]


def _correct_near_limit(timer: OnnxTimer, space_type: type[Space], limits: Limits) -> None:
    """Times the networks that the search will start from, until the first of them surely keeps the limit."""
    assert limits.latency_s
    caution = 1.0
    for turn in range(_ROUNDS):
        # Under a loose limit, the search's networks are far smaller than it allows.
        flops = limits.flops or Policy.most_size * space_type(timer.task, Limits()).max_flops
        starting = space_type(timer.task, limits._replace(flops=flops)).starting_networks()[:3]
        if not starting or (turn and limits.is_fast_enough(starting[0])):
            break
        caution *= 1.08 if turn else 1
        timer.learn_from(starting, caution)
    if not strategies.create("random", space_type(timer.task, limits), Random(0), {}).ask(1):
        raise InputError(
            "no network of this space fits --max-latency and the other limits: "
            f"the quickest that was timed here takes {1000 * min(timer.measured.values()):.2g} ms"
        )
