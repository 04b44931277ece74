"""Starts a run or continues one: opens its data and its folder, and starts the workers."""

import platform
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hpcnas import __version__, data
from hpcnas.architecture import Task
from hpcnas.cluster import signals, slurm
from hpcnas.cluster.protocol import Pool, Setup
from hpcnas.errors import InputError, Stopped
from hpcnas.runs.folder import LiveRun, claim, read_about
from hpcnas.search.coordinator import Coordinator
from hpcnas.search.display import Display
from hpcnas.search.settings import Settings
from hpcnas.search.settling import RESULTS

_SLURM_MARGIN_S = 10.0


def load_data(settings: Settings, dataset: data.Dataset | None = None) -> data.Dataset:
    dataset = dataset or data.prepare(settings.data, settings.data_options())
    recipes_size = settings.full_recipe().val_size
    if settings.val_size or not recipes_size or recipes_size >= len(dataset.val):
        return dataset
    return data.open_dataset(dataset.folder, replace(dataset.options, val_size=recipes_size))


def task_of(dataset: data.Dataset) -> Task:
    return Task(dataset.shape, len(dataset.class_names))


@contextmanager
def open_run(
    command: str, settings: Settings, dataset: data.Dataset, pool: Pool, display: Display
) -> Iterator[Coordinator]:
    path = Path(settings.out) if settings.out else _new_folder()
    left_s = slurm.seconds_left()
    stop_at = left_s and pool.now() + left_s - _SLURM_MARGIN_S
    with claim(path), signals.deferred(), closing(pool), closing(display):
        about = _about(command, settings, dataset, path)
        try:
            yield Coordinator(pool, LiveRun(path, about), task_of(dataset), display, stop_at)
        except Stopped as stop:
            raise Stopped(f"{stop}. To continue, run the same command with --out {path}") from None
        except OSError as error:
            raise Stopped(f"{error}. Once that is mended, run the same command with --out {path}") from None


def start_workers(coordinator: Coordinator, settings: Settings, dataset: data.Dataset) -> None:
    run, say = coordinator.run, coordinator.display.say
    say(f"{'Continuing' if run.history.jobs else 'Starting'} {run.path}")
    say(
        f"Data: {dataset.name}, {'x'.join(map(str, dataset.shape))}, {len(dataset.class_names)} classes; "
        f"{len(dataset.train):,} training, {len(dataset.val):,} validation "
        f"and {len(dataset.test):,} test images"
    )
    for note in dataset.notes:
        say(f"  {note}")
    coordinator.start(
        Setup(
            dataset.folder,
            dataset.options,
            settings.device,
            settings.slots,
            settings.hang_time,
            settings.trainer,
        )
    )
    models = Counter({worker.device: worker.model for worker in coordinator.workers.values()}.values())
    say(
        f"Workers: {len(coordinator.workers)}, on "
        + ", ".join(f"{count} x {model}" for model, count in models.items())
    )
    hardware = {"workers": len(coordinator.workers), "devices": dict(models), "host": platform.node()}
    coordinator.record(
        "job", started=datetime.now(UTC).isoformat(timespec="seconds"), **hardware, versions=_versions()
    )
    run.update_about(hardware=hardware)


def _new_folder() -> Path:
    stem, attempt = f"run-{datetime.now():%Y%m%d-%H%M%S}", 1
    while True:
        path = RESULTS / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            attempt += 1
        except OSError as error:
            raise InputError(
                f"cannot write to {path}: {error.strerror}. Choose a folder with --out"
            ) from None
        else:
            return path


def _about(command: str, settings: Settings, dataset: data.Dataset, path: Path) -> dict[str, Any]:
    facts = {
        name: getattr(dataset, name) for name in ("name", "fingerprint", "shape", "class_names", "imbalanced")
    }
    facts |= {split: len(getattr(dataset, split)) for split in ("train", "val", "test")}
    earlier = read_about(path) or {}
    if earlier and (before := earlier["data"])["fingerprint"] != dataset.fingerprint:
        was, now = (
            f"{each['name']} ({each['train']:,} training images, fingerprint {each['fingerprint']})"
            for each in (before, facts)
        )
        raise InputError(
            f"cannot continue {path}: its data was {was}, and is now {now}. Choose another --out"
        )
    settled = settings.model_dump(mode="json", exclude={"out"})
    return earlier | {"command": command, "settings": settled, "data": facts, "versions": _versions()}


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("jax", "flax", "optax", "numpy", "mpi4py")}
    return {"hpcnas": __version__, "python": platform.python_version(), **libraries}
