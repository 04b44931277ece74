"""Keras 3 `fit`, on its JAX back end."""

import keras
from keras import layers as k
from keras import ops

from benchmarks.throughput.workload import Images, muon_direction, rates
from hpcnas.architecture import blocks
from hpcnas.training.recipes import MUON_MOMENTUM

ACTIVATIONS = {
    "leaky_relu": lambda x: ops.leaky_relu(x, 0.1),
    "hard_sigmoid": lambda x: ops.clip(0.2 * x + 0.5, 0, 1),
}


def tile_max(x, tile):
    """Keras's "same" padding would centre the tiles, which gives the same shape at the same cost."""
    return k.MaxPool2D(tile, padding="same")(x) if tile != (1, 1) else x


def shared_over_parts(block, x):
    (rows, columns, groups), part = block.grid(x.shape[1:]), block.part(x.shape[1:])
    entering = keras.Input(part)
    y = apply(block.body, entering)
    body, (height, width, channels) = keras.Model(entering, y), part
    results = [
        body(x[:, top : top + height, left : left + width, first : first + channels])
        for top in range(0, rows * height, height)
        for left in range(0, columns * width, width)
        for first in range(0, groups * channels, channels)
    ]
    return k.Add()(results) if block.merge == "sum" else k.Concatenate()(results)


def apply(layer, x, name=None):
    match layer:
        case blocks.Conv(filters, size, stride, pad, act):
            return k.Conv2D(filters, size, stride, pad, activation=ACTIVATIONS.get(act, act))(x)
        case blocks.ConvBn(filters, size, stride, pool, dilation, groups, act):
            # Keras refuses a stride with a dilation, so a dense kernel of the same span stands in.
            size, dilation = (layer.span, 1) if stride > 1 else (size, dilation)
            x = k.Conv2D(
                filters, size, stride, "same", dilation_rate=dilation, groups=groups, use_bias=False
            )(x)
            return k.Activation(act)(apply(blocks.BatchNorm(), k.MaxPool2D(pool)(x) if pool > 1 else x))
        case blocks.Chain(inner):
            for block in inner:
                x = apply(block, x)
            return x
        case blocks.Depthwise(size):
            return k.ReLU()(
                apply(blocks.BatchNorm(), k.DepthwiseConv2D(size, padding="same", use_bias=False)(x))
            )
        case blocks.Attention(heads):
            normal = apply(blocks.LayerNorm(), x)
            return x + k.MultiHeadAttention(heads, x.shape[-1] // heads)(normal, normal)
        case blocks.SkipConnection():
            return x + apply(layer.branch(x.shape[1:]), x)
        case blocks.Branches(left, right):
            return k.Concatenate()([apply(left, x), apply(right, x)])
        case blocks.SqueezeExcite():
            return x * k.Reshape((1, 1, -1))(apply(layer.gate(x.shape[1:]), x))
        case blocks.Mixer():
            rows = k.Permute((2, 1))(k.Reshape((-1, x.shape[-1]))(x))
            return x + k.Reshape(x.shape[1:])(k.Permute((2, 1))(k.Dense(rows.shape[-1], "relu")(rows)))
        case blocks.LayerNorm(over):
            return k.LayerNormalization(
                [3] if over == "channels" else [1, 2], 1e-5, center=False, scale=False
            )(x)
        case blocks.Resize(height, width):
            return k.Resizing(height, width, antialias=True)(x)
        case blocks.Conv1d(filters, size, _, pool):
            x = k.Conv2D(filters, layer.window(size), padding="same", use_bias=False)(x)
            return k.ReLU()(apply(blocks.BatchNorm(), tile_max(x, layer.window(pool))))
        case blocks.RegionMax():
            return tile_max(x, layer.tile(x.shape[1:]))
        case blocks.Fold(side):
            return k.Reshape(layer.output(x.shape[1:]))(k.Permute((2, 1, 3))(x) if side == "height" else x)
        case blocks.Shared():
            return shared_over_parts(layer, x)
        case blocks.DenseBn(units, rate):
            x = apply(blocks.BatchNorm(), k.Dense(units, use_bias=False)(k.Flatten()(x)))
            return apply(blocks.Dropout(rate), k.ReLU()(x))
        case blocks.Residual():
            half = layer.half(x.shape[1:])
            return x + apply(half, apply(half, x))
        case blocks.MaxPool(size, stride, pad):
            return k.MaxPool2D(size, stride, pad)(x)
        case blocks.AvgPool(size, stride, pad):
            return k.AvgPool2D(size, stride, pad)(x)
        case blocks.GlobalAvgPool():
            return k.GlobalAvgPool2D()(x)
        case blocks.Flatten():
            return k.Flatten()(x)
        case blocks.BatchNorm():
            return k.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)
        case blocks.Dropout(rate):
            return k.Dropout(rate)(x) if rate else x
        case blocks.Dense(units, act, rate):
            x = k.Dense(units, ACTIVATIONS.get(act, act), name=name)(k.Flatten()(x))
            return apply(blocks.Dropout(rate), x)


class Muon(keras.optimizers.AdamW):
    """Muon on hidden kernels, flattened to matrices, and AdamW on the rest."""

    def update_step(self, gradient, variable, learning_rate):
        if len(variable.shape) == 1 or "output" in variable.path:
            return super().update_step(gradient, variable, learning_rate)
        momentum = self._momentums[self._get_variable_index(variable)]
        self.assign(momentum, MUON_MOMENTUM * momentum + gradient)
        direction = muon_direction((gradient + MUON_MOMENTUM * momentum).reshape(-1, variable.shape[-1]))
        return self.assign_sub(variable, learning_rate * direction.reshape(variable.shape))


class Table(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, values):
        self.values = ops.array(values)

    def __call__(self, step):
        return ops.take(self.values, step)


def optimiser(recipe, steps):
    if recipe.optimiser != "muon":
        return {"rmsprop": keras.optimizers.RMSprop, "adam": keras.optimizers.Adam}[recipe.optimiser](
            recipe.lr
        )
    muon = Muon(Table(rates(recipe, steps)), weight_decay=recipe.wd)
    muon.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return muon


def contender(data, recipe, steps, gpu):
    images = Images(data, recipe, steps)
    targets = keras.utils.to_categorical(images.y, images.task.classes).astype("float32")
    keras.mixed_precision.set_global_policy("mixed_bfloat16" if gpu else "float32")
    ops.convert_to_numpy(ops.ones((8, 8)) @ ops.ones((8, 8)))

    def train(architecture, stepped):
        x = inputs = keras.Input(images.task.shape)
        for layer in architecture.layers:
            x = apply(layer, x)
        model = keras.Model(inputs, apply(blocks.Dense(images.task.classes, "linear"), x, "output"))
        loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=recipe.smoothing)
        model.compile(optimiser(recipe.overridden(architecture.learning), steps), loss)
        note = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda _, logs: stepped(lambda: float(logs["loss"]))
        )
        model.fit(images.x, targets, recipe.batch, shuffle=False, verbose=0, callbacks=[note])
        return (model.predict(images.val_x, recipe.batch, verbose=0).argmax(1) == images.val_y).mean()

    return train
