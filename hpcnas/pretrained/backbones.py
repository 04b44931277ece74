"""Loads a backbone's weights, and adapts them to a data set's images."""

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from hpcnas.architecture import Architecture, Shape, blocks, parse
from hpcnas.architecture.blocks import Chain, Reused, VisionTransformer
from hpcnas.architecture.blocks.backbone import COLOURS, Backbone
from hpcnas.data.scaling import Scaling
from hpcnas.errors import InputError
from hpcnas.pretrained.files import CONFIG, PREPROCESSOR, WEIGHTS, Files
from hpcnas.pretrained.layouts import Weights, layout_of
from hpcnas.runs import saved_model

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the mean and the deviation of its colours
_USUAL_SIDE = 224
# The least side, as a share of the one that it was trained on. Below that, its features are of little use.
_LEAST_OF_TRANSFORMER, _LEAST_OF_RESNET = 1 / 2, 2 / 7
_RESNET_STEP = 16  # pixels
_WEIGHT_IF_NONE = 0.05


@dataclass(frozen=True, eq=False)
class Pretrained:
    """A backbone at its whole depth, with its weights."""

    name: str
    block: Backbone
    weights: Weights
    scaling: Scaling  # of the pixels that it was trained on
    size: Shape  # of those images

    @cached_property
    def usual_weight(self) -> float:
        """The median of its kernels' standard deviations."""
        spreads = [array.std() for path, array in self.weights.items() if path.endswith("kernel")]
        return float(np.median(spreads or 0)) or _WEIGHT_IF_NONE

    def sizes(self, shape: Shape) -> list[Shape]:
        """Lists the heights and widths that it can take images of this shape at, the smallest first."""
        if isinstance(self.block, Reused):
            return [self.size]
        side, own = math.sqrt(math.prod(self.size)), math.sqrt(shape[0] * shape[1])
        step, least = _RESNET_STEP, _LEAST_OF_RESNET
        if isinstance(self.block, VisionTransformer):
            step, least = self.block.patch, _LEAST_OF_TRANSFORMER
        steps = range(max(round(least * side / step), 1), max(round(max(side, own) / step), 1) + 1)
        most = blocks.Resize.genes["height"].high or 0
        sizes = (
            tuple(step * int(np.clip(round(count * length / own), 1, most // step)) for length in shape[:2])
            for count in steps
        )
        return list(dict.fromkeys(sizes))

    def weights_for(self, scaling: Scaling, layer: int = 1) -> Weights:
        """Returns the weights by their saved names, for images with this scaling and the block at `layer`."""
        own, wanted = len(scaling.mean), self.block.channels
        # Each of the backbone's channels is the mean of the image's channels that lie at the same height.
        bands = np.repeat(np.eye(own), wanted, 0).reshape(wanted, own, own).mean(1).T
        gain, offset = np.ones(own), np.zeros(own)
        mean, std = np.zeros(wanted), np.ones(wanted)
        # Other pixels than ordinary 8-bit ones have no common scale, and so stay standardised.
        if not (scaling.tails or self.scaling.tails) and own in (1, wanted):
            gain, offset = np.array(scaling.std), np.array(scaling.mean)
            mean, std = np.array(self.scaling.mean), np.array(self.scaling.std)
        colours = {
            f"{COLOURS}.kernel": (gain[:, None] * bands / std)[None, None],
            f"{COLOURS}.bias": (offset @ bands - mean) / std,
        }
        named = (self.weights | colours).items()
        return {f"{layer}.{path}": np.ascontiguousarray(array, np.float32) for path, array in named}

    def fits(self, block: Backbone) -> bool:
        """Says whether the block is this backbone, however it is cut, pooled and tuned."""
        names = "depth", "taps", "pool", "fourier", "tune", "rank"
        free = {name: getattr(self.block, name, None) for name in names}
        whole = replace(block, **{name: value for name, value in free.items() if name in block.genes})  # type: ignore[arg-type]
        return whole == self.block and block.depth <= self.block.depth


def load(files: Files) -> Pretrained:
    """Reads a backbone. Raises InputError if it is unsupported or damaged."""
    try:
        backbone = _own_model(files) if files.is_own_model else _published(files)
        parse(str(Architecture((backbone.block,))))  # checks each gene's range
        return backbone
    except InputError as error:
        reason = str(error)
    except (SafetensorError, OSError, json.JSONDecodeError) as error:
        again = f"Delete {files.folder.parents[1]}, and it is fetched" if files.revision else "Copy it"
        reason = f"a file in {files.folder} is damaged or cut short ({error}). {again} again"
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError, IndexError) as error:
        reason = f"its files do not hold the network that they should ({error!r})"
    raise InputError(f"cannot use --pretrained {files.name}: {reason}")


def _published(files: Files) -> Pretrained:
    import ml_dtypes  # noqa: F401 (it lets NumPy read bfloat16)

    def read(name: str) -> dict[str, Any]:
        return json.loads((files.folder / name).read_bytes()) if (files.folder / name).is_file() else {}

    config, preprocessor = read(CONFIG), read(PREPROCESSOR)
    layout, timm = layout_of(config), config.get("pretrained_cfg", {})
    block = layout.block(config)
    tensors = {name: np.float32(tensor) for name, tensor in load_file(files.folder / WEIGHTS).items()}
    weights = layout.weights(block, tensors)  # type: ignore[arg-type]
    side = min(config.get("image_size") or timm.get("input_size", [_USUAL_SIDE])[-1], _USUAL_SIDE)
    counted = sum(array.size for path, array in weights.items() if not path.endswith((".mean", ".var")))
    if counted + block.channels * (block.channels + 1) != block.params((side, side, block.channels)):
        raise InputError(f"its weights do not have the sizes that its {CONFIG} gives")
    mean, std = (
        np.resize(preprocessor.get(f"image_{name}") or timm.get(name) or usual, block.channels) * 255
        for name, usual in zip(("mean", "std"), _IMAGENET, strict=True)
    )
    return Pretrained(files.name, block, weights, Scaling(tuple(mean), tuple(std)), (side, side))


def _own_model(files: Files) -> Pretrained:
    card = saved_model.read_card(files.folder)
    if card.members:
        raise InputError("it is an ensemble. Give its run's best/ instead")
    blocks.require(card.blocks)
    if not (layers := parse(card.architecture).layers):
        raise InputError("it has no layer but its output")
    *size, channels = card.preprocessing.shape
    saved = load_file(files.folder / saved_model.WEIGHTS)
    weights = {name: array for name, array in saved.items() if not name.startswith("output.")}
    block = Reused(len(layers) - 1, channels=channels, body=Chain(layers))
    return Pretrained(files.name, block, weights, card.scaling, tuple(size))
