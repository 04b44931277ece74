"""Chooses how a network is trained on this device."""

from collections.abc import Sequence

from hpcnas.architecture import Architecture, Task
from hpcnas.training.backend import Backend
from hpcnas.training.cpu.data_parallel import DataParallelLearner, HelperLost
from hpcnas.training.cpu.learner import CpuLearner
from hpcnas.training.gpu_learner import GpuLearner
from hpcnas.training.learner import Learner, Step
from hpcnas.training.recipes import Recipe
from hpcnas.training.variables import Arrays

__all__ = ["Arrays", "HelperLost", "Learner", "Step", "learner_for"]


def learner_for(
    architecture: Architecture,
    task: Task,
    recipe: Recipe,
    backend: Backend,
    lent: Sequence[Sequence[int]] = (),
) -> Learner:
    """Returns a learner for one network. `lent` has the cores of each idle CPU worker that may help."""
    if backend.fused:
        return GpuLearner(architecture, task, recipe, backend)
    if helpers := lent[: recipe.batch - 1]:  # each needs an image at least
        return DataParallelLearner(architecture, task, recipe, backend, helpers)
    return CpuLearner(architecture, task, recipe, backend)
