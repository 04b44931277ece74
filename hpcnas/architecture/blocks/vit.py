"""`vit(depth,taps=1,pool=token_mean,tune=0,fourier=0,width=384,heads=6,hidden=1536,patch=14,grid=37,rank=0)`"""

import math
from collections.abc import Sequence
from typing import Any, Literal

from hpcnas.architecture.activations import ACTIVATIONS
from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.blocks.backbone import MAX_DEPTH, Backbone
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import MAX_WINDOW, Shape, slide
from hpcnas.errors import InputError

_CUBIC = -0.75  # the parameter of PyTorch's bicubic kernel
_ADAPTERS = ("down", "up")


class VisionTransformer(Backbone):
    """A vision transformer (Dosovitskiy et al., 2021). The defaults are those of DINOv2's small one.

    Its stages are the patch embedding and the encoder layers. With a `rank`, the tuned layers stay as they
    are, and train a low-rank adapter of their queries, keys and values (Hu et al., 2022).
    """

    word = "vit"

    depth: int = gene(1, MAX_DEPTH, always_written=True)
    pool: Literal["token", "mean", "token_mean", "token_mean_max"] = "token_mean"  # type: ignore[assignment]
    width: int = gene(3, 8192, default=384)
    heads: int = gene(1, 256, default=6)
    hidden: int = gene(4, 32768, default=1536)  # the hidden units of each layer's MLP
    patch: int = gene(2, MAX_WINDOW, default=14)
    grid: int = gene(2, MAX_WINDOW, default=37)  # patches a side, in the saved position embedding
    epsilon: float = gene(0, 1, default=1e-6)  # of layer norm
    rank: int = gene(0, 1024, default=0)

    def stages(self) -> list[Block]:
        if self.width % self.heads:
            raise InputError("its width must be a multiple of its heads")
        layers = (
            _Layer(self.heads, self.hidden, self.epsilon, self.rank * self._is_tuned(number))
            for number in range(1, self.depth + 1)
        )
        return [_Embedding(self.width, self.patch, self.grid), *layers]

    def trains(self, path: Sequence[str], shape: Shape) -> bool:
        return path[-1] in _ADAPTERS if self.rank else super().trains(path, shape)

    def params(self, shape: Shape) -> int:
        return super().params(shape) + 2 * self.width

    def training_flops(self, shape: Shape) -> float:
        """Estimates the FLOPs of training on one image. With adapters, the kernels need no gradients."""
        whole = super().training_flops(shape)
        return (whole + self.flops(shape)) / 2 if self.rank else whole

    def pool_all(self, module: Module, tapped: list[Array]) -> list[Array]:
        norm = _declare(module, {"scale": (self.width,), "bias": (self.width,)})
        return [module.kernels.run(_pool, x, *norm, pool=self.pool, epsilon=self.epsilon) for x in tapped]

    def onnx_pool(self, graph: Graph, x: str, shape: Shape) -> list[str]:
        x = _onnx_norm(graph, x, "", self.epsilon)
        token, patches = (
            graph.node("Slice", x, _numbers(start), _numbers(end), _numbers(1))
            for start, end in ((0, 1), (1, shape[0]))
        )
        return [
            graph.node("Flatten", token)
            if statistic == "token"
            else graph.node(f"Reduce{statistic.title()}", patches, axes=[1], keepdims=0)
            for statistic in self.pool.split("_")
        ]


