"""The rates, weight decay and augmentation that suit the data and the length of the full training.

A short trial sees what regularisation costs, but not what it gains. So it chooses only among these.
"""

import math

from hpcnas.search.probing import MIRROR, Findings, shifts
from hpcnas.spaces import Space
from hpcnas.spaces.choices import around
from hpcnas.training.recipes import Recipe

_USUAL_IMAGES = 50_000  # for which a recipe's weight decay is meant
_MOST_DOUBLINGS = 3
_LONG_STEPS = 10_000  # a higher rate wins short trials, but harms a training this long
# A shorter training has too little overfitting for these to cure.
_EPOCHS_FOR_SHIFTS = (3, 10, 40)
_EPOCHS_FOR_CUTOUT = 40
_EASY_ERROR = 0.1  # after the probe's few steps
_PARAMS_TO_MEMORISE = 10  # for each training image
_WARP = 0.15
_CUTOUT = 1 / 3  # of the side


def learning_choices(
    recipe: Recipe, space: Space, images: int, epochs: float, found: Findings
) -> dict[str, list]:
    # An epoch of fewer images has fewer steps in which to forget them.
    doublings = min(max(round(math.log2(_USUAL_IMAGES / images) / 2), 0), _MOST_DOUBLINGS)
    is_long = recipe.steps(epochs, images) >= _LONG_STEPS
    rates = [each for each in around(recipe.lr) if each <= recipe.lr or not is_long]
    choices: dict[str, list] = {"lr": rates, "wd": [*around(recipe.wd * 2**doublings)]}
    if found.tolerated is None:
        return choices
    sizes = [0, *shifts(space.task)]
    harmless = [not size or f"shift({size})" in found.tolerated for size in sizes[1:]]
    level = 0
    while level < len(harmless) and harmless[level] and epochs >= _EPOCHS_FOR_SHIFTS[level]:
        level += 1
    choices["shift"] = list(dict.fromkeys(sizes[level : level + 2]))
    choices["flip"] = [0.5] if MIRROR in found.tolerated else [0.0, 0.5]
    # A warp pays on data so easy that it is soon learnt by heart, unless its objects are exactly aligned.
    if (
        found.error < _EASY_ERROR
        and f"shift({sizes[2]})" in found.tolerated
        and epochs >= _EPOCHS_FOR_SHIFTS[0]
    ):
        choices["warp"] = [_WARP]
    if epochs >= _EPOCHS_FOR_CUTOUT and found.tolerated and _could_memorise(space, images):
        choices["cutout"] = [round(_CUTOUT * min(space.task.shape[:2]))]
    return choices


def _could_memorise(space: Space, images: int) -> bool:
    return any(space.cost(each).params >= _PARAMS_TO_MEMORISE * images for each in space.starting_networks())
