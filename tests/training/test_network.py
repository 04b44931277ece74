"""The Flax module against the same network written with stock Flax layers."""

from functools import partial
from random import Random

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

from benchmarks.throughput.with_flax import StockNetwork
from hpcnas.architecture import Task, parse
from hpcnas.spaces import SPACES
from hpcnas.training.backend import detect
from hpcnas.training.cpu.learner import CpuLearner
from hpcnas.training.network import Network
from hpcnas.training.recipes import RECIPES
from hpcnas.training.variables import Variables


@pytest.mark.parametrize("name", SPACES)
def test_parameter_counts_equal_flax(name):
    task, random = Task((28, 20, 3), 7), Random(0)
    space = SPACES[name](task)
    for _ in range(12):
        architecture = space.canonical(space.sample(random))
        model = StockNetwork(architecture, task)
        stock = jax.eval_shape(lambda x: model.init(jax.random.key(0), x, False), np.zeros((1, *task.shape)))  # noqa: B023
        assert sum(leaf.size for leaf in jax.tree.leaves(stock["params"])) == architecture.cost(task).params


@pytest.mark.parametrize(
    "text",
    [
        "convbn(24,pool=2) res convbn(8,k=2,stride=2) gap dense(9,act=tanh)",
        "avgpool(2,stride=1,pad=same) conv(6,k=4,act=leaky_relu) maxpool(3,stride=2,pad=same) bn "
        "conv(5,pad=valid,act=hard_sigmoid) flatten dense(7,act=sigmoid) bn",
    ],
)
def test_the_module_equals_stock_flax(text):
    task, random = Task((13, 11, 2), 4), np.random.default_rng(0)
    variables, stock = Variables(parse(text), task), StockNetwork(parse(text), task)
    weights = {
        name: weight + random.normal(0, 0.1, weight.shape).astype("float32")
        for name, weight in variables.initial(0).items()
    }
    x = random.standard_normal((16, *task.shape), "f4")

    def saved_name(path):
        return f"{path[1].removesuffix('_norm')}.{path[2]}"

    paths = flatten_dict(jax.eval_shape(lambda: stock.init(jax.random.key(0), x, False)))
    assert set(map(saved_name, paths)) == set(weights)

    @partial(jax.jit, static_argnums=0)
    def run(module, given):
        trained, changed = module.apply(given, x, True, mutable=["batch_stats"])
        return module.apply(given, x, False), trained, changed

    *expected, statistics = run(stock, unflatten_dict({path: weights[saved_name(path)] for path in paths}))
    *found, changed = run(Network(parse(text), task.classes), variables.nested(weights))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    statistics = variables.nested(
        {saved_name(path): value for path, value in flatten_dict(statistics).items()}
    )
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, atol=1e-5), changed, statistics)


@pytest.mark.parametrize(("recipe", "bound"), [("default", 1 / 12), ("metabuilder", 120**-0.5)])
def test_each_recipe_starts_from_its_own_weights(recipe, bound):
    learner = CpuLearner(parse("convbn(64) gap"), Task((4, 4, 16), 10), RECIPES[recipe], detect())
    learner.start(seed=0)
    assert np.abs(learner.weights()["0.kernel"]).max() == pytest.approx(bound, rel=0.01)


def test_flax_and_the_host_draw_initial_weights_alike():
    architecture, task = parse("convbn(64) gap dense(128)"), Task((4, 4, 16), 10)
    variables = Variables(architecture, task)
    by_flax = jax.jit(Network(architecture, 10).init)(jax.random.key(0), np.zeros((1, *task.shape), "f4"))
    on_host = variables.nested(variables.initial(0))
    assert by_flax["params"]["0"]["kernel"].std() > 0.01
    for summary in (np.mean, np.std):
        found, expected = (jax.tree.map(summary, drawn) for drawn in (by_flax, on_host))
        assert flatten_dict(found) == pytest.approx(flatten_dict(expected), abs=0.01)
