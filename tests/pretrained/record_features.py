"""Writes features.json with transformers and timm: python -m tests.pretrained.record_features"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from safetensors.torch import load_file

from benchmarks.backbones import publishers
from tests.backbones import KINDS, write_backbone
from tests.pretrained.test_backbones import picture

IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def tiny_timm(folder):
    layout = {"layers": (2, 2, 2, 2), "channels": (4, 8, 16, 32), "num_classes": 0}
    model = timm.models.ResNet(timm.models.resnet.BasicBlock, **layout)
    model.conv1, model.bn1 = torch.nn.Conv2d(3, 4, 7, 2, 3, bias=False), torch.nn.BatchNorm2d(4)
    model.layer1[0] = timm.models.resnet.BasicBlock(4, 4)  # timm's stem always has 64 filters
    assert not model.load_state_dict(load_file(folder / "model.safetensors"), strict=False).missing_keys
    return model.eval()


def record(model, size, colours=IMAGENET):
    x = torch.from_numpy(np.float32((picture(*size) / 255 - colours[0]) / colours[1])).permute(0, 3, 1, 2)
    features = model(x)[0].tolist()
    return {"size": size, "features": [float(f"{value:.6g}") for value in features[:8] + features[-8:]]}


if __name__ == "__main__":
    found = {}
    with TemporaryDirectory() as root:
        for kind in KINDS:
            folder = write_backbone(Path(root, kind), kind)
            found[kind] = record(tiny_timm(folder) if kind == "timm" else publishers(str(folder)), (20, 27))
    for name in ("facebook/dinov2-small", "timm/resnet18.a1_in1k", "microsoft/resnet-50"):
        found[name] = record(publishers(name), (70, 98))
    found["google/vit-base-patch16-224"] = record(
        publishers("google/vit-base-patch16-224"), (64, 96), (0.5, 0.5)
    )
    lines = (f' "{name}": {json.dumps(own)}' for name, own in found.items())
    Path(__file__).with_name("features.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
