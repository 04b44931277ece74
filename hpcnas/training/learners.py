"""Chooses how a network is trained on this device."""

from collections.abc import Sequence

from hpcnas.architecture import Architecture, Task
from hpcnas.training.backend import Backend
from hpcnas.training.crew import Crew, HelperLost
from hpcnas.training.learner import Learner, Step
from hpcnas.training.packing import Arrays
from hpcnas.training.recipes import Recipe

__all__ = ["Arrays", "HelperLost", "Learner", "Step", "learner_for"]


def learner_for(
    architecture: Architecture,
    task: Task,
    recipe: Recipe,
    backend: Backend,
    lent: Sequence[Sequence[int]] = (),
) -> Learner:
    """Returns a learner for one network. `lent` has the cores of each idle CPU worker that may help."""
    return Crew(architecture, task, recipe, lent) if lent else Learner(architecture, task, recipe, backend)
