"""What every registered block promises. A new block needs no test of its own to be held to this."""

import math
from dataclasses import MISSING
from functools import partial
from random import Random

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax.extend.core import jaxprs_in_params

from hpcnas.architecture import Architecture, Task, parse
from hpcnas.architecture.blocks import Block, Conv, Dense, Resize, gene
from hpcnas.data import Preprocessing
from hpcnas.data.scaling import Scaling
from hpcnas.errors import InputError
from hpcnas.model.onnx_export import onnx_model
from hpcnas.runs.model_card import ModelCard
from hpcnas.training.backend import detect
from hpcnas.training.cpu.graph import GraphNetwork
from hpcnas.training.cpu.kernels import CPU_KERNELS, to_stored
from hpcnas.training.kernels.tuned import GPU_KERNELS
from hpcnas.training.network import PLAIN, BlockModule, Network, training_pass
from hpcnas.training.variables import Variables
from tests.architecture.registry import ALL_BLOCKS, registered  # noqa: F401
from tests.outputs.saving import random_weights

pytestmark = pytest.mark.usefixtures("registered")

TASK, BATCH = Task((7, 6, 2), 3), 5
STEM = Conv(4, k=1, act="linear")  # its gradient comes through the block
SHAPE = STEM.output(TASK.shape)
LISTS = {"filters": (8, 12), "k": (3, 2), "units": (5, 7), "dropout": (0.0, 0.25), "stride": (1, 2)}
PIXELS = np.random.default_rng(0).integers(0, 256, (BATCH, *TASK.shape), np.uint8)
X = (PIXELS - np.float32(128)) / 64
UPSTREAM = np.random.default_rng(1).standard_normal((BATCH, TASK.classes), np.float32)


def forms(kind):
    """Returns a few forms of a block, among which every word and every choice of each gene occurs."""
    values = {}
    for name, own in kind.genes.items():
        tried = [*own.words.values(), *own.values(LISTS)]
        if not tried and own.kind is int:
            tried = [own.low, own.low + 1]
        values[name] = tried if tried or own.default is MISSING else [own.default]
    count = max(map(len, values.values()), default=1)
    return [kind(**{name: own[at % len(own)] for name, own in values.items()}) for at in range(count)]


def assert_close(found, expected):
    def compare(path, found, expected):
        atol = 1e-3 * np.abs(expected).max() + 1e-5
        np.testing.assert_allclose(found, expected, atol=atol, rtol=0, err_msg=jax.tree_util.keystr(path))

    jax.tree.map_with_path(compare, found, expected)


def multiplications(jaxpr):
    """Counts those of the convolutions and matrix products in a traced function."""
    total = 0
    for equation in jaxpr.eqns:
        total += sum(map(multiplications, jaxprs_in_params(equation.params)))
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            weights, numbers = equation.invars[1].aval.shape, equation.params["dimension_numbers"]
            summed = numbers[0][1] if equation.primitive.name == "dot_general" else numbers.rhs_spec[1:]
            total += equation.outvars[0].aval.size * math.prod(weights[axis] for axis in summed)
    return total


class Subject:
    """A block between a stem and the output layer, with random weights."""

    def __init__(self, block):
        self.block, self.architecture = block, Architecture((STEM, block))
        self.variables = Variables(self.architecture, TASK)
        self.weights = random_weights(self.variables)
        self.params = {name: self.weights[name] for name in self.variables.params}
        self.statistics = {name: self.weights[name] for name in self.variables.carried}

    def trained(self, gradients):
        return {name: own for name, own in gradients.items() if name not in self.variables.frozen}

    def infer(self, kernels):
        """Gives the module no random key, so one that asks for it raises."""
        module = Network(self.architecture, TASK.classes, kernels)
        return detect().jit(module.apply)(self.variables.nested(self.weights), X)

    def training(self, kernels):
        """Returns a function from parameters and a seed to the logits, gradients and statistics."""
        module = Network(self.architecture, TASK.classes, kernels)

        def forward(params, key):
            logits, moments, statistics = training_pass(
                module, self.variables.nested(params | self.statistics), X, key
            )
            return logits, self.variables.by_saved_name(moments, statistics)

        @detect().jit
        def run(params, noise):
            logits, pullback, measured = jax.vjp(partial(forward, key=noise[0]), params, has_aux=True)
            return logits, self.trained(*pullback(UPSTREAM)), *measured

        return lambda params, seed: run(params, noise(seed))

    def cpu_training(self, network):
        def run(params, seed):
            logits, *measured, tape = network.forward(params | self.statistics, to_stored(X), noise(seed))
            return logits, self.trained(network.backward(tape, UPSTREAM)), *measured

        return run


def noise(seed):
    return np.random.SeedSequence(seed).generate_state(6).reshape(3, 2)


def check_description(block):
    architecture, random = Architecture((block,)), Random(0)
    assert parse(str(architecture)) == architecture
    assert block.features() and np.isfinite(list(block.features().values())).all()
    assert block.footprints(SHAPE) or block.family != "convolution", "it has no footprints"
    relatives = [block.canonical(LISTS), *(block.mutate(LISTS, random) for _ in range(20))]
    if block.frequency:
        relatives += [block.draw(LISTS, random), *block.variants(LISTS)]
        variants = block.variants(LISTS)
        assert len({str(variant.features()) for variant in variants}) == len(variants), (
            "a gene has no feature"
        )
    for relative in relatives:
        assert type(relative) is type(block) and parse(str(relative)).layers == (relative,)


