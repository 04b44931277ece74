"""Holds backbones against their publishers' code: python -m benchmarks.backbones PHOTOGRAPHS [NAME ...]

For each, it prints the largest difference of the features over the largest feature, and the CPU seconds for
an image. It needs transformers, and timm for timm's networks. Run it on one core, with taskset.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers
from safetensors.numpy import save_file

from benchmarks.race.cpu import has_bfloat16
from hpcnas import data
from hpcnas.pretrained import backbones, features
from hpcnas.pretrained.files import locate
from hpcnas.pretrained.space import network
from hpcnas.training.backend import detect
from hpcnas.training.trainer import Trainer

NAMES = (
    *("facebook/dinov2-small", "google/vit-base-patch16-224"),
    *("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50"),
)


def publishers(name: str) -> Callable[[torch.Tensor], torch.Tensor]:
    """Returns the publisher's network, pooled as hpcnas does by default."""
    if name.startswith("timm/"):
        import timm

        return timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=0).eval()
    model = transformers.AutoModel.from_pretrained(name).eval()

    def pooled(x: torch.Tensor) -> torch.Tensor:
        y = model(
            x, **{"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
        ).last_hidden_state
        return y.mean((2, 3)) if y.ndim == 4 else torch.cat([y[:, 0], y[:, 1:].mean(1)], 1)

    return pooled


def cpu_seconds(runs: dict[str, Callable], repeats: int) -> dict[str, float]:
    """Returns the least time of each, taking turns so that all meet the same load."""
    seconds = {name: [] for name in runs}
    for _ in range(repeats):
        for name, run in runs.items():
            began = time.process_time()
            run()
            seconds[name].append(time.process_time() - began)
    return {name: min(own) for name, own in seconds.items()}


def compare(name: str, trainer: Trainer, count: int, repeats: int) -> str:
    dataset, backbone = trainer.data, backbones.load(locate(name))
    indices, scaling, model = dataset.sample(dataset.train, count), dataset.scaling(), publishers(name)
    pixels = np.float32((dataset.images[indices] - backbone.scaling.mean) / backbone.scaling.std)
    x = torch.from_numpy(pixels).permute(0, 3, 1, 2)  # channels last

    def theirs(x: torch.Tensor, in_bfloat16: bool = False) -> np.ndarray:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, in_bfloat16):
            return model(x).float().numpy()

    with TemporaryDirectory() as folder:
        save_file(backbone.weights_for(scaling), file := str(Path(folder, "weights")))
        text = str(network(dataset.shape[:2], backbone.block))

        def ours() -> np.ndarray:
            return np.concatenate([*features.in_batches(trainer, text, file, indices, scaling.constants())])

        expected = theirs(x)
        difference = abs(ours()[:count] - expected).max() / abs(expected).max()
        runs = {
            "hpcnas": ours,
            "PyTorch": partial(theirs, x),
            "channels first": partial(theirs, x.contiguous()),
        }
        runs |= {"bfloat16": partial(theirs, x, True)} if has_bfloat16() else {}
        times = cpu_seconds(runs, repeats) if repeats else {}
    return f"{name}: {difference:.1e}" + "".join(
        f"; {how} {1000 * s / count:.1f} ms" for how, s in times.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photographs")
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--pixels", type=int, default=168)
    parser.add_argument("--images", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3, help="of each timing; 0 for none")
    given = parser.parse_args()
    torch.set_num_threads(1)
    dataset = data.prepare(given.photographs, data.DataOptions(image_size=(given.pixels,) * 2))
    trainer = Trainer(dataset, detect())
    for name in given.names:
        print(compare(name, trainer, given.images, given.repeats), flush=True)


if __name__ == "__main__":
    main()
