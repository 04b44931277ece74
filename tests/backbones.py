"""Writes tiny backbones with random weights, in the layouts in which their publishers save them."""

import json

import numpy as np
from safetensors.numpy import save_file

KINDS = ("timm", "microsoft", "dinov2", "vit")


class _Tensors(dict):
    def __init__(self):
        self.random = np.random.default_rng(0)

    def draw(self, name, *shape, mean=0.0, spread=0.1):
        self[name] = np.float32(self.random.normal(mean, spread, shape))

    def layer(self, name, *shape, bias=True):
        """Adds a product or, with one axis, a norm."""
        if len(shape) == 1:
            self.draw(f"{name}.weight", *shape, mean=1)
        else:
            self.draw(f"{name}.weight", *shape, spread=np.prod(shape[1:]) ** -0.5)
        if bias:
            self.draw(f"{name}.bias", shape[0])

    def convolution(self, name, norm, filters, channels, k):
        self.layer(name, filters, channels, k, k, bias=False)
        self.layer(norm, filters)
        self.draw(f"{norm}.running_mean", filters)
        self.draw(f"{norm}.running_var", filters, mean=1)
        self[f"{norm}.num_batches_tracked"] = np.array(7)


def _timm(tensors):
    tensors.convolution("conv1", "bn1", 4, 3, 7)
    for stage, unit in np.ndindex(4, 2):
        at, width = f"layer{stage + 1}.{unit}", 4 << stage
        entering = width // 2 if stage and not unit else width
        tensors.convolution(f"{at}.conv1", f"{at}.bn1", width, entering, 3)
        tensors.convolution(f"{at}.conv2", f"{at}.bn2", width, width, 3)
        if entering != width:
            tensors.convolution(f"{at}.downsample.0", f"{at}.downsample.1", width, entering, 1)
    tensors.layer("fc", 10, 32)
    colours = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    return {
        "architecture": "resnet18",
        "num_features": 32,
        "pretrained_cfg": {"input_size": [3, 32, 32], **colours},
    }


def _microsoft(tensors):
    def add(name, *sizes):
        tensors.convolution(f"resnet.{name}.convolution", f"resnet.{name}.normalization", *sizes)

    add("embedder.embedder", 4, 3, 7)
    for stage, (entering, width) in enumerate([(4, 4), (16, 8)]):
        at = f"encoder.stages.{stage}.layers.0"
        add(f"{at}.shortcut", 4 * width, entering, 1)
        for place, sizes in enumerate([(width, entering, 1), (width, width, 3), (4 * width, width, 1)]):
            add(f"{at}.layer.{place}", *sizes)
    sizes = {"depths": [1, 1], "embedding_size": 4, "hidden_sizes": [16, 32], "image_size": 16}
    return {"model_type": "resnet", "layer_type": "bottleneck", **sizes}


def _transformer(tensors, is_dino):
    top, width, hidden = "" if is_dino else "vit.", 8, 16
    tensors.draw(f"{top}embeddings.cls_token", 1, 1, width)
    tensors.draw(f"{top}embeddings.position_embeddings", 1, 17, width, spread=1)
    tensors.layer(f"{top}embeddings.patch_embeddings.projection", width, 3, 4, 4)
    tensors.layer(f"{top}layernorm", width)
    for at in (f"{top}encoder.layer.{number}" for number in range(2)):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            tensors.layer(f"{at}.attention.{part}", width, width)
        for norm in ("norm1", "norm2") if is_dino else ("layernorm_before", "layernorm_after"):
            tensors.layer(f"{at}.{norm}", width)
        tensors.layer(f"{at}.mlp.fc1" if is_dino else f"{at}.intermediate.dense", hidden, width)
        tensors.layer(f"{at}.mlp.fc2" if is_dino else f"{at}.output.dense", width, hidden)
        for scale in ("layer_scale1", "layer_scale2") * is_dino:
            tensors.draw(f"{at}.{scale}.lambda1", width, mean=0.5)
    own = (
        {"model_type": "dinov2", "mlp_ratio": 2}
        if is_dino
        else {"model_type": "vit", "intermediate_size": 16}
    )
    sizes = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2}
    return own | sizes | {"patch_size": 4, "image_size": 16, "layer_norm_eps": 1e-6}


def write_backbone(folder, kind):
    folder.mkdir(parents=True)
    tensors = _Tensors()
    make = {"timm": _timm, "microsoft": _microsoft}.get(kind, lambda own: _transformer(own, kind == "dinov2"))
    (folder / "config.json").write_text(json.dumps(make(tensors)))
    (folder / "README.md").write_text("---\ntags:\n- vision\nlicense: mit\n---\n# A tiny network\n")
    save_file(dict(tensors), folder / "model.safetensors")
    return folder
