"""Stock Flax layers in a plain `jit` loop. The tests also hold hpcnas's fast paths against this network."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.throughput.workload import Images, muon_direction, rates, slices
from hpcnas.architecture import Architecture, Task, blocks
from hpcnas.training.network import BlockModule
from hpcnas.training.recipes import MUON_MOMENTUM

ACTIVATIONS = {
    "relu": nn.relu,
    "leaky_relu": partial(nn.leaky_relu, negative_slope=0.1),
    "tanh": nn.tanh,
    "sigmoid": nn.sigmoid,
    "hard_sigmoid": lambda x: jnp.clip(0.2 * x + 0.5, 0, 1),
    "gelu": partial(nn.gelu, approximate=False),
    "silu": nn.silu,
    "linear": lambda x: x,
}


def tile_max(x, tile):
    return nn.max_pool(
        x, tile, tile, [(0, -side % size) for side, size in zip(x.shape[1:3], tile, strict=True)]
    )


def parts_of(block, x):
    """Returns the parts that a `shared` block cuts the maps into, as one batch."""
    grid, (height, width, _) = block.grid(x.shape[1:]), block.part(x.shape[1:])
    parts = [x[:, : grid[0] * height, : grid[1] * width]]
    for axis, cuts in enumerate(grid, 1):
        parts = [piece for part in parts for piece in jnp.split(part, cuts, axis)]
    return jnp.concatenate(parts)


class StockNetwork(nn.Module):
    architecture: Architecture
    task: Task
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x, training):
        for position, layer in enumerate(self.architecture.layers):
            x = self.layer(layer, x, str(position), training)
        return self.layer(blocks.Dense(self.task.classes, "linear"), x, "output", training).astype("float32")

    def layer(self, layer, x, name, training):
        convolution = partial(nn.Conv, dtype=self.dtype, name=name)
        match layer:
            case blocks.Conv(filters, k, stride, pad, act):
                return ACTIVATIONS[act](convolution(filters, (k, k), stride, pad.upper())(x))
            case blocks.ConvBn(filters, k, stride, pool, dilation, groups, act):
                x = convolution(
                    filters,
                    (k, k),
                    stride,
                    use_bias=False,
                    kernel_dilation=dilation,
                    feature_group_count=groups,
                )(x)
                x = self.layer(blocks.MaxPool(pool), x, name, training) if pool > 1 else x
                return ACTIVATIONS[act](self.layer(blocks.BatchNorm(), x, name, training))
            case blocks.Conv1d(filters, k, _, pool):
                x = tile_max(convolution(filters, layer.window(k), use_bias=False)(x), layer.window(pool))
                return nn.relu(self.layer(blocks.BatchNorm(), x, name, training))
            case blocks.RegionMax():
                return tile_max(x, layer.tile(x.shape[1:]))
            case blocks.Fold():
                return layer.forward(None, x, training)  # it only moves values
            case blocks.Shared(body, _, merge):
                count, y = math.prod(layer.grid(x.shape[1:])), parts_of(layer, x)
                for place, inner in enumerate(body.blocks):
                    y = self.layer(inner, y, f"{name}_{place}", training)
                results = jnp.split(y, count)
                return sum(results) if merge == "sum" else jnp.concatenate(results, -1)
            case blocks.DenseBn(units, rate):
                x = nn.Dense(units, use_bias=False, dtype=self.dtype, name=name)(x.reshape(len(x), -1))
                x = nn.relu(self.layer(blocks.BatchNorm(), x, name, training))
                return self.layer(blocks.Dropout(rate), x, name, training)
            case blocks.Residual():
                half = layer.half(x.shape[1:])
                return x + self.layer(half, self.layer(half, x, name + "a", training), name + "b", training)
            case blocks.MaxPool(size, stride, pad):
                return nn.max_pool(x, (size, size), (stride, stride), pad.upper())
            case blocks.AvgPool(size, stride, pad):
                return nn.avg_pool(x, (size, size), (stride, stride), pad.upper(), count_include_pad=False)
            case blocks.GlobalAvgPool():
                return x.mean((1, 2))
            case blocks.Flatten():
                return x.reshape(len(x), -1)
            case blocks.BatchNorm():
                return nn.BatchNorm(not training, momentum=0.9, dtype=self.dtype, name=f"{name}_norm")(x)
            case blocks.Dropout(rate):
                return nn.Dropout(rate, deterministic=not training)(x)
            case blocks.Dense(units, act, rate):
                x = ACTIVATIONS[act](nn.Dense(units, dtype=self.dtype, name=name)(x.reshape(len(x), -1)))
                return self.layer(blocks.Dropout(rate), x, name, training)
        return BlockModule(layer, name=name)(x, training)  # without tuned kernels, it is plain Flax


def optimiser(recipe, steps):
    table = jnp.array(rates(recipe, steps))
    if recipe.optimiser == "rmsprop":
        return optax.rmsprop(recipe.lr, eps=1e-7, eps_in_sqrt=False)
    if recipe.optimiser == "adam":
        return optax.adam(recipe.lr, eps=1e-7)

    def orthogonalise(update, _):
        return muon_direction(update.reshape(-1, update.shape[-1])).reshape(update.shape)

    def label(path, weight):
        return "muon" if weight.ndim > 1 and path[0].key != "output" else "adam"

    muon = optax.chain(
        optax.trace(MUON_MOMENTUM, nesterov=True), optax.stateless_with_tree_map(orthogonalise)
    )
    return optax.chain(
        optax.partition(
            {"muon": muon, "adam": optax.scale_by_adam()}, partial(jax.tree.map_with_path, label)
        ),
        optax.add_decayed_weights(recipe.wd, partial(jax.tree.map, lambda weight: weight.ndim > 1)),
        optax.scale_by_learning_rate(lambda step: table[step]),
    )


def contender(data, recipe, steps, gpu):
    images = Images(data, recipe, steps)
    jax.block_until_ready(jnp.ones((8, 8)) @ jnp.ones((8, 8)))

    def train(architecture, stepped):
        model = StockNetwork(architecture, images.task, "bfloat16" if gpu else "float32")
        descent = optimiser(recipe.overridden(architecture.learning), steps)

        @jax.jit
        def start(x):
            variables = model.init(jax.random.key(0), x, False)
            return variables["params"], variables.get("batch_stats", {}), descent.init(variables["params"])

        @partial(jax.jit, donate_argnums=0)
        def step(state, x, y, number):
            params, stats, memory = state

            def loss(params):
                variables, noise = {"params": params, "batch_stats": stats}, jax.random.key(number)
                logits, changed = model.apply(variables, x, True, rngs=noise, mutable="batch_stats")
                targets = optax.smooth_labels(nn.one_hot(y, images.task.classes), recipe.smoothing)
                return optax.softmax_cross_entropy(logits, targets).mean(), changed["batch_stats"]

            gradients, stats = jax.grad(loss, has_aux=True)(params)
            updates, memory = descent.update(gradients, memory, params)
            return optax.apply_updates(params, updates), stats, memory

        state = start(images.x[: recipe.batch])
        for number, part in enumerate(slices(len(images.x), recipe.batch)):
            state = step(state, images.x[part], images.y[part], number)
            stepped(partial(jax.block_until_ready, state))
        answer = jax.jit(lambda variables, x: model.apply(variables, x, False).argmax(1))
        variables = {"params": state[0], "batch_stats": state[1]}
        padded = np.concatenate([images.val_x, images.val_x[: -len(images.val_x) % recipe.batch]])
        answers = np.concatenate(
            [answer(variables, padded[part]) for part in slices(len(padded), recipe.batch)]
        )
        return np.mean(answers[: len(images.val_y)] == images.val_y)

    return train