class _Embedding(Block):
    """Turns an image into [tokens, width]: the class token, and one for each patch."""

    width: int
    patch: int
    grid: int

    def shapes(self, shape: Shape) -> dict[str, Shape]:
        return {
            "kernel": (self.patch, self.patch, shape[-1], self.width),
            "bias": (self.width,),
            "token": (self.width,),
            "positions": (self.grid, self.grid, self.width),
        }

    def patches(self, shape: Shape) -> Shape:
        return slide(shape, self.patch, self.patch, "valid")

    def output(self, shape: Shape) -> Shape:
        return 1 + math.prod(self.patches(shape)), self.width

    def params(self, shape: Shape) -> int:
        return sum(map(math.prod, self.shapes(shape).values()))

    def flops(self, shape: Shape) -> int:
        rows, columns = self.patches(shape)
        interpolation = rows * self.grid * (self.grid + columns)
        return 2 * self.width * (rows * columns * self.patch**2 * shape[-1] + interpolation)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        import jax.numpy as jnp

        kernel, bias, token, positions = _declare(module, self.shapes(x.shape[1:]))
        batch, patch, (rows, columns) = len(x), self.patch, self.patches(x.shape[1:])
        x = x[:, : rows * patch, : columns * patch].reshape(batch, rows, patch, columns, -1)
        x = x.transpose(0, 1, 3, 2, 4).reshape(batch, rows * columns, -1)
        x = _dense(x, kernel.reshape(-1, self.width), bias + _interpolated(positions, rows, columns))
        return jnp.concatenate([jnp.broadcast_to(token, (batch, 1, self.width)).astype(x.dtype), x], axis=1)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        import numpy as np

        kernel, bias, token, positions = map(graph.weight, self.shapes(shape))
        x = graph.node("Conv", x, kernel.transpose(3, 2, 0, 1), bias, strides=[self.patch] * 2)
        x = graph.node("Transpose", graph.node("Reshape", x, _numbers(0, self.width, -1)), perm=[0, 2, 1])
        added = np.vstack([token, _interpolated(positions, *self.patches(shape))])
        return graph.node("Add", graph.node("Pad", x, _numbers(0, 1, 0, 0, 0, 0)), added)


