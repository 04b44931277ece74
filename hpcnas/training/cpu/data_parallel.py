"""Data-parallel training on the cores of several CPU workers: a process on each takes a slice of every batch.

XLA's own threads gain little on networks this small, and Python's threads would queue for XLA's.
Batch norm sees one slice at a time, and the saved statistics are those of the first slice.
"""

import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import IO, Any, NamedTuple

import jax
import numpy as np

from hpcnas.architecture import Architecture, Task, blocks
from hpcnas.processes import spawn
from hpcnas.training import muon
from hpcnas.training.backend import Backend, detect
from hpcnas.training.batches import INDEX, Feed
from hpcnas.training.cpu.learner import CpuLearner, Gradients
from hpcnas.training.cpu.packing import Packing
from hpcnas.training.learner import Step
from hpcnas.training.recipes import Recipe
from hpcnas.training.variables import Arrays, host_zeros

_SHARED_MEMORY = "/dev/shm"


class HelperLost(Exception):
    """A helper's process has ended."""


class _SharedInference(NamedTuple):
    batch: int
    infer: Callable


class DataParallelLearner(CpuLearner):
    """Takes the first slice of each batch, adds the helpers' gradients, and updates the weights.

    The helpers also take a share of Muon's work, which they would otherwise wait for.
    """

    def __init__(
        self,
        architecture: Architecture,
        task: Task,
        recipe: Recipe,
        backend: Backend,
        lent: Sequence[Sequence[int]],
    ) -> None:
        """Starts a helper process on each set of cores in `lent`."""
        self._slices = np.array_split(np.arange(recipe.batch), 1 + len(lent))
        own, *others = (replace(recipe, batch=len(places)) for places in self._slices)
        super().__init__(architecture, task, own, backend)
        self._packing, self._helpers = _packing_of(self), []
        modules = list(blocks.modules_of(architecture).values())
        with ExitStack() as unless_started, _talking():
            unless_started.callback(self.close)
            with _nameless_file(4 * len(self._slices) * self._packing.length) as file:
                self._rows = _shared_rows(file.fileno(), self._packing)
                for row, (cores, theirs) in enumerate(zip(lent, others, strict=True), 1):
                    process, connection = spawn(__name__, cores, files=[file.fileno()])
                    self._helpers.append((process, connection))
                    connection.send((modules, sys.path))
                    connection.send((architecture, task, theirs, file.fileno(), row))
            unless_started.pop_all()
        self._helper_rows = [self._packing.unpack(row) for row in self._rows[1:]]
        self._muon_shares: list[list[str]] = []  # the kernels' names, for each process
        self._shared: Arrays | None = None  # the weights that the first row holds, at inference
        if self.variables.pretrained:  # a backbone can take as long to score its images as to train
            self.network = _SharedInference(recipe.batch, self._infer)  # type: ignore[assignment]

    def compile(self, feed: Feed, scaling: np.ndarray, blank: Step) -> None:
        images, (plan,) = feed.source([blank.plan])
        statistics = host_zeros({name: self.variables.all[name] for name in self.variables.carried})
        super().compile(
            feed, scaling, self._hand_out(statistics, blank._replace(plan=plan), images, scaling)[0]
        )
        self._collect()

    def gradients(
        self, params: Arrays, statistics: Arrays, step: Step, images: Any, scaling: Any
    ) -> Gradients:
        self._rows[0], self._shared = self._packing.pack(params), None
        own = super().gradients(
            params, statistics, *self._hand_out(statistics, step, images, scaling), scaling
        )
        total, losses = self._packing.pack(own.of_params), np.concatenate([own.losses, *self._collect()])
        for row in self._rows[1:]:
            total += row
        return own._replace(of_params=self._packing.unpack(total), losses=losses)

    def close(self) -> None:
        for process, connection in self._helpers:
            process.kill()
            process.wait()
            connection.close()

    def _infer(self, weights: Arrays, x: Any) -> np.ndarray:
        """Returns the logits of a whole batch, of which each helper computes a slice."""
        if weights is not self._shared:
            self._rows[0], self._shared = self._packing.pack(weights), weights
        statistics = {
            name: np.asarray(own) for name, own in weights.items() if name not in self.variables.params
        }
        own, *others = (np.asarray(x).take(places, axis=2) for places in self._slices)
        with _talking():
            for (_, connection), theirs in zip(self._helpers, others, strict=True):
                connection.send(("infer", statistics, theirs))
        logits = self._graph.infer(weights, own)  # type: ignore[arg-type]
        return np.concatenate([logits, *self._collect()])

    def _orthogonalise(self, kernels: Arrays) -> Arrays:
        """Orthogonalises a share of the kernels, while each helper does so with its own share, in its row.

        The results are views of those rows, which the next step overwrites.
        """
        if not self._muon_shares:
            shapes = {name: kernel.shape for name, kernel in kernels.items()}
            self._muon_shares = muon.shares(shapes, len(self._slices))
        (own, *others), found = self._muon_shares, {}
        for names, views, (_, connection) in zip(others, self._helper_rows, self._helpers, strict=True):
            for name in names:
                found[name] = views[name]
                found[name][...] = kernels[name]
            with _talking():
                connection.send(("orthogonalise", names))
        found |= muon.orthogonalise({name: kernels[name] for name in own})
        self._collect()
        return found

    def _hand_out(
        self, statistics: Arrays, step: Step, images: np.ndarray, scaling: Any
    ) -> tuple[Step, np.ndarray]:
        """Sends the helpers their slices, and returns this process's."""
        with _talking():
            for number, (_, connection) in enumerate(self._helpers, 1):
                theirs = self._slice(number, step, images)
                connection.send(("differentiate", jax.device_get(statistics), *theirs, scaling))
        return self._slice(0, step, images)

    def _collect(self) -> list[np.ndarray]:
        """Waits until the helpers have done what they were last asked, and returns their answers."""
        with _talking():
            return [connection.recv() for _, connection in self._helpers]

    def _slice(self, number: int, step: Step, images: np.ndarray) -> tuple[Step, np.ndarray]:
        """Returns one slice as a step, and its images. The slices' losses add up to the batch's."""
        own = self._slices[number]
        plan = step.plan[:, own]
        images, plan[INDEX] = images[plan[INDEX]], np.arange(len(own))
        sample_weights = step.sample_weights[own] * np.float32(len(own) / len(step.labels))
        noise = step.noise * np.uint32(2 * number + 1)
        return Step(
            np.ascontiguousarray(plan), step.labels[own], sample_weights, step.learning_rate, noise
        ), images


