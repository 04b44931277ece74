"""Carries out jobs on one data set: from an architecture's text to its fitness."""

import gc
import itertools
import os
import platform
import traceback
from contextlib import closing
from ctypes import CDLL
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from hpcnas.architecture import Architecture, Task, parse
from hpcnas.architecture.blocks.backbone import Backbone
from hpcnas.data import DataOptions, Dataset, open_dataset
from hpcnas.training import gpu_memory, memory
from hpcnas.training.backend import Backend, detect
from hpcnas.training.batches import Feed
from hpcnas.training.failures import TrainingFailed
from hpcnas.training.job import GPUS_TOGETHER, Job, Outcome, SelfContainedJob
from hpcnas.training.learners import HelperLost, learner_for
from hpcnas.training.loop import Report, Stopwatch, TrainingLoop
from hpcnas.training.resized import ResizedCopies

_TRIM_EVERY = 10  # jobs
_CPU_OVER_GPU_BYTES = 2  # of a backbone's training; measured: 1.1 for ResNet-18 and DINOv2, in all
_OUT_OF_MEMORY = ("RESOURCE_EXHAUSTED", "Out of memory", "bad_alloc")


class Trainer:
    """Runs jobs. Several threads may do so at once; they share the data and the compiled programs."""

    def __init__(self, data: Dataset, backend: Backend) -> None:
        self.data, self.backend = data, backend
        self.task = Task.of(data)
        self.feed = Feed(data.images, backend)
        self.resized = ResizedCopies(data.images, backend)
        self._jobs = itertools.count(1)
        device = jax.devices()[0]
        self.model = f"{platform.machine()} CPU" if device.platform == "cpu" else device.device_kind
        self.memory_bytes = memory.host_memory_bytes()

    def run(self, job: Job, report: Report = lambda _: None) -> Outcome:
        """Runs a job, and calls `report` with the share that is done after every step.

        It never raises: a failure is an outcome with a status.
        """
        if next(self._jobs) % _TRIM_EVERY == 0:
            CDLL(None).malloc_trim(0)  # malloc is told to keep its memory, which fragments it
        stopwatch = Stopwatch()
        try:
            if isinstance(job, SelfContainedJob):
                return job.carry_out(self, report)
            with stopwatch.timing("compile_s"):
                loop = self._loop_for(job, report, stopwatch)
            with closing(loop.learner):
                outcome = loop.run()
        except TrainingFailed as reason:
            outcome = Outcome(reason.status, message=str(reason))
        except HelperLost as error:
            outcome = Outcome("crashed", message=str(error))
        except OSError as error:
            outcome = Outcome("storage_failed", message=str(error))
        except Exception as error:
            is_memory = isinstance(error, MemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY)
            message = traceback.format_exception_only(error)[0].strip()[:500]
            outcome = Outcome("out_of_memory" if is_memory else "error", message=message)
        return replace(outcome, **stopwatch.seconds)  # type: ignore[arg-type]

    def batch_for(self, job: Job, architecture: Architecture) -> int:
        """Returns the recipe's batch, or a smaller one if memory is short."""
        given = architecture, self.task, job.recipe.batch
        backend, own_bytes = self.backend, job.memory_share * self.memory_bytes
        if backend.memory_bytes:
            batch = gpu_memory.fitting_batch(*given, backend, self.data.images.nbytes, job.memory_share)
        elif any(isinstance(layer, Backbone) for layer in architecture.layers):
            # Its maps lie within one block, so only the GPU's estimate, which traces the network, sees them.
            backend = replace(backend, memory_bytes=int(own_bytes / _CPU_OVER_GPU_BYTES))
            batch = gpu_memory.fitting_batch(*given, backend, images_bytes=0, share=1)
        else:
            batch = memory.fitting_batch(*given, own_bytes)
        return max(batch >> job.batch_halvings, min(batch, memory.LEAST_BATCH))

    def _loop_for(self, job: Job, report: Report, stopwatch: Stopwatch) -> TrainingLoop:
        """Sets up the job's network, with the batch, the images and the helpers that suit it."""
        architecture = parse(job.architecture)
        batch = self.batch_for(job, architecture)
        recipe = replace(job.recipe.overridden(architecture.learning), batch=batch)
        scaling = self.data.scaling(recipe.standardise).constants()
        feed = self.resized.feed_for(architecture, scaling) or self.feed
        recipe = recipe.zoomed(feed.zoom)
        lent = job.lent[: max(batch // memory.LEAST_BATCH - 1, 0)]
        learner = learner_for(architecture, self.task._replace(shape=feed.shape), recipe, self.backend, lent)
        return TrainingLoop(job, self.data, feed, scaling, recipe, learner, self.backend, stopwatch, report)


def open_trainer(data_folder: Path, options: DataOptions) -> Trainer:
    """Returns a trainer on this process's devices, and raises if they cannot compute."""
    backend, gpus = detect(), int(os.environ.get(GPUS_TOGETHER, 1))
    if gpus > jax.device_count():  # as with the slices of a MIG card
        raise RuntimeError(f"CUDA offers only {jax.device_count()} of {gpus} GPUs to one process")
    backend = backend.across(jax.devices()) if gpus > 1 else backend
    backend.jit(lambda x: x @ x)(np.ones((8, 8), np.float32)).block_until_ready()
    gc.freeze()  # or every full collection would walk through all that JAX has imported
    return Trainer(open_dataset(data_folder, options), backend)
