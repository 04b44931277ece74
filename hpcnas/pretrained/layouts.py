"""Reads the file layouts of published networks: from `config.json` to a block, and its weights by name."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hpcnas.architecture.blocks.backbone import Backbone
from hpcnas.architecture.blocks.resnet import EXPANSION, ResNet
from hpcnas.architecture.blocks.vit import VisionTransformer
from hpcnas.errors import InputError

Config = dict[str, Any]
Tensors = Mapping[str, np.ndarray]
Weights = dict[str, np.ndarray]  # by their paths in the block, as in "1.0.branch.0.kernel"

SUPPORTED = "ResNets in timm's or Microsoft's layout, DINOv2 and Google's ViT"
# timm's config.json gives only the name of an architecture.
_TIMM_RESNETS = {
    "resnet18": (False, 2, 2, 2, 2),
    "resnet34": (False, 3, 4, 6, 3),
    "resnet26": (True, 2, 2, 2, 2),
    "resnet50": (True, 3, 4, 6, 3),
    "resnet101": (True, 3, 4, 23, 3),
    "resnet152": (True, 3, 8, 36, 3),
}
_BATCH_NORM = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


class Layout(NamedTuple):
    block: Callable[[Config], Backbone]
    weights: Callable[[Any, Tensors], Weights]


def layout_of(config: Config) -> Layout:
    """Returns the readers for this config.json. Raises InputError if there are none."""
    kind = config.get("model_type") or config.get("architecture")
    if kind in _TIMM_RESNETS:
        return Layout(_timm_resnet, _timm_weights)
    if kind == "resnet":
        return Layout(_microsoft_resnet, _microsoft_weights)
    if kind in ("vit", "dinov2"):
        return Layout(_transformer, _transformer_weights)
    raise InputError(f"its architecture, {kind}, is not supported. These are: {SUPPORTED}")


def _require(config: Config, **supported: object) -> None:
    for name, value in supported.items():
        if config.get(name, value) != value:
            raise InputError(f"its config.json has {name} = {config[name]}, and only {value} is supported")


def _timm_resnet(config: Config) -> ResNet:
    _require(config, model_args={})
    bottleneck, *blocks = _TIMM_RESNETS[config["architecture"]]
    width = config["num_features"] // 8 // (EXPANSION if bottleneck else 1)
    return _resnet(blocks, width=width, bottleneck=bottleneck)


def _microsoft_resnet(config: Config) -> ResNet:
    width, bottleneck = config["embedding_size"], config["layer_type"] == "bottleneck"
    sizes = [width * (EXPANSION if bottleneck else 1) << stage for stage in range(len(config["depths"]))]
    _require(config, hidden_sizes=sizes, hidden_act="relu")
    _require(config, downsample_in_first_stage=False, downsample_in_bottleneck=False)
    channels = config.get("num_channels", 3)
    return _resnet(config["depths"], width=width, bottleneck=bottleneck, channels=channels)


def _resnet(blocks: list[int], **genes: Any) -> ResNet:
    genes |= {f"blocks{at}": count for at, count in enumerate(blocks, 1)}
    return ResNet(len(blocks), **genes)


def _transformer(config: Config) -> VisionTransformer:
    _require(config, hidden_act="gelu", qkv_bias=True, use_swiglu_ffn=False)
    width = config["hidden_size"]
    return VisionTransformer(
        config["num_hidden_layers"],
        channels=config.get("num_channels", 3),
        width=width,
        heads=config["num_attention_heads"],
        hidden=int(width * config["mlp_ratio"]) if "mlp_ratio" in config else config["intermediate_size"],
        patch=config["patch_size"],
        grid=config["image_size"] // config["patch_size"],
        epsilon=config["layer_norm_eps"],
    )


def _timm_weights(block: ResNet, tensors: Tensors) -> Weights:
    def names(stage: int, unit: int, place: int | None) -> tuple[str, str]:
        at = f"layer{stage}.{unit}." if stage else ""
        if place is None:
            return f"{at}downsample.0", f"{at}downsample.1"
        return f"{at}conv{place + 1}", f"{at}bn{place + 1}"

    return _resnet_weights(block, tensors, names)


def _microsoft_weights(block: ResNet, tensors: Tensors) -> Weights:
    def names(stage: int, unit: int, place: int | None) -> tuple[str, str]:
        part = "shortcut" if place is None else f"layer.{place}"
        at = f"encoder.stages.{stage - 1}.layers.{unit}.{part}" if stage else "embedder.embedder"
        return f"{at}.convolution", f"{at}.normalization"

    return _resnet_weights(block, _without_prefix(tensors), names)


def _resnet_weights(block: ResNet, tensors: Tensors, names: Callable[..., tuple[str, str]]) -> Weights:
    """`names` gives the file's convolution and batch norm at a place in a branch, or in the shortcut."""
    places = {"0": names(0, 0, 0)}
    for stage, count in enumerate(block.blocks, 1):
        if stage > 1 or block.bottleneck:
            places[f"{stage}.0.shortcut"] = names(stage, 0, None)
        for unit, place in np.ndindex(count, 3 if block.bottleneck else 2):
            places[f"{stage}.{unit}.branch.{place}"] = names(stage, unit, place)
    weights = {}
    for path, (convolution, norm) in places.items():
        weights[f"{path}.kernel"] = tensors[f"{convolution}.weight"].transpose(2, 3, 1, 0)
        weights |= {f"{path}.{ours}": tensors[f"{norm}.{theirs}"] for ours, theirs in _BATCH_NORM.items()}
    return weights


