"""Shapes, and the arithmetic of windows that slide over a feature map.

A shape is that of one image: (height, width, channels), or (features,) once it is flat.
"""

from typing import Literal, NamedTuple

from hpcnas.errors import InputError

Shape = tuple[int, ...]
Padding = Literal["same", "valid"]
Side = Literal["height", "width"]
Size = int | tuple[int, ...]  # of a square window, or a window's height and width

SIDES: tuple[Side, Side] = ("height", "width")
MAX_WINDOW = 1024
MAX_WIDTH = 1_000_000  # filters or units


class Window(NamedTuple):
    """A window that slides along one side. Padding is split as in Keras and Flax: the odd pixel last."""

    length: int
    size: int
    stride: int
    pad: Padding

    @property
    def outputs(self) -> int:
        """Returns the length of the output, which is the number of positions that the window takes."""
        if self.pad == "same":
            return -(-self.length // self.stride)
        return (self.length - self.size) // self.stride + 1

    @property
    def padding(self) -> tuple[int, int]:
        """Returns the pixels of padding before and after the side."""
        total = max((self.outputs - 1) * self.stride + self.size - self.length, 0)
        return total // 2, total - total // 2


def both_sides(size: Size) -> tuple[int, ...]:
    """Returns a window's height and width."""
    return (size, size) if isinstance(size, int) else size


def windows(sides: Shape, size: Size, stride: int, pad: Padding) -> tuple[Window, Window]:
    """Returns how a window slides down and across a map with this height and width."""
    height, width = both_sides(size)
    return Window(sides[0], height, stride, pad), Window(sides[1], width, stride, pad)


def feature_map(shape: Shape) -> Shape:
    """Returns the shape, or raises InputError if it is already flat."""
    if len(shape) != 3:
        raise InputError("it needs a feature map, so it must come before flatten, gap and dense")
    return shape


def slide(shape: Shape, size: int, stride: int, pad: Padding) -> Shape:
    """Returns the height and width that a square window leaves of a feature map."""
    height, width, _ = feature_map(shape)
    if pad == "valid" and size > min(height, width):
        raise InputError(f"its {size}x{size} window is larger than the {height}x{width} map")
    return Window(height, size, stride, pad).outputs, Window(width, size, stride, pad).outputs