def check_cost(block):
    module, x = BlockModule(block), np.zeros((1, *SHAPE), np.float32)
    variables = jax.eval_shape(module.init, jax.random.key(0), x)
    assert block.params(SHAPE) == sum(leaf.size for leaf in jax.tree.leaves(variables.get("params"))), (
        "params"
    )
    counted = 2 * multiplications(jax.make_jaxpr(module.apply)(variables, x).jaxpr)
    assert block.flops(SHAPE) == (0 if isinstance(block, Resize) else counted), "flops"


def check_computation(block):
    subject = Subject(block)
    graph_network, logits = GraphNetwork(subject.variables, BATCH, detect()), subject.infer(PLAIN)
    plain = subject.training(PLAIN)
    expected = plain(subject.params, 0)
    assert all(np.abs(gradient).max() > 0 for gradient in expected[1].values()), "a weight has no gradient"
    is_random = not np.array_equal(expected[0], plain(subject.params, 1)[0])
    for fast in (subject.cpu_training(graph_network), subject.training(GPU_KERNELS)):
        if is_random:
            check_random_training(fast, subject.params)
        else:
            assert_close(fast(subject.params, 0), expected)
    assert_close(graph_network.infer(subject.weights, to_stored(X)), logits)
    assert_close([subject.infer(CPU_KERNELS), subject.infer(GPU_KERNELS)], [logits, logits])

    scaling = Scaling((128.0,) * 2, (64.0,) * 2)
    card = ModelCard(str(subject.architecture), ["a", "b", "c"], Preprocessing(*TASK.shape), scaling)
    exported = onnx_model(card, subject.weights)
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    assert_close(session.run(["logits"], {"images": PIXELS}), [logits])


def check_random_training(run, params):
    """Each path draws its own masks, so its gradients are held against its own finite differences."""
    logits, gradients, *_ = run(params, 0)
    assert np.array_equal(logits, run(params, 0)[0]) and not np.array_equal(logits, run(params, 1)[0])
    step = 1e-4
    for name, gradient in gradients.items():
        direction = np.sign(gradient)
        above, below = (run(params | {name: params[name] + side * direction}, 0)[0] for side in (step, -step))
        slope = float(np.sum((above - below) * UPSTREAM)) / (2 * step)
        assert slope == pytest.approx(np.abs(np.array(gradient)).sum(), rel=0.03, abs=0.03), name


CHECKS = check_description, check_cost, check_computation


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("block", [form for kind in ALL_BLOCKS.values() for form in forms(kind)], ids=str)
def test_a_block_keeps_the_contract(block, check):
    check(block)


class Mixing(Block):
    """Keeps the contract. Each fault below replaces one of its methods."""

    width: int = gene(1, 9, default=4, choices=(4, 5))

    def output(self, shape):
        return *shape[:-1], self.width

    def params(self, shape):
        return shape[-1] * self.width

    def flops(self, shape):
        return 2 * math.prod(shape) * self.width

    def forward(self, module, x, training):
        return module.linear(x, self.width)

    def onnx(self, graph, x, shape):
        return graph.node("Conv", x, graph.weight("kernel").T[..., None, None])


def _always_dropping(self, module, x, training):
    return nn.Dropout(0.5, deterministic=False)(module.linear(x, self.width))


def _frozen(self, module, x, training):
    return jax.lax.stop_gradient(module.linear(x, self.width))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"output": Block.output}, "its `output` says"),
        ({"params": Block.params}, "params"),
        ({"flops": Block.flops}, "flops"),
        ({"onnx": Block.onnx}, "no `onnx` method"),
        ({"forward": Block.forward}, "no `forward` method"),
        ({"features": lambda self: {"mixing": 1}}, "a gene has no feature"),
        ({"forward": _always_dropping}, "needs PRNG"),
        ({"forward": _frozen}, "no gradient"),
        ({"forward": lambda self, module, x, training: jnp.tanh(module.linear(x, self.width))}, "Mismatched"),
    ],
)
def test_a_block_that_leaves_something_out_fails(fault, message):
    with pytest.raises(Exception, match=message):
        block = type("Faulty", (Mixing,), {"word": "faulty", **fault})(5)
        for check in CHECKS:
            check(block)


@pytest.mark.parametrize(
    "text",
    [
        "fork(fork([],right=repeated),right=[over_channels(conv(2,k=1)) bn])",
        "over_channels([gated(4) res(k=3) gap])",
    ],
)
def test_blocks_nest(text):
    (block,) = parse(text).layers
    assert str(block) == text
    check_cost(block)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"word": "conv"}, "the word conv is taken"),
        ({"word": "lr"}, "the word lr is taken"),
        ({"word": "My Block"}, "small letters"),
        ({"__annotations__": {"size": int}}, "size needs a range"),
        ({"__annotations__": {"size": list}, "size": ()}, "must be an int"),
        (
            {"__annotations__": {"size": int}, "size": gene(1, 3, default=1, choices=(9,))},
            "9 is among its choices",
        ),
        ({"__annotations__": {"size": int}, "size": gene(1, 3, default=1, choices="widths")}, "widths"),
    ],
)
def test_a_wrong_definition_is_refused_on_import(body, message):
    base = type("Base", (Block,), {"forward": Dense.forward})
    with pytest.raises(InputError, match=message):
        type("Wrong", (base,), {"word": "wrong", **body})
