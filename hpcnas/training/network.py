"""An architecture as a Flax module. Training, prediction and users' own code all run this one definition."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jax import Array

from hpcnas.architecture import Architecture, Shape
from hpcnas.architecture.blocks import Block
from hpcnas.architecture.geometry import Padding, Size, both_sides
from hpcnas.errors import InputError
from hpcnas.training import operations
from hpcnas.training.initialisers import GLOROT_UNIFORM, ONES, ZEROS, Initialiser

Path = tuple[str, ...]  # of a variable or a submodule, within a module

MOMENTUM = 0.9  # of batch norm's running averages


class Kernels:
    """Carries out the functions of `operations` as they are written. A device may subclass it for speed."""

    def run(self, operation: Callable, *arrays: Array, **settings: Any) -> Any:
        return operation(*arrays, **settings)

    def dropout(self, module: nn.Module, x: Array, rate: float) -> Array:
        return self.run(operations.dropout, x, module.make_rng("dropout"), rate=rate)


PLAIN = Kernels()


class Network(nn.Module):
    """Maps scaled images [batch, height, width, channels] to logits [batch, classes].

    Its variables are `params` and `batch_stats`, each by layer: "0", "1" and so on, then "output".
    With `training=True` it needs a "dropout" key and mutable `batch_stats`, as Flax's own layers do.
    """

    architecture: Architecture
    classes: int
    kernels: Kernels = PLAIN

    def setup(self) -> None:
        layers = self.architecture.named_layers(self.classes)
        self.layers = [BlockModule(block, self.kernels, name=name) for name, block in layers.items()]

    def __call__(self, x: Array, training: bool = False) -> Array:
        return self.layers[-1](self.embed(x, training), training)

    def embed(self, x: Array, training: bool = False) -> Array:
        """Returns the features [batch, features] that enter the output layer."""
        for layer in self.layers[:-1]:
            x = layer(x, training)
        return operations.flatten(x)


class Moments(NamedTuple):
    """Holds each channel's mean and mean square in one batch, as a batch norm measured them."""

    mean: Array
    mean_square: Array


