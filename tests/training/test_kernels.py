"""Every fast path against the stock Flax layer: values and gradients, on odd shapes and with ties."""

from functools import partial
from itertools import product
from random import Random

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hpcnas.architecture.geometry import Window
from hpcnas.training import operations
from hpcnas.training.cpu import convolution
from hpcnas.training.cpu.bilinear import cheapest, with_shared_kernel
from hpcnas.training.kernels import elementwise, pooling
from hpcnas.training.kernels.convolution import unfolded
from hpcnas.training.kernels.normalisation import normalise_batch
from hpcnas.training.muon import orthogonalise, shares


def assert_same(fast, stock, *arguments, tolerance=1e-4):
    def with_gradients(function, arguments):
        value, pullback = jax.vjp(function, *arguments)
        return value, *pullback(jnp.cos(jnp.arange(value.size, dtype="float32")).reshape(value.shape))

    both = jax.jit(lambda arguments: (with_gradients(fast, arguments), with_gradients(stock, arguments)))
    with jax.default_matmul_precision("highest"):
        for ours, theirs in zip(*both(arguments), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=tolerance * (np.abs(theirs).max() + 1e-3), rtol=0)


def in_layout(function, layout):
    if layout == "NHWC":
        return function
    return lambda x, *rest: function(x.transpose(1, 2, 0, 3), *rest).transpose(2, 0, 1, 3)


def random_geometry(seed):
    random = Random(seed)
    size, pad = random.choice([1, 2, 2, 3, 3, 3, 4, 5, 7]), random.choice(["same", "valid"])
    sides = [random.randint(size if pad == "valid" else 1, 17) for _ in "hw"]
    return (random.randint(1, 4), *sides, random.randint(1, 7)), size, random.choice([1, 1, 2, 3, size]), pad


