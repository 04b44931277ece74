"""What a network is: its layers, their one-line text, shapes and costs. No JAX and no MPI."""

from hpcnas.architecture.layers import Shape
from hpcnas.architecture.network import Architecture, Cost, Learning, Placed, Task
from hpcnas.architecture.text import parse

__all__ = ["Architecture", "Cost", "Learning", "Placed", "Shape", "Task", "parse"]
