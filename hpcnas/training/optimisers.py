"""The optimisers, as Optax transformations.

A step moves each weight by -learning_rate * (direction + weight_decay * weight).
"""

from typing import Any

import jax
import optax

from hpcnas.architecture import Shape
from hpcnas.training.muon import orthogonalise
from hpcnas.training.recipes import MUON_MOMENTUM, Optimiser
from hpcnas.training.variables import Arrays, Variables

_GRAM_BATCH = 128  # a GPU orthogonalises the smaller matrices as one batch, which takes fewer launches

# Muon's direction is then orthogonalised.
DIRECTIONS: dict[Optimiser, optax.GradientTransformation] = {
    "muon": optax.trace(MUON_MOMENTUM, nesterov=True),
    "adam": optax.scale_by_adam(eps=1e-7),
    "rmsprop": optax.scale_by_rms(decay=0.9, eps=1e-7, eps_in_sqrt=False),
}


def is_matrix(shape: Shape) -> bool:
    """Tells a kernel from a bias or a scale. Only matrices decay, and only they can be orthogonalised."""
    return len(shape) > 1


def assign(variables: Variables, optimiser: Optimiser) -> dict[str, Optimiser]:
    """Chooses each parameter's optimiser. Muon takes the hidden layers' matrices, and Adam the rest.

    Adam also takes pretrained matrices, which are so large that orthogonalising them would take too long.
    """
    *_, output_layer = variables.layers.values()
    for_adam = {*output_layer.variables, *variables.pretrained}
    return {
        name: "adam"
        if optimiser == "muon" and (name in for_adam or not is_matrix(variable.shape))
        else optimiser
        for name, variable in variables.params.items()
    }


def transformation(
    variables: Variables, optimiser: Optimiser, weight_decay: Any
) -> optax.GradientTransformation:
    """Builds an optimiser. Its updates are still to be multiplied by -learning_rate."""
    trained = {
        name: kind for name, kind in assign(variables, optimiser).items() if name not in variables.frozen
    }
    assigned = {name: trained.get(name, "frozen") for name in variables.params}
    # Many small vectors are updated as one, since each launch costs a GPU more than their arithmetic.
    directions: dict[str, optax.GradientTransformation] = {
        kind: optax.chain(DIRECTIONS[kind], optax.stateless(_orthogonalised))
        if kind == "muon"
        else optax.flatten(DIRECTIONS[kind])
        for kind in trained.values()
    }
    directions["frozen"] = optax.set_to_zero()
    decayed = {name: is_matrix(variable.shape) for name, variable in variables.params.items()}
    decayed |= dict.fromkeys(variables.frozen, False)
    return optax.chain(
        optax.partition(directions, assigned), optax.add_decayed_weights(weight_decay, decayed)
    )


def _orthogonalised(updates: Arrays, _: object) -> Arrays:
    own = {name: update for name, update in updates.items() if not isinstance(update, optax.MaskedNode)}
    with jax.default_matmul_precision("highest"):
        return updates | orthogonalise(own, _GRAM_BATCH)
