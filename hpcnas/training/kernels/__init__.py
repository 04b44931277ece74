"""Tuned forms of the functions in `operations`, which CPUs and GPUs both use. `tuned.py` lists them.

On a CPU, feature maps are laid out [height, width, batch, channels]: whatever mixes pixels then works on
long contiguous rows, as a matrix product or a vectorised loop. On a GPU they are [batch, height, width,
channels], as in Flax. A `Layout` names one of the two.
"""

from typing import Literal

Layout = Literal["HWNC", "NHWC"]


def spatial_axes(layout: Layout) -> tuple[int, int]:
    return layout.index("H"), layout.index("W")
