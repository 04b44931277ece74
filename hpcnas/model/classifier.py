"""A saved network as a Flax module that takes pixels."""

from dataclasses import field
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from hpcnas.data.scaling import Scaling, scale, split_float64
from hpcnas.data.values import MISSING_FROM
from hpcnas.training.network import Network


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
        if not (self.scaling.tails and isinstance(images, np.ndarray)):
            return images
        with np.errstate(over="ignore", invalid="ignore"):  # of infinity and no-data values
            return split_float64(images)
