"""Makes the batches that a network sees: it gathers stored images, scales them and augments them."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hpcnas.architecture import Shape
from hpcnas.data.scaling import is_linear, scale, split_float64
from hpcnas.training.backend import Backend
from hpcnas.training.recipes import Recipe

# A plan says how to make one batch. It has a row for each of these, and a column for each image.
INDEX, FLIP, SHIFT_Y, SHIFT_X, CUTOUT_TOP, CUTOUT_LEFT, CUTOUT_SIZE = range(7)
_HORIZONTAL, _VERTICAL = 1, 2  # the bits of FLIP
# A plan with an affine warp, which reads four times the pixels, also holds a 2x2 matrix less the identity.
WARP = slice(7, 11)
# A plan with mixup ends with one more row: the share that each image takes of the one before it.
_UNIT = 1e-4  # a plan holds integers, so the warp and mixup rows count in this unit
_WARP_PROBABILITY = 0.75  # a warp also blurs, and the network has to know sharp images too


class Feed:
    """Keeps the images on the device if they fit, and otherwise sends each batch from the host."""

    def __init__(self, images: np.ndarray, backend: Backend, zoom: float = 1) -> None:
        """`zoom` is the side of these images divided by the original side, to which a recipe refers."""
        self.shape, self.zoom = images.shape[1:], zoom
        # Packing all of float64 for the device would take twice their size in each worker's memory.
        self._resident = images.nbytes <= backend.resident_bytes and images.dtype != np.float64
        self._images: Any = np.asarray(images)
        if self._resident:
            self._images = jax.device_put(images, backend.everywhere)
        self._make = _compiled_maker(backend)

    def source(self, plans: list[np.ndarray]) -> tuple[Any, list[np.ndarray]]:
        """Returns images that hold all these batches, and the plans with their indices into those."""
        if self._resident:
            return self._images, plans
        local = np.array(plans)
        wanted = local[:, INDEX].flatten()
        local[:, INDEX] = np.arange(len(wanted)).reshape(len(plans), -1)
        return split_float64(self._images[wanted]), list(local)

    def batch(self, plan: np.ndarray, scaling: np.ndarray) -> Array:
        """Makes one batch, given the constants of a `Scaling`."""
        images, (plan,) = self.source([plan])
        return self._make(images, plan, scaling)


@cache
def _compiled_maker(backend: Backend) -> Callable:
    return backend.whole(batch_maker(backend))


@cache
def batch_maker(backend: Backend) -> Callable:
    """Returns the function that makes a batch from the images, a plan and the scale's constants."""

    @backend.part
    def gather(images: Array, plan: Array, scaling: Array) -> tuple[Array, Array]:
        """Lays the batch side by side as the channels of one image, which a CPU scales much faster."""
        chosen = images[plan[INDEX]]
        return chosen.transpose(1, 2, 0, 3).reshape(*chosen.shape[1:3], -1), jnp.tile(scaling, len(chosen))

    @backend.part
    def from_bytes(images: Array, plan: Array, scaling: Array) -> Array:
        return _augment(images, plan[INDEX], plan, partial(scale, constants=scaling), backend)

    @backend.part
    def from_scaled(side_by_side: Array, plan: Array) -> Array:
        count = plan.shape[1]
        images = side_by_side.reshape(*side_by_side.shape[:2], count, -1).transpose(2, 0, 1, 3)
        return _augment(images, np.arange(count), plan, lambda pixels: pixels, backend)

    scale_images, mix = backend.part(scale), backend.part(partial(mixed, axis=backend.layout.index("N")))

    def make(images: Array, plan: Array, scaling: Array) -> Array:
        # Interpolation must not spread NaN or an outlier, but a linear scale can wait, which saves a copy.
        if is_linear(scaling):
            batch = from_bytes(images, plan, scaling)
        else:
            batch = from_scaled(scale_images(*gather(images, plan, scaling)), plan)
        return mix(batch, plan) if _has_mixup(plan) else batch

    return make


def mixed(batch: Array, plan: Array, axis: int = 0) -> Array:
    """Blends each image or label with the one before it, if the plan has mixup (Zhang et al., 2018)."""
    if not _has_mixup(plan):
        return batch
    shares = (plan[-1] * _UNIT).astype(batch.dtype).reshape(-1, *[1] * (batch.ndim - 1 - axis))
    return batch + shares * (jnp.roll(batch, 1, axis) - batch)


def _has_mixup(plan: Array) -> bool:
    return len(plan) - 1 in (WARP.start, WARP.stop)


