"""The variables of a network: their saved names, their places in the Flax module, and their first values."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from hpcnas.architecture import Architecture, Shape, Task
from hpcnas.architecture.blocks import Block
from hpcnas.architecture.blocks.backbone import Backbone
from hpcnas.errors import InputError
from hpcnas.training.initialisers import GLOROT_UNIFORM, Initialiser
from hpcnas.training.network import BlockModule, Moments, Path, sown

Arrays = dict[str, Any]  # by saved name, such as "0.kernel"
SeenMoments = dict[tuple[str, str], Moments]  # by the saved names of each batch norm's mean and variance

_COLLECTIONS = ("params", "batch_stats")


class Variable(NamedTuple):
    """One parameter or batch statistic of a block."""

    collection: str
    path: Path
    shape: Shape
    dtype: Any
    initialiser: Initialiser | None  # None if only the block's Flax module knows it
    is_measured: bool  # whether it is a statistic that training sets from the moments of its last batches


class Layer(NamedTuple):
    """A block at its place in a network."""

    name: str
    block: Block
    input: Shape
    variables: dict[str, Variable]  # by saved name

    def statistics_of(self, batch_norm: Path) -> tuple[str, str]:
        """Returns the saved names of the mean and the variance of the batch norm at this path."""
        mean, var = (self.block.saved_name(self.name, (*batch_norm, part)) for part in ("mean", "var"))
        return mean, var


class Variables:
    """Lists a network's variables, in the order in which its blocks declare them."""

    def __init__(self, architecture: Architecture, task: Task, with_output: bool = True) -> None:
        """Without the output layer, they are those that compute the network's features."""
        self.layers: dict[str, Layer] = {}
        for name, (block, shape, _) in zip(
            architecture.named_layers(task.classes), architecture.place(task), strict=True
        ):
            named = {block.saved_name(name, variable.path): variable for variable in declared(block, shape)}
            if len(named) < len(declared(block, shape)):
                raise InputError(f"two variables of {block} would be saved under one name")
            self.layers[name] = Layer(name, block, shape, named)
        if not with_output:
            self.layers.popitem()
        self.all = {
            name: variable for layer in self.layers.values() for name, variable in layer.variables.items()
        }
        self.params = {
            name: variable for name, variable in self.all.items() if variable.collection == "params"
        }
        # The parameters of backbones, and those among them that training leaves as they are.
        trains = {
            name: block.trains(variable.path, shape)
            for _, block, shape, own in self.layers.values()
            for name, variable in own.items()
            if isinstance(block, Backbone) and name in self.params
        }
        self.pretrained, self.frozen = set(trains), {name for name in trains if not trains[name]}
        # Statistics that their blocks update themselves, as flax.linen.BatchNorm does, go from step to step.
        self.carried = [
            name for name, variable in self.all.items() if not (name in self.params or variable.is_measured)
        ]

    def initial(
        self, seed: int, given: Arrays | None = None, kernel_initialiser: Initialiser = GLOROT_UNIFORM
    ) -> Arrays:
        """Returns a value for every variable: the given one, or else one drawn by its initialiser.

        `kernel_initialiser` takes the place of Glorot's, which the Flax module has for its kernels.
        """
        random, values = np.random.default_rng(seed), {}
        kept = {name: value for name, value in (given or {}).items() if name in self.all}
        for layer in self.layers.values():
            missing = {name: variable for name, variable in layer.variables.items() if name not in kept}
            if paths := tuple((own.collection, *own.path) for own in missing.values() if not own.initialiser):
                key = random.integers(2**32, size=2, dtype=np.uint32)
                drawn = jax.device_get(_flax_init(layer.block, layer.input, paths)(key))
            for name, (collection, path, shape, _, own, _) in missing.items():
                initialiser = kernel_initialiser if own == GLOROT_UNIFORM else own
                values[name] = initialiser.on_host(random, shape) if initialiser else drawn[collection, *path]
        values |= kept
        if wrong := self.mismatch(values):
            raise ValueError(f"the weight {wrong} does not have the shape {self.all[wrong].shape}")
        return values

    def mismatch(self, values: Arrays) -> str | None:
        """Returns the name of a variable that is missing or has another shape, if there is one."""
        wrong = (
            name for name, own in self.all.items() if name not in values or values[name].shape != own.shape
        )
        return next(wrong, None)

    def by_saved_name(
        self, moments: dict[Path, Moments], statistics: dict[Path, Any]
    ) -> tuple[SeenMoments, Arrays]:
        """Renames what `training_pass` returns for the whole network."""
        seen = {self.layers[at].statistics_of(tuple(path)): own for (at, *path), own in moments.items()}
        return seen, {
            self.layers[at].block.saved_name(at, path): own for (at, *path), own in statistics.items()
        }

    def nested(self, values: Arrays) -> dict:
        """Arranges values by collection and layer, as `Network.apply` takes them."""
        return unflatten_dict(
            {
                (variable.collection, layer.name, *variable.path): values[name]
                for layer in self.layers.values()
                for name, variable in layer.variables.items()
                if name in values
            }
        )


@lru_cache(maxsize=4096)
def declared(block: Block, shape: Shape) -> tuple[Variable, ...]:
    """Finds a block's variables by tracing its module, which computes nothing."""
    found: list[Variable] = []

    def trace(key: jax.Array) -> None:
        collections = _init(block, shape, key, mutable=True)
        if others := set(collections) - {*_COLLECTIONS, "intermediates"}:
            raise InputError(
                f"{block} has variables in {', '.join(others)}; only params and batch_stats are saved"
            )
        initialisers = {path: calls[0] for path, calls in sown(collections, Initialiser).items()}
        batch_norms = {path[:-1] for path in sown(collections, Moments)}
        for (collection, *steps), value in _flat(collections).items():
            path = tuple(steps)
            is_measured = collection == "batch_stats" and path in initialisers and path[:-1] in batch_norms
            found.append(
                Variable(collection, path, value.shape, value.dtype, initialisers.get(path), is_measured)
            )

    jax.eval_shape(trace, np.zeros(2, np.uint32))
    count = sum(int(np.prod(variable.shape)) for variable in found if variable.collection == "params")
    if count != block.params(shape):
        raise InputError(
            f"{block} has {count} parameters on {shape}, but its `params` says {block.params(shape)}"
        )
    return tuple(found)


def zeros(like: Any) -> Any:
    """Makes device arrays of zeros with the shapes and types of a tree's leaves, without compiling."""
    return jax.device_put(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like))


def host_zeros(variables: dict[str, Variable]) -> Arrays:
    """Makes zeros on the host for each named variable."""
    return {name: np.zeros(variable.shape, variable.dtype) for name, variable in variables.items()}


@lru_cache(maxsize=64)
def _flax_init(block: Block, shape: Shape, paths: tuple[Path, ...]) -> Callable:
    """Compiles the drawing of these variables alone, since the others may be a whole backbone."""

    def draw(key: jax.Array) -> dict[Path, jax.Array]:
        drawn = _flat(_init(block, shape, key, mutable=_COLLECTIONS))
        return {path: drawn[path] for path in paths}

    return jax.jit(draw)


def _init(block: Block, shape: Shape, key: jax.Array, mutable: Any) -> Any:
    rngs = dict.fromkeys(("params", "dropout"), jax.random.wrap_key_data(key))
    return BlockModule(block).init(rngs, jnp.zeros((1, *shape)), True, mutable=mutable)


def _flat(collections: Any) -> dict[Path, jax.Array]:
    return flatten_dict({name: collections[name] for name in _COLLECTIONS if name in collections})