def _packing_of(learner: CpuLearner) -> Packing:
    return Packing({name: variable.shape for name, variable in learner.variables.params.items()})


@contextmanager
def _nameless_file(size: int) -> Iterator[IO[bytes]]:
    """Opens a file that no folder lists, so that nothing is left of it when its processes are killed."""
    # Containers often have a tiny /dev/shm. The temporary folder serves too, through the page cache.
    has_room = os.access(_SHARED_MEMORY, os.W_OK) and shutil.disk_usage(_SHARED_MEMORY).free > 2 * size
    with tempfile.TemporaryFile(dir=_SHARED_MEMORY if has_room else None) as file:
        os.posix_fallocate(file.fileno(), 0, size)  # a full disk is an error now, not a SIGBUS later
        yield file


def _shared_rows(file: int, packing: Packing) -> np.ndarray:
    """Maps the file. Its first row holds the parameters, and each other one a helper's results."""
    return np.frombuffer(mmap.mmap(file, 0), np.float32).reshape(-1, packing.length)


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError) as error:
        raise HelperLost(f"a process on borrowed cores was lost: {error!r}") from None


class _Helper:
    """Works on a slice of each batch in a helper process. The leader calls its methods by name."""

    def __init__(self, architecture: Architecture, task: Task, recipe: Recipe, file: int, row: int) -> None:
        self._learner = CpuLearner(architecture, task, recipe, detect())
        packing = _packing_of(self._learner)
        rows = _shared_rows(file, packing)
        self._params, self._row = packing.unpack(rows[0]), packing.unpack(rows[row])

    def differentiate(self, statistics: Arrays, step: Step, images: Any, scaling: Any) -> np.ndarray:
        """Writes a slice's gradients into its row, and returns the images' losses."""
        found = self._learner.gradients(self._params, statistics, step, images, scaling)
        self._write(found.of_params)
        return np.asarray(found.losses)

    def orthogonalise(self, names: list[str]) -> None:
        """Replaces these kernels in its row by their orthogonal forms."""
        self._write(muon.orthogonalise({name: self._row[name] for name in names}))

    def infer(self, statistics: Arrays, x: Any) -> np.ndarray:
        """Returns a slice's logits."""
        return np.asarray(self._learner.network.infer(self._params | statistics, x))

    def _write(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            self._row[name][...] = array


def _help(leader: Connection) -> None:
    blocks.import_modules(*leader.recv())
    helper = _Helper(*leader.recv())
    while True:
        method, *arguments = leader.recv()
        leader.send(getattr(helper, method)(*arguments))


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # the leader has gone
        _help(Connection(int(sys.argv[1])))