@pytest.mark.parametrize("algorithm", [cheapest, with_shared_kernel])
def test_bilinear_algorithms_are_exact_for_every_window(algorithm):
    random = np.random.default_rng(0)
    sizes_and_strides = [*product(range(1, 11), (1, 2, 3)), (16, 16), (11, 4), (8, 8), (18, 2)]
    for length, (size, stride), pad in product(range(1, 35), sizes_and_strides, ("same", "valid")):
        window = Window(length, size, stride, pad)
        if window.outputs > 0:
            x, w = random.normal(size=window.length), random.normal(size=window.size)
            data, kernel, output = algorithm(window)
            found = ((data @ x) * (kernel @ w).repeat(len(data) // len(kernel))).reshape(
                -1, output.shape[1]
            ) @ output.T
            expected = np.correlate(np.pad(x, window.padding), w)[:: window.stride]
            np.testing.assert_allclose(found.ravel(), expected, atol=1e-8, err_msg=str(window))


@pytest.mark.parametrize(
    ("form", "layout"),
    [
        (convolution.direct, "HWNC"),
        (convolution.planar, "HWNC"),
        (convolution.transformed, "HWNC"),
        (partial(unfolded, layout="HWNC"), "HWNC"),
        (partial(unfolded, layout="NHWC"), "NHWC"),
    ],
)
@pytest.mark.parametrize(
    "geometry",
    [*map(random_geometry, range(6)), ((2, 16, 14, 8), 3, 1, "same"), ((2, 28, 8, 5), 3, 1, "same")],
)
def test_convolution(form, layout, geometry):
    shape, size, stride, pad = geometry
    random = np.random.default_rng(0)
    x, kernel = random.standard_normal(shape, "f4"), random.standard_normal((size, size, shape[-1], 5), "f4")
    stock = nn.Conv(5, (size, size), stride, pad.upper(), use_bias=False)
    fast = in_layout(partial(form, stride=stride, pad=pad), layout)
    assert_same(
        fast, lambda x, kernel: stock.apply({"params": {"kernel": kernel}}, x), x, kernel, tolerance=3e-4
    )


@pytest.mark.parametrize(
    ("shape", "size", "stride", "form"),
    [
        ((64, 1, 24, 48), (1, 5), 1, convolution.transformed),
        ((64, 9, 4, 48), (3, 1), 1, convolution.transformed),
        ((16, 16, 16, 16), (7, 7), 3, convolution.transformed),
        ((16, 16, 16, 64), (5, 5), 2, convolution.transformed),
        ((4, 9, 19, 64), (3, 3), 1, convolution.transformed),
        ((16, 32, 32, 3), (5, 5), 2, convolution.planar),
        ((16, 32, 32, 8), (5, 5), 3, convolution.direct),
        ((1, 130, 6, 8), (3, 3), 1, convolution.direct),
    ],
)
def test_each_kind_of_shape_gets_its_form_and_the_right_values(shape, size, stride, form):
    random = np.random.default_rng(0)
    x, kernel = random.standard_normal(shape, "f4"), random.standard_normal((*size, shape[-1], 64), "f4")
    settings = {"stride": stride, "pad": "same"}
    assert convolution.fastest_form(x.transpose(1, 2, 0, 3), kernel, **settings) is form
    fast = in_layout(partial(convolution.convolve, **settings), "HWNC")
    assert_same(fast, partial(operations.convolve, **settings), x, kernel, tolerance=3e-4)


@pytest.mark.parametrize(
    ("x", "kernel"), [((128, 128, 32, 256), (1, 3, 256, 256)), ((128, 2, 2, 512), (3, 3, 512, 512))]
)
def test_a_kernel_is_not_transformed_into_gigabytes(x, kernel):
    shapes = (jax.ShapeDtypeStruct(shape, "float32") for shape in (x, kernel))
    assert convolution.fastest_form(*shapes, stride=1, pad="same") is not convolution.transformed


@pytest.mark.parametrize("layout", ["HWNC", "NHWC"])
@pytest.mark.parametrize(
    "geometry",
    [*map(random_geometry, range(10, 16)), ((2, 7, 9, 3), 2, 2, "valid"), ((2, 7, 8, 3), 3, 3, "same")],
)
def test_pooling_with_ties(layout, geometry):
    shape, size, stride, pad = geometry
    x = np.random.default_rng(0).integers(-2, 1, shape).astype("float32")
    window = (size, size), (stride, stride), pad.upper()

    def fast(x):
        return jnp.stack(
            [
                pool(x, size=size, stride=stride, pad=pad, layout=layout)
                for pool in (pooling.max_pool, pooling.avg_pool)
            ]
        )

    def stock(x):
        y = jnp.stack([nn.max_pool(x, *window), nn.avg_pool(x, *window, count_include_pad=False)])
        return y if layout == "NHWC" else y.transpose(0, 2, 3, 1, 4)

    assert_same(lambda x: fast(x if layout == "NHWC" else x.transpose(1, 2, 0, 3)), stock, x)


@pytest.mark.parametrize(("shape", "relu"), [((5, 3, 7, 6), True), ((5, 3, 7, 6), False), ((9, 4), True)])
@pytest.mark.parametrize("form", [normalise_batch, operations.normalise_batch])
def test_batch_norm(form, shape, relu):
    random = np.random.default_rng(0)
    x, scale, bias = (random.normal(2, 1.5, each).astype("float32") for each in (shape, shape[-1], shape[-1]))

    def stock(x, scale, bias):
        y, _ = nn.BatchNorm(False).apply({"params": {"scale": scale, "bias": bias}}, x, mutable=True)
        return nn.relu(y) if relu else y

    assert_same(lambda *arguments: form(*arguments, relu=relu)[0], stock, x, scale, bias)


@pytest.mark.parametrize("form", [elementwise.dropout, operations.dropout])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(form):
    drop = jax.jit(lambda key: form(jnp.ones((300, 200)), key, rate=0.3))
    first, second = (
        np.asarray(drop(key)) for key in np.random.SeedSequence(0).generate_state(4).reshape(2, 2)
    )
    assert np.unique(first) == pytest.approx([0, 1 / 0.7])
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02


@pytest.mark.parametrize(("shape", "rank"), [((3, 3, 16, 24), 24), ((3, 3, 1, 32), 9), ((200, 64), 5)])
@pytest.mark.parametrize("batch_up_to", [0, 32])
def test_muon_equals_optax(shape, rank, batch_up_to):
    random = np.random.default_rng(0)
    matrix = random.standard_normal((np.prod(shape[:-1]), rank), "f4") @ random.standard_normal(
        (rank, shape[-1]), "f4"
    )
    axes = optax.contrib.MuonDimensionNumbers()
    stock = optax.contrib.scale_by_muon(beta=0, nesterov=False, weight_dimension_numbers=axes)
    with jax.default_matmul_precision("highest"):
        expected, _ = jax.jit(lambda matrix: stock.update(matrix, stock.init(matrix)))(matrix)
    found = orthogonalise({"x": matrix.reshape(shape)}, batch_up_to)["x"].reshape(matrix.shape)
    found /= 0.2 * max(matrix.shape) ** 0.5
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


def test_muons_work_is_shared_out_evenly():
    shapes = {"a": (3, 3, 8, 16), "b": (3, 3, 64, 64), "c": (3, 3, 16, 32), "d": (3, 3, 64, 64)}
    assert shares(shapes, 2) == [["b", "c"], ["d", "a"]]
    assert shares(shapes, 5) == [["b"], ["d"], ["c"], ["a"], []]
