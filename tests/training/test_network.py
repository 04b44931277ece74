from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

from benchmarks.throughput.with_flax import StockNetwork
from hpcnas.architecture import Task, parse
from hpcnas.spaces import SPACES
from hpcnas.training.backend import Backend, detect
from hpcnas.training.learner import initial_weights
from hpcnas.training.network import Network
from hpcnas.training.operations import Drop, Mode


@pytest.mark.parametrize("name", SPACES)
def test_parameter_counts_equal_flax(name):
    task, random = Task((28, 20, 3), 7), Random(0)
    space = SPACES[name](task)
    for _ in range(12):
        architecture = space.canonical(space.sample(random))
        model = StockNetwork(architecture, task)
        stock = jax.eval_shape(lambda x: model.init(jax.random.key(0), x, False), np.zeros((1, *task.shape)))  # noqa: B023
        counts = [
            sum(each.size for each in jax.tree.leaves(params))
            for params in (stock["params"], Network(architecture, task, 2, detect()).params)
        ]
        assert counts == [architecture.cost(task).params] * 2


@pytest.mark.parametrize("layout", ["HWNC", "NHWC"])
@pytest.mark.parametrize(
    "text",
    [
        "convbn(24,pool=2) res convbn(8,k=2,stride=2) gap dense(9,act=tanh)",
        "avgpool(2,stride=1,pad=same) conv(6,k=4,act=leaky_relu) maxpool(3,stride=2,pad=same) bn "
        "conv(5,pad=valid,act=hard_sigmoid) flatten dense(7,act=sigmoid) bn",
    ],
)
def test_a_chain_of_stages_equals_stock_flax(text, layout):
    task, random = Task((13, 11, 2), 4), np.random.default_rng(0)
    network = Network(parse(text), task, 16, Backend(layout, "float32", options=detect().options))
    params = {
        name: weight + random.normal(0, 0.1, weight.shape).astype("float32")
        for name, weight in initial_weights(network.params, 0).items()
    }
    x, upstream = random.standard_normal((16, *task.shape), "f4"), random.standard_normal((16, 4), "f4")
    model = StockNetwork(parse(text), task)
    paths = flatten_dict(jax.eval_shape(lambda: model.init(jax.random.key(0), x, False))["params"])

    @jax.jit
    def stock(params):
        def logits(params):
            nested = unflatten_dict(
                {path: params[f"{path[0].removesuffix('_norm')}.{path[1]}"] for path in paths}
            )
            return model.apply({"params": nested}, x, True, mutable=True)[0]

        value, pullback = jax.vjp(logits, params)
        return value, pullback(upstream)[0]

    with jax.default_matmul_precision("highest"):
        laid_out = x.transpose(["NHWC".index(axis) for axis in layout])
        logits, sums, tape = network.forward(params, laid_out, np.zeros(len(network.chain), np.uint32))
        gradients = network.backward(tape, upstream)
        # With the moments of this very batch, inference must give what training gave.
        inferred = network.infer(params | network.moments_from([sums]), laid_out)
        expected_logits, expected_gradients = stock(params)
    np.testing.assert_allclose(logits, expected_logits, atol=1e-3)
    np.testing.assert_allclose(inferred, expected_logits, atol=1e-3)
    assert gradients.keys() == params.keys()
    for name, expected in expected_gradients.items():
        np.testing.assert_allclose(
            gradients[name], expected, atol=2e-3 * max(1, np.abs(expected).max()), err_msg=name
        )


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    drop = jax.jit(lambda noise: Drop(0.3).apply({}, jnp.ones((300, 200)), Mode("HWNC", noise)))
    first, second = (np.asarray(drop(noise)) for noise in np.random.SeedSequence(0).generate_state(2))
    assert np.unique(first) == pytest.approx([0, 1 / 0.7])
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02