def _transformer_weights(block: VisionTransformer, tensors: Tensors) -> Weights:
    tensors = _without_prefix(tensors)
    positions = tensors["embeddings.position_embeddings"][0]
    weights = {
        "0.kernel": tensors["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0),
        "0.bias": tensors["embeddings.patch_embeddings.projection.bias"],
        "0.token": tensors["embeddings.cls_token"][0, 0] + positions[0],
        "0.positions": positions[1:].reshape(block.grid, block.grid, block.width),
        "scale": tensors["layernorm.weight"],
        "bias": tensors["layernorm.bias"],
    }
    is_dino = "encoder.layer.0.norm1.weight" in tensors
    norms = ("norm1", "norm2") if is_dino else ("layernorm_before", "layernorm_after")
    products = {
        "qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
        "mix": ["attention.output.dense"],
        "expand": ["mlp.fc1" if is_dino else "intermediate.dense"],
        "reduce": ["mlp.fc2" if is_dino else "output.dense"],
    }
    # DINOv2 scales each branch's output by channel, which its last product can do as well.
    scales = {"mix": "layer_scale1", "reduce": "layer_scale2"} if is_dino else {}
    for stage in range(1, block.depth + 1):
        at = f"encoder.layer.{stage - 1}"
        for ours, theirs in zip(("norm1", "norm2"), norms, strict=True):
            weights[f"{stage}.{ours}_scale"] = tensors[f"{at}.{theirs}.weight"]
            weights[f"{stage}.{ours}_bias"] = tensors[f"{at}.{theirs}.bias"]
        for ours, parts in products.items():
            scale = tensors[f"{at}.{scales[ours]}.lambda1"] if ours in scales else 1
            for name, theirs in (("kernel", "weight"), ("bias", "bias")):
                joined = np.concatenate([tensors[f"{at}.{part}.{theirs}"] for part in parts])
                weights[f"{stage}.{ours}_{name}"] = joined.T * scale
    return weights


def _without_prefix(tensors: Tensors) -> Tensors:
    """Names a classifier's weights as those of its backbone alone."""
    return {re.sub(r"^(resnet|vit|dinov2)\.", "", name): tensor for name, tensor in tensors.items()}
