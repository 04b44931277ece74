"""Reads labelled images once into a cache, then splits them and serves them from there.

`sources.prepare` takes these steps:

1. `formats` lists the images with their labels, splits and groups.
2. `survey` chooses one size and type, `decode` converts the images, and `store` writes them to the `cache`.
3. `duplicates` finds the images that are copies of each other.
4. `dataset` opens the cache entry, draws the `splits`, and runs `scale_fitting` and the `checks` for leaks.
"""

from hpcnas.data.dataset import Dataset, open_dataset
from hpcnas.data.files import find_images
from hpcnas.data.options import DataOptions
from hpcnas.data.preprocessing import Preprocessing
from hpcnas.data.sources import from_arrays, peek, prepare
from hpcnas.data.summary import summarise

__all__ = [
    "DataOptions",
    "Dataset",
    "Preprocessing",
    "find_images",
    "from_arrays",
    "open_dataset",
    "peek",
    "prepare",
    "summarise",
]