class _Layer(Block):
    """Adds self-attention, and then an MLP, to tokens. Each begins with a layer norm."""

    heads: int
    hidden: int
    epsilon: float
    rank: int

    def shapes(self, shape: Shape) -> dict[str, Shape]:
        """Lists the weights in the order in which `_encode` takes them."""
        width = shape[-1]
        norm: dict[str, Shape] = {"scale": (width,), "bias": (width,)}

        def dense(inputs: int, units: int) -> dict[str, Shape]:
            return {"kernel": (inputs, units), "bias": (units,)}

        parts = {"norm1": norm, "qkv": dense(width, 3 * width), "mix": dense(width, width)}
        parts |= {"norm2": norm, "expand": dense(width, self.hidden), "reduce": dense(self.hidden, width)}
        named = {f"{part}_{name}": size for part, own in parts.items() for name, size in own.items()}
        return named | ({"down": (width, self.rank), "up": (self.rank, 3 * width)} if self.rank else {})

    def params(self, shape: Shape) -> int:
        return sum(map(math.prod, self.shapes(shape).values()))

    def flops(self, shape: Shape) -> int:
        tokens, width = shape
        kernels = sum(math.prod(size) for size in self.shapes(shape).values() if len(size) == 2)
        return 2 * tokens * (kernels + 2 * tokens * width)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        weights = _declare(module, self.shapes(x.shape[1:]))
        # As one operation, it is compiled once for all the layers.
        return module.kernels.run(_encode, x, *weights, heads=self.heads, epsilon=self.epsilon)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        import numpy as np

        def dense(x: str, name: str, added: Any = 0) -> str:
            product = graph.node("MatMul", x, graph.weight(f"{name}_kernel") + added)
            return graph.node("Add", product, graph.weight(f"{name}_bias"))

        size = shape[-1] // self.heads
        adapter = graph.weight("down") @ graph.weight("up") if self.rank else 0
        qkv = dense(_onnx_norm(graph, x, "norm1_", self.epsilon), "qkv", adapter)
        qkv = graph.node("Reshape", qkv, _numbers(0, 0, 3, self.heads, size))
        query, key, value = (
            graph.node("Transpose", graph.node("Gather", qkv, np.int64(part), axis=2), perm=order)
            for part, order in enumerate(([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
        )
        scores = graph.node("Mul", graph.node("MatMul", query, key), np.float32(size**-0.5))
        mixed = graph.node("MatMul", graph.node("Softmax", scores, axis=-1), value)
        mixed = graph.node("Reshape", graph.node("Transpose", mixed, perm=[0, 2, 1, 3]), _numbers(0, 0, -1))
        x = graph.node("Add", x, dense(mixed, "mix"))
        y = dense(_onnx_norm(graph, x, "norm2_", self.epsilon), "expand")
        return graph.node("Add", x, dense(ACTIVATIONS["gelu"].onnx(graph, y), "reduce"))


def _declare(module: Module, shapes: dict[str, Shape]) -> list[Array]:
    """Declares weights. A new adapter changes nothing, since its second factor starts at zero."""
    import flax.linen as nn

    def initialiser(name: str) -> Any:
        if name.endswith(("bias", "up")):
            return nn.initializers.zeros
        return nn.initializers.ones if name.endswith("scale") else nn.initializers.normal(0.02)

    return [module.param(name, initialiser(name), shape) for name, shape in shapes.items()]


def _encode(x: Array, *weights: Array, heads: int, epsilon: float) -> Array:
    import jax

    norm1, qkv, mix, norm2, expand, reduce, *adapters = zip(weights[::2], weights[1::2], strict=True)
    batch, tokens, width = x.shape
    y = _norm(x, *norm1, epsilon)
    projected = _dense(y, *qkv)
    for down, up in adapters:
        projected += y @ down.astype(x.dtype) @ up.astype(x.dtype)
    query, key, value = projected.reshape(batch, tokens, 3, heads, -1).transpose(2, 0, 3, 1, 4)
    scores = query @ key.swapaxes(2, 3) * (width // heads) ** -0.5
    mixed = jax.nn.softmax(scores.astype("float32")).astype(x.dtype) @ value
    x += _dense(mixed.swapaxes(1, 2).reshape(x.shape), *mix)
    y = _dense(_norm(x, *norm2, epsilon), *expand)
    return x + _dense(0.5 * y * (1 + jax.lax.erf(y * 0.5**0.5)), *reduce)  # GELU


def _pool(x: Array, scale: Array, bias: Array, *, pool: str, epsilon: float) -> Array:
    import jax.numpy as jnp

    x = _norm(x, scale, bias, epsilon)
    found = [x[:, 0] if name == "token" else getattr(x[:, 1:], name)(1) for name in pool.split("_")]
    return jnp.concatenate(found, axis=1)


def _dense(x: Array, kernel: Array, bias: Array) -> Array:
    product = x.reshape(-1, len(kernel)) @ kernel.astype(x.dtype)
    return product.reshape(*x.shape[:-1], -1) + bias.astype(x.dtype)


def _norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    import jax

    centred = x - x.mean(-1, "float32", keepdims=True)
    inverse = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + epsilon)
    return (centred * inverse * scale + bias).astype(x.dtype)


def _interpolated(positions: Array, rows: int, columns: int) -> Array:
    """Brings position embeddings [grid, grid, width], of NumPy or JAX, to [rows * columns, width]."""
    grid, _, width = positions.shape
    xp = positions.__array_namespace__()
    shorter = (xp.asarray(_bicubic(grid, rows)) @ positions.reshape(grid, -1)).reshape(rows, grid, width)
    return (shorter.swapaxes(1, 2) @ _bicubic(grid, columns).T).swapaxes(1, 2).reshape(-1, width)


def _bicubic(length: int, wanted: int) -> Any:
    """Returns the matrix [wanted, length] of PyTorch's bicubic interpolation, which has no antialiasing."""
    import numpy as np

    centres = (np.arange(wanted)[:, None] + 0.5) * length / wanted - 0.5
    read = np.floor(centres).astype(int) + np.arange(-1, 3)
    far = abs(read - centres)
    inner, outer = ((_CUBIC + 2) * far - _CUBIC - 3) * far**2 + 1, _CUBIC * (far - 1) * (far - 2) ** 2
    matrix = np.zeros((wanted, length), np.float32)
    np.add.at(matrix, (np.arange(wanted)[:, None], read.clip(0, length - 1)), np.where(far < 1, inner, outer))
    return matrix


def _onnx_norm(graph: Graph, x: str, prefix: str, epsilon: float) -> str:
    scale, bias = graph.weight(f"{prefix}scale"), graph.weight(f"{prefix}bias")
    return graph.node("LayerNormalization", x, scale, bias, epsilon=float(epsilon))


def _numbers(*values: int) -> Any:
    import numpy as np

    return np.array(values, np.int64)
