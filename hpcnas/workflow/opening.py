"""Starts a run or continues one: opens its data and its folder, and starts the workers."""

import hashlib
import platform
import secrets
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from hpcnas import __version__
from hpcnas.architecture import Task
from hpcnas.cluster import signals, slurm
from hpcnas.cluster.protocol import Pool, Setup
from hpcnas.config.resolving import RESULTS
from hpcnas.config.settings import Settings
from hpcnas.data import Dataset
from hpcnas.engine.coordinator import Coordinator
from hpcnas.engine.progress import Display
from hpcnas.errors import InputError, Stopped
from hpcnas.runs.events import JobStarted
from hpcnas.runs.info import Command, DataInfo, Hardware, RunInfo, read_info
from hpcnas.runs.lock import lock_run
from hpcnas.runs.run import LiveRun, check_room_for_run
from hpcnas.training.recipes import Recipe
from hpcnas.workflow.loading import check_out_is_not_data, locate_backbones, recipe_for

_SLURM_MARGIN_S = 10.0


@dataclass(frozen=True)
class OpenRun:
    """A run that this job holds, with what every step of the workflow needs."""

    coordinator: Coordinator
    data: Dataset
    recipe: Recipe
    setup: Setup
    info: RunInfo  # with this job's settings, which run.json gets only if the job does anything

    def start_workers(self) -> None:
        """Says what the run is about, and waits for the workers."""
        coordinator, data = self.coordinator, self.data
        run, say = coordinator.run, coordinator.display.say
        say(f"{'Continuing' if run.history.jobs else 'Starting'} {run.path}")
        say(
            f"Data: {data.name}, {'x'.join(map(str, data.shape))}, {len(data.class_names)} classes; "
            f"{len(data.train):,} training, {len(data.val):,} validation and {len(data.test):,} test images"
        )
        for note in data.notes:
            say(f"  {note}")
        coordinator.chores.append(lambda: run.write_splits(data.split_rows()))
        coordinator.start(self.setup)
        models = Counter({worker.device: worker.model for worker in coordinator.workers.values()}.values())
        devices = ", ".join(f"{count} x {model}" for model, count in models.items())
        say(f"Workers: {len(coordinator.workers)}, on {devices}")
        hardware = Hardware(len(coordinator.workers), dict(models), platform.node())
        started = datetime.now(UTC).isoformat(timespec="seconds")
        run.record(
            JobStarted(at_s=coordinator.now(), started=started, versions=self.info.versions, **vars(hardware))
        )
        run.write_info(replace(run.info, hardware=hardware))

    def adopt_settings(self) -> None:
        """Writes this job's settings to run.json."""
        run = self.coordinator.run
        run.write_info(replace(self.info, hardware=run.info.hardware))


@contextmanager
def open_run(
    command: Command,
    settings: Settings,
    data: Dataset,
    pool: Pool,
    display: Display,
    start_weights: bytes | None = None,
) -> Iterator[OpenRun]:
    """Locks the run's folder, and ends the workers on the way out."""
    if settings.out:
        check_out_is_not_data(Path(settings.out), settings.data)
        check_room_for_run(Path(settings.out))
    path = Path(settings.out) if settings.out else _new_folder()
    left_s = slurm.seconds_left()
    stop_at = left_s and pool.now() + left_s - _SLURM_MARGIN_S
    recipe = recipe_for(settings, data)
    setup = Setup(
        data.folder,
        data.options,
        settings.device,
        settings.slots,
        settings.hang_time,
        settings.trainer,
        tuple(settings.blocks),
        tuple(sys.path),
    )
    with lock_run(path) as lock, signals.deferred(), closing(pool), closing(display):
        info = _info(command, settings, data, recipe, path, start_weights)
        try:
            run = LiveRun(path, info, lock, display.say)
            yield OpenRun(Coordinator(pool, run, Task.of(data), display, stop_at), data, recipe, setup, info)
        except Stopped as stop:
            raise Stopped(f"{stop}. To continue, run the same command with --out {path}") from None
        except OSError as error:
            lock.check()  # if the folder is gone, that is the cause, and there is nothing to continue
            raise Stopped(f"{error}. Once that is mended, run the same command with --out {path}") from None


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


def _info(
    command: Command,
    settings: Settings,
    data: Dataset,
    recipe: Recipe,
    path: Path,
    start_weights: bytes | None,
) -> RunInfo:
    """Describes the run as this job sees it, and refuses to continue one on other images or weights."""
    sizes = len(data.train), len(data.val), len(data.test)
    facts = DataInfo(
        data.name,
        data.fingerprint,
        data.shape,
        data.class_names,
        data.imbalanced,
        *sizes,
        data.notes,
        data.options.format,
        data.options.high_resolution,
    )
    earlier = read_info(path)
    if earlier and earlier.data.fingerprint != data.fingerprint:
        was, now = (
            f"{info.name} ({info.train:,} training images, fingerprint {info.fingerprint})"
            for info in (earlier.data, facts)
        )
        raise InputError(
            f"cannot continue {path}: its data was {was}, and is now {now}. Choose another --out"
        )
    checksum = hashlib.sha256(start_weights).hexdigest() if start_weights else ""
    if earlier and earlier.start_weights != checksum:
        origin = f"the model that was in {earlier.settings['model']}" if earlier.start_weights else "scratch"
        raise InputError(
            f"cannot continue {path}: it was trained from {origin}, and this command starts from other "
            "weights. Choose another --out"
        )
    pretrained = tuple(found.provenance() for found in locate_backbones(settings))
    for before, present in zip(earlier.pretrained if earlier else (), pretrained, strict=False):
        if before.checksums != present.checksums:
            raise InputError(
                f"cannot continue {path}: the files of {present.name} have changed. Choose another --out"
            )
    chosen = settings.model_dump(mode="json", exclude={"out"}) | {"metric": recipe.metric}
    libraries = {name: version(name) for name in ("jax", "flax", "optax", "numpy", "mpi4py")}
    versions = {"hpcnas": __version__, "python": platform.python_version(), **libraries}
    run_id = earlier.id if earlier else f"{secrets.token_hex(4)}-"
    return RunInfo(command, chosen, facts, versions, id=run_id, start_weights=checksum, pretrained=pretrained)
