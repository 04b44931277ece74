"""The values that the default space's networks are made of, which users can narrow or widen."""

from typing import NamedTuple


def around(value: float) -> tuple[float, ...]:
    """Returns the value, its half and its double."""
    return tuple(dict.fromkeys((value, value / 2, value * 2)))


class Choices(NamedTuple):
    """Lists the values of each gene and learning setting. Starting networks have a setting's first value."""

    # Few, and multiples of 8, so that candidates share compiled programs and fill vector units.
    filters: tuple[int, ...] = (8, 16, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, 256, 384, 512)
    k: tuple[int, ...] = (3, 5)
    units: tuple[int, ...] = (64, 128, 256, 512)
    dropout: tuple[float, ...] = (0.0, 0.1, 0.2, 0.4)
    lr: tuple[float, ...] = around(1e-2)
    wd: tuple[float, ...] = around(0.3)
    flip: tuple[float, ...] = (0.0, 0.5)
    shift: tuple[int, ...] = (0, 1, 2)
    resolution: tuple[int, ...] = ()  # of the longer side; by default the images' own, or down to half of it
    # Without values, these are left out of the networks' text.
    vflip: tuple[float, ...] = ()
    mixup: tuple[float, ...] = ()
    warp: tuple[float, ...] = ()
    cutout: tuple[int, ...] = ()
