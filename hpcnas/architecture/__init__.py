"""What a network is: its blocks, their one-line text, shapes and costs. It imports neither JAX nor MPI."""

from hpcnas.architecture.geometry import Shape
from hpcnas.architecture.learning import Learning
from hpcnas.architecture.network import Architecture, Cost, Origin, Placed, Task
from hpcnas.architecture.text import parse

__all__ = ["Architecture", "Cost", "Learning", "Origin", "Placed", "Shape", "Task", "parse"]
