"""Lets a training that was stopped go on from where it was."""

import json
from collections import ChainMap
from dataclasses import asdict, dataclass, field
from pathlib import Path

import jax
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from hpcnas.atomic import write_atomically
from hpcnas.training.learners import Arrays, Learner


@dataclass
class Position:
    """How far a training has come."""

    step: int = 0
    progress: float = 0.0  # through the schedule, from 0 to 1
    curve: list[tuple[float, float, float | None]] = field(default_factory=list)
    batch: int | None = None  # the batch size of those steps


def beside(weights: str) -> Path:
    """Returns the checkpoint of the training whose weights will go to this file."""
    return Path(weights).with_suffix(".checkpoint")


def store(path: Path, learner: Learner, position: Position, *further: Arrays) -> None:
    """Saves the learner's state and the position, with `further` states such as the sampler's."""
    arrays = {str(place): np.asarray(array) for place, array in enumerate(jax.tree.leaves(learner.state))}
    arrays["position"] = np.frombuffer(json.dumps(asdict(position)).encode(), np.uint8)
    write_atomically(path, save(dict(ChainMap(arrays, *further))))


def restore(path: Path, learner: Learner, batch: int, sampler: Arrays, average: Arrays) -> Position:
    """Loads a checkpoint into the learner, and into the states of the sampler and the weights' average.

    If it is absent, damaged or of another kind of device, training starts over.
    """
    own, structure = jax.tree.flatten(learner.state)
    try:
        arrays = load_file(path)
        position = Position(**json.loads(arrays.pop("position").tobytes()))
        leaves = [arrays[str(place)] for place in range(sum(map(str.isdecimal, arrays)))]
    except FileNotFoundError, SafetensorError, KeyError, ValueError:
        return Position(batch=batch)
    if [leaf.shape for leaf in leaves] != [leaf.shape for leaf in own]:
        return Position(batch=batch)
    for state in (average, sampler) if position.batch == batch else (average,):
        state |= {name: arrays[name].copy() for name in state.keys() & arrays.keys()}
    learner.state = jax.tree.unflatten(structure, jax.device_put(leaves))
    return Position(
        position.step * (position.batch or batch) // batch, position.progress, position.curve, batch
    )
