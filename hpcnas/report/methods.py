"""Says how a run was made: as a paragraph for a paper's methods, and as the command that repeats it."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hpcnas.architecture import parse
from hpcnas.architecture.learning import LEARNING_GENES
from hpcnas.config.settings import SEARCH_SETTINGS, TABLE_FLAGS, TRAIN_SETTINGS, Settings, flag
from hpcnas.durations import format_duration
from hpcnas.report import facts
from hpcnas.runs.events import Trial
from hpcnas.runs.info import RunInfo
from hpcnas.runs.run import Run
from hpcnas.runs.verdict import winner_is_of_final_round
from hpcnas.training.metric_names import TITLES
from hpcnas.training.recipes import RECIPES

# Muon leaves backbones and the output layer to Adam, so it trains nothing in a network of only these.
_WITHOUT_MUON = {*LEARNING_GENES, "resize", "dropout", "vit", "resnet", "reused"}
_OPTIMISERS = {
    "muon": "Muon (with Adam for the output layer, biases and scales)",
    "adam": "Adam",
    "rmsprop": "RMSprop",
}


def paragraph(run: Run, winner: Trial, has_intervals: bool) -> str:
    """Returns the methods of a run that has a trained model."""
    parts = _data(run), _search(run), _training(run, winner), _testing(run, has_intervals), _machines(run)
    return " ".join(sentence for part in parts for sentence in part)


def command(info: RunInfo) -> str:
    """Returns the shell command with every setting that is not the default. It names no --out."""
    settings = info.settings
    defaults = Settings(preset=settings.get("preset")).with_preset().model_dump(mode="json") | {
        "preset": None
    }
    words = ["python", "-m", "hpcnas", info.command]
    if info.command == "train":
        words.append(settings.get("model") or settings["architecture"])
    for name in SEARCH_SETTINGS if info.command == "search" else TRAIN_SETTINGS:
        value = settings.get(name)
        if value is not None and (value != defaults[name] or name == "data"):
            words += _flag_words(name, value)
    return shlex.join(words)


def _flag_words(name: str, value: Any) -> list[str]:
    if name in TABLE_FLAGS:
        texts = (",".join(map(str, own)) if isinstance(own, list) else own for own in value.values())
        return [
            word for key, text in zip(value, texts, strict=True) for word in (flag(name), f"{key}={text}")
        ]
    if name == "image_size":
        value = "x".join(map(str, value))
    elif name in ("time", "hang_time"):
        value = f"{round(value, 3):.10g}s"
    elif name == "max_latency":
        value = f"{1000 * value:.6g}ms"
    if isinstance(value, bool | list):
        return [flag(name), *(() if isinstance(value, bool) else value)]
    return [f"{flag(name)}={value}"] if str(value).startswith("-") else [flag(name), str(value)]


def _data(run: Run) -> Iterator[str]:
    data = run.info.data
    height, width, channels = data.shape
    yield (
        f"The data ({data.name}; {len(data.class_names):,} classes) comprised {data.train:,} training, "
        f"{data.val:,} validation and {data.test:,} test images, read at {height} by {width} pixels with "
        f"{_counted(channels, 'channel')}."
    )


def _search(run: Run) -> Iterator[str]:
    settings, history = run.info.settings, run.history
    tool = f"hpcnas {run.info.versions.get('hpcnas', '')}".strip()
    if run.info.command == "train":
        what = "fine-tuned from a saved model" if settings.get("model") else "trained from scratch"
        what = "fine-tuned" if run.info.pretrained else what
        yield f"A given network was {what} with {tool}, with {_counted(settings['seeds'], 'seed')}."
        return
    limits = {"max_params": "parameters", "max_flops": "FLOPs for an image", "max_layers": "layers"}
    within = [f"{settings[name]:,} {unit}" for name, unit in limits.items() if settings.get(name)]
    if seconds := settings.get("max_latency"):
        within.append(f"{1000 * seconds:g} ms for an image on one CPU core")
    yield (
        f"Neural architecture search was run with {tool}, using its "
        f"{settings['strategy']} strategy in its {settings['space']} search space"
        f"{f', limited to {_listed(within)}' if within else ''}."
    )
    if not history.succeeded("search"):
        yield "No candidate finished its training, so the search did not choose the network."
    else:
        first = history.first_rung()
        longer = {trial.architecture for trial in history.succeeded("search") if trial.rung}
        halving = f", of which successive halving trained {len(longer):,} for longer" if longer else ""
        scored = f"{folds}-fold cross-validation" if (folds := first[0].folds) > 1 else "validation"
        yield (
            f"It ranked {_counted(len(first), 'candidate')} by {scored} {TITLES[run.info.metric]} "
            f"after a short training{halving}."
        )
    if (finals := sum(final.role != "candidate" for final in history.succeeded("final"))) > 1:
        yield f"The model was chosen from {finals:,} full trainings, on the validation images."


def _training(run: Run, winner: Trial) -> Iterator[str]:
    # The layers may be the user's own blocks, which the report command need not have imported.
    learning = [
        word for word in facts.words_of(winner.architecture) if word.partition("(")[0] in LEARNING_GENES
    ]
    recipe = RECIPES[run.info.settings["recipe"]].overridden(parse(" ".join(["gap", *learning])).learning)
    if winner.role == "candidate":
        yield "No full training scored as well as one candidate, so the model is that candidate."
    if winner.role == "baseline":
        yield "It is the baseline, on which no network of the search improved."
    yield f"The model has {winner.params:,} parameters and takes {winner.flops:,} FLOPs for an image."
    if size := re.match(r"resize\((\d+),(\d+)\)", winner.architecture):
        yield f"Its first layer resizes the images to {size[1]} by {size[2]} pixels."
    for source in run.info.pretrained:
        if source.name == winner.pretrained:
            revision = f", revision {source.revision[:12]}" if source.revision else ""
            yield f"It starts from pretrained weights ({source.name}{revision})."
    if winner.role == "start":
        yield "Fine-tuning made it worse, so it keeps the weights that it began with."
        return
    if winner.is_fitted_head:
        yield (
            f"They stayed frozen, and the output layer was fitted to {winner.steps:,} training images by "
            "ridge regression on one-hot labels, with the pooling and the penalty chosen by cross-validation."
        )
        if "fourier=" in winner.architecture.partition("[")[0]:  # and not in an earlier model's layers
            yield "That layer takes random Fourier features of the pooled features' principal components."
        return
    kinds = {word.partition("(")[0] for word in facts.words_of(winner.architecture)}
    if recipe.optimiser == "muon" and kinds <= _WITHOUT_MUON:
        recipe = replace(recipe, optimiser="adam")
    loss = "cross-entropy" if run.info.metric == "accuracy" else "class-weighted cross-entropy"
    loss += f" with label smoothing of {recipe.smoothing:g}" if recipe.smoothing else ""
    rate = "a linear warm-up and decay around a peak learning rate" if recipe.decay else "a learning rate"
    batch = winner.batch or run.info.settings.get("batch") or recipe.batch  # format 1 journals none
    settings = [f"batches of {batch}", f"{rate} of {recipe.lr:g}"]
    settings += [f"a weight decay of {recipe.wd:g}"] * bool(recipe.wd)
    yield (
        f"It was trained for {float(f'{winner.epochs:.3g}'):,g} epochs to minimise {loss}, "
        f"by {_OPTIMISERS[recipe.optimiser]}, with {_listed(settings)}."
    )
    if winner.steps_before:
        yield (
            f"Of its {winner.steps:,} steps, it took the first {winner.steps_before:,} as a candidate of the "
            "search, with shorter schedules and possibly less augmentation."
        )
    if recipe.train_on_val and winner.role == "trained":
        yield "It was trained on the validation images as well as the training images."
    augmentations = {
        "random horizontal flips": recipe.flip,
        "random vertical flips": recipe.vflip,
        f"translations of up to {_counted(recipe.shift, 'pixel')}": recipe.shift,
        f"rotations of up to {recipe.warp:g} radians with scaling and shear": recipe.warp,
        f"cutout of {recipe.cutout} pixels": recipe.cutout,
        f"mixup with an alpha of {recipe.mixup:g}": recipe.mixup,
    }
    if used := [text for text, amount in augmentations.items() if amount]:
        yield f"Training images were augmented by {_listed(used)}."
    # Candidates draw all images alike, as did the release whose results name no batch.
    is_selective = recipe.importance and not recipe.mixup and winner.role != "candidate" and winner.batch
    if is_selective and winner.epochs * (1 - winner.steps_before / max(winner.steps, 1)) > 1:
        yield "After the first epoch, images with a low loss were drawn less often (importance sampling)."
    if winner.averaged:
        yield (
            "Its weights are their average over the last part of that training, which did better on the "
            "validation images than the last weights."
        )
    if recipe.tta == 2:
        yield "Each prediction averages the logits of an image and of its horizontal flip."


def _testing(run: Run, has_intervals: bool) -> Iterator[str]:
    findings = run.history.findings
    if findings.temperature:
        yield (
            "Probabilities were calibrated on the validation images by temperature scaling "
            f"(T = {findings.temperature:.2f})."
        )
    if findings.ensemble and (members := len(findings.ensemble.members)) > 1:
        yield (
            f"An ensemble of {members} networks, whose logits are averaged, was chosen by greedy "
            "selection on validation log loss."
        )
    yield "The test images guided no choice."
    if has_intervals:
        units = "groups of related test images" if findings.grouped else "test images"
        yield f"The 95% intervals are from 1,000 bootstrap resamples of the {units}."
    if findings.paired_test and winner_is_of_final_round(run.history):
        yield "The model was compared with a baseline by a paired permutation test on the same test images."
    if findings.latencies_s:
        yield (
            "Latency is the median time for one image in ONNX Runtime, on one core"
            f"{f' ({findings.latency_cpu})' if findings.latency_cpu else ''}."
        )


def _machines(run: Run) -> Iterator[str]:
    if hours := facts.device_hours(run.history):
        used = _listed([f"{amount:.3g} device-hours on {model}" for model, amount in hours.items()])
        versions = run.info.versions
        libraries = [
            f"{title} {versions[title.lower()]}" for title in ("JAX", "Flax") if title.lower() in versions
        ]
        yield (
            f"The run took {format_duration(run.history.elapsed_s)} of wall-clock time and {used}"
            f"{f', with {_listed(libraries)}' if libraries else ''}."
        )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
