"""Lets a training that was stopped go on from where it was."""

import json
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


def store(path: Path, learner: Learner, position: Position, sampler: Arrays) -> None:
    arrays = {str(place): np.asarray(array) for place, array in enumerate(jax.tree.leaves(learner.state))}
    arrays["position"] = np.frombuffer(json.dumps(asdict(position)).encode(), np.uint8)
    write_atomically(path, save(arrays | sampler))


def restore(path: Path, learner: Learner, batch: int, sampler: Arrays) -> Position:
    """Loads a checkpoint into the learner and the sampler's state.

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
    if position.batch == batch:
        sampler |= {name: arrays[name].copy() for name in sampler.keys() & arrays.keys()}
    learner.state = jax.tree.unflatten(structure, jax.device_put(leaves))
    return Position(
        position.step * (position.batch or batch) // batch, position.progress, position.curve, batch
    )
