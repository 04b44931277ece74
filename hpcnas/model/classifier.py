"""A saved network, or an ensemble of them, as a Flax module that takes pixels."""

from dataclasses import field
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from hpcnas.architecture import Architecture
from hpcnas.data.scaling import Scaling, scale, split_float64
from hpcnas.data.values import MISSING_FROM
from hpcnas.runs.model_card import member_name
from hpcnas.training.network import PLAIN, Kernels, Network


class Classifier(Network):
    """Maps images [batch, height, width, channels], as the ONNX file takes them, to logits [batch, classes].

    It scales the pixels as training did. `apply(variables, images, method="embed")` returns the features.
    """

    scaling: Scaling = field(kw_only=True)
    channels: int = field(kw_only=True)
    dtype: str = field(default="float32", kw_only=True)  # of the activations

    def embed(self, images: Array, training: bool = False) -> Array:  # type: ignore[override]
        """Returns the features [batch, features] that enter the output layer."""
        if images.ndim != 4 or images.shape[-1] != self.channels:
            raise ValueError(
                f"images must be [batch, height, width, {self.channels}], not {list(images.shape)}"
            )
        pixels = jnp.asarray(self.for_device(images))
        if self.scaling.tails and jnp.issubdtype(pixels.dtype, jnp.inexact):
            pixels = jnp.where(abs(pixels.real) <= MISSING_FROM, pixels, jnp.nan)
        x = scale(pixels, self.scaling.constants()).astype(self.dtype)
        if training or self.architecture.learning.tta != 2:
            return super().embed(x, training)
        # The output layer is linear, so the mean of the features gives the mean of the logits.
        return super().embed(jnp.concatenate([x, x[:, :, ::-1]])).reshape(2, len(x), -1).mean(0)

    @nn.nowrap
    def for_device(self, images: Any) -> Any:
        """Packs float64 images so that they keep their digits in JAX, which would round them to float32."""
        return _packed(images, self.scaling)


class EnsembleClassifier(nn.Module):
    """Averages the logits of several classifiers. Their variables are under "member0" and so on."""

    architectures: tuple[Architecture, ...]
    classes: int
    scaling: Scaling
    channels: int
    kernels: Kernels = PLAIN
    dtype: str = "float32"

    def setup(self) -> None:
        shared = {"scaling": self.scaling, "channels": self.channels, "dtype": self.dtype}
        self.members = [
            Classifier(architecture, self.classes, self.kernels, name=member_name(number), **shared)  # type: ignore[arg-type]
            for number, architecture in enumerate(self.architectures)
        ]

    def __call__(self, images: Array, training: bool = False) -> Array:
        return jnp.mean(jnp.stack([member(images, training) for member in self.members]), 0, jnp.float32)

    def embed(self, images: Array, training: bool = False) -> Array:
        """Returns the members' features, side by side."""
        return jnp.concatenate([member.embed(images, training) for member in self.members], axis=1)

    @nn.nowrap
    def for_device(self, images: Any) -> Any:
        """Packs float64 images, as `Classifier.for_device` does."""
        return _packed(images, self.scaling)


def _packed(images: Any, scaling: Scaling) -> Any:
    if not (scaling.tails and isinstance(images, np.ndarray)):
        return images
    with np.errstate(over="ignore", invalid="ignore"):  # of infinity and no-data values
        return split_float64(images)