def _augment(images: Array, indices: Any, plan: Array, finish: Callable, backend: Backend) -> Array:
    """Flips, shifts and warps the images as the plan says, applies `finish`, and erases the cutout."""
    _, height, width, _ = images.shape
    choices = plan[:, :, None, None]
    y, x = np.arange(height)[:, None], np.arange(width)

    def pixels_at(rows: Any, columns: Any) -> Array:
        rows, columns = (
            jnp.clip(rows + choices[SHIFT_Y], 0, height - 1),
            jnp.clip(columns + choices[SHIFT_X], 0, width - 1),
        )
        rows = jnp.where(choices[FLIP] & _VERTICAL, height - 1 - rows, rows)
        columns = jnp.where(choices[FLIP] & _HORIZONTAL, width - 1 - columns, columns)
        return images.at[indices[:, None, None], rows, columns].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )

    if len(plan) >= WARP.stop:
        (a, b, c, d), dy, dx = choices[WARP] * _UNIT, y - (height - 1) / 2, x - (width - 1) / 2
        pixels = _bilinear(pixels_at, y + a * dy + b * dx, x + c * dy + d * dx)
    else:
        pixels = pixels_at(y, x)
    down, across = y - choices[CUTOUT_TOP], x - choices[CUTOUT_LEFT]
    kept = (jnp.minimum(down, across) < 0) | (jnp.maximum(down, across) >= choices[CUTOUT_SIZE])
    batch = (finish(pixels) * kept[..., None]).astype(backend.dtype)
    return batch.transpose(["NHWC".index(axis) for axis in backend.layout])


def _bilinear(pixels_at: Callable[[Array, Array], Array], rows: Any, columns: Any) -> Array:
    top, left = jnp.floor(rows).astype(int), jnp.floor(columns).astype(int)
    down, across = (rows - top)[..., None], (columns - left)[..., None]
    upper, lower = (
        (1 - across) * pixels_at(row, left) + across * pixels_at(row, left + 1) for row in (top, top + 1)
    )
    return (1 - down) * upper + down * lower


def training_plans(
    indices: np.ndarray, shape: Shape, recipe: Recipe, seed: int, first_step: int
) -> Iterator[np.ndarray]:
    """Yields shuffled epochs for ever. A step's plan depends only on the seed and the step's number."""
    epoch, skipped = divmod(first_step * recipe.batch, len(indices))
    waiting: list[np.ndarray] = []
    while True:
        random = np.random.default_rng([seed, epoch])
        plan = np.hstack(
            [*waiting, _augmented(random.permutation(indices), shape, recipe, random)[:, skipped:]]
        )
        while plan.shape[1] >= recipe.batch:
            yield np.ascontiguousarray(plan[:, : recipe.batch])
            plan = plan[:, recipe.batch :]
        epoch, skipped, waiting = epoch + 1, 0, [plan]


def ordered_plans(
    indices: np.ndarray, shape: Shape, batch: int, recipe: Recipe | None = None
) -> Iterator[np.ndarray]:
    """Yields the images in order, augmented if there is a recipe. Repeated images fill the last batch."""
    random = np.random.default_rng(0)
    for start in range(0, len(indices), batch):
        own = np.resize(indices[start : start + batch], batch)
        yield _augmented(own, shape, recipe, random) if recipe else _plain(own)


def _plain(indices: np.ndarray) -> np.ndarray:
    return np.pad(indices.astype(np.int32)[None], ((0, WARP.start - 1), (0, 0)))


def _augmented(indices: np.ndarray, shape: Shape, recipe: Recipe, random: np.random.Generator) -> np.ndarray:
    plan, count = _plain(indices), len(indices)
    plan[FLIP] = random.random(count) < recipe.flip
    plan[[SHIFT_Y, SHIFT_X]] = random.integers(-recipe.shift, recipe.shift + 1, (2, count))
    if recipe.cutout:  # its centre may be any pixel
        plan[[CUTOUT_TOP, CUTOUT_LEFT]] = random.integers(0, shape[:2], (count, 2)).T - recipe.cutout // 2
        plan[CUTOUT_SIZE] = recipe.cutout
    if recipe.vflip:
        plan[FLIP] |= _VERTICAL * (random.random(count) < recipe.vflip)
    fractions = []
    if recipe.warp:
        most = np.where(random.random(count) < _WARP_PROBABILITY, recipe.warp, 0)
        rotation, zoom_y, zoom_x, shear = most * random.uniform(-1, 1, (4, count))
        fractions += [zoom_y, rotation, shear / 2 - rotation, zoom_x]
    if recipe.mixup:
        fractions += [0.5 - abs(random.beta(recipe.mixup, recipe.mixup, count) - 0.5)]
    return np.vstack([plan, *((row / _UNIT).astype(np.int32) for row in fractions)])