class BlockModule(nn.Module):
    """The Flax module of one block, whose body is the block's `forward`.

    `forward` may use any Flax layer. The methods here are those that have tuned kernels. They keep their
    weights in this module under fixed names, so a block that needs one twice makes children.
    """

    block: Block
    kernels: Kernels = PLAIN

    @nn.compact
    def __call__(self, x: Array, training: bool = False) -> Array:
        y, promised = self.block.forward(self, x, training), self.block.output(x.shape[1:])
        if y.shape != (len(x), *promised):
            raise InputError(f"{self.block} turns {x.shape} into {y.shape}, but its `output` says {promised}")
        return y.astype(x.dtype)

    @nn.nowrap
    def child(self, block: Block, name: str) -> BlockModule:
        """Returns the module of a block within this one. Calling it several times shares its weights."""
        return BlockModule(block, self.kernels, name=name)

    @nn.nowrap
    def convolve(
        self,
        x: Array,
        filters: int,
        size: Size,
        stride: int = 1,
        pad: Padding = "same",
        dilation: int = 1,
        groups: int = 1,
    ) -> Array:
        """Convolves with the weight `kernel`, and adds no bias. As many groups as channels is depthwise."""
        kernel = self._weight("kernel", GLOROT_UNIFORM, (*both_sides(size), x.shape[-1] // groups, filters))
        return self.kernels.run(operations.convolve, x, kernel, stride=stride, pad=pad, dilation=dilation)

    @nn.nowrap
    def linear(self, x: Array, units: int) -> Array:
        """Multiplies the last axis by the weight `kernel`, and adds no bias."""
        return self.kernels.run(
            operations.linear, x, self._weight("kernel", GLOROT_UNIFORM, (x.shape[-1], units))
        )

    @nn.nowrap
    def bias_and_activate(self, x: Array, act: str) -> Array:
        """Adds the weight `bias`, and applies the activation of this name."""
        return self.kernels.run(
            operations.bias_and_activate, x, self._weight("bias", ZEROS, x.shape[-1:]), act=act
        )

    @nn.nowrap
    def activate(self, x: Array, act: str) -> Array:
        """Applies the activation of this name."""
        return self.kernels.run(operations.activate, x, act=act)

    @nn.nowrap
    def batch_norm(self, x: Array, training: bool, relu: bool = False) -> Array:
        """Normalises the last axis, with the weights `scale` and `bias` and statistics `mean` and `var`."""
        shape = x.shape[-1:]
        bias, scale = self._weight("bias", ZEROS, shape), self._weight("scale", ONES, shape)
        if not training:
            mean, var = self._statistic("mean", ZEROS, shape), self._statistic("var", ONES, shape)
            return self.kernels.run(operations.normalise, x, scale, bias, mean.value, var.value, relu=relu)
        y, batch_mean, mean_square = self.kernels.run(operations.normalise_batch, x, scale, bias, relu=relu)
        # hpcnas's own training averages these over its last batches, and passes no running averages in.
        self.sow("intermediates", "moments", Moments(batch_mean, mean_square))
        if self.is_initializing() or self.has_variable("batch_stats", "mean"):
            mean, var = self._statistic("mean", ZEROS, shape), self._statistic("var", ONES, shape)
            if not self.is_initializing():
                mean.value = MOMENTUM * mean.value + (1 - MOMENTUM) * batch_mean
                var.value = MOMENTUM * var.value + (1 - MOMENTUM) * operations.variance(
                    batch_mean, mean_square
                )
        return y

    @nn.nowrap
    def max_pool(self, x: Array, size: int, stride: int, pad: Padding = "valid") -> Array:
        """Takes the largest value of each window."""
        if size == stride == 1:
            return x
        return self.kernels.run(operations.max_pool, x, size=size, stride=stride, pad=pad)

    @nn.nowrap
    def tile_max(self, x: Array, tile: tuple[int, int]) -> Array:
        """Takes the largest value of each tile of this height and width. The last tiles may be smaller."""
        return x if tile == (1, 1) else self.kernels.run(operations.tile_max, x, tile=tile)

    @nn.nowrap
    def avg_pool(self, x: Array, size: int, stride: int, pad: Padding = "valid") -> Array:
        """Takes the mean of each window, leaving padding out."""
        return self.kernels.run(operations.avg_pool, x, size=size, stride=stride, pad=pad)

    @nn.nowrap
    def global_avg_pool(self, x: Array) -> Array:
        """Takes the mean of each channel."""
        return self.kernels.run(operations.global_avg_pool, x)

    @nn.nowrap
    def flatten(self, x: Array) -> Array:
        """Returns [batch, features], in the order height, width, channel."""
        return x if x.ndim == 2 else self.kernels.run(operations.flatten, x)

    @nn.nowrap
    def dropout(self, x: Array, rate: float, training: bool) -> Array:
        """Drops this share of the values in training, and none at inference."""
        return self.kernels.dropout(self, x, rate) if training and rate and not self.is_initializing() else x

    @nn.nowrap
    def _weight(self, name: str, initialiser: Initialiser, shape: Shape) -> Array:
        if not self.is_initializing() and self.has_variable("params", name):
            return self.get_variable("params", name)  # `param` would trace the initialiser again
        self._note(name, initialiser)
        return self.param(name, initialiser.in_flax, shape)

    @nn.nowrap
    def _statistic(self, name: str, initialiser: Initialiser, shape: Shape) -> nn.Variable:
        self._note(name, initialiser)
        return self.variable("batch_stats", name, initialiser.in_flax, None, shape)

    @nn.nowrap
    def _note(self, name: str, initialiser: Initialiser) -> None:
        if self.is_initializing():  # `variables.declared` reads this, to draw the weight on the host
            self.sow("intermediates", name, initialiser)


def training_pass(
    module: nn.Module, variables: dict, x: Array, key: Array
) -> tuple[Array, dict[Path, Moments], dict[Path, Array]]:
    """Applies a module in training, with a raw key of two uint32.

    Returns its output, the moments that each tuned batch norm saw, and the new `batch_stats`.
    """
    mutable = ["batch_stats", "intermediates"]
    rngs = {"dropout": jax.random.wrap_key_data(key)}
    y, changed = module.apply(variables, x, True, rngs=rngs, mutable=mutable)
    moments = {
        path[:-1]: seen[0] if len(seen) == 1 else jax.tree.map(lambda *calls: jnp.stack(calls).mean(0), *seen)
        for path, seen in sown(changed, Moments).items()
    }
    return y, moments, flatten_dict(changed.get("batch_stats", {}))  # type: ignore[return-value]


def sown(variables: Any, kind: type) -> dict[Path, tuple]:
    """Returns the values of one type that a module has recorded, one for each call."""
    recorded = flatten_dict(variables.get("intermediates", {}))
    return {
        path: calls
        for path, calls in recorded.items()
        if isinstance(calls, tuple) and isinstance(calls[0], kind)
    }
