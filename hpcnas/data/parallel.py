"""Spreads the work on many files over this process's cores, in bounded memory."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext

import loky

_BATCH = 64
_BATCH_BYTES = 2**24
_MOST_PROCESSES = 16
_LARGE_BYTES = 2**26
_LARGE_AT_ONCE = 2


_large_images: AbstractContextManager = nullcontext()  # in a pool's processes, a semaphore that they share


def in_parallel[T](
    work: Callable[[list[str]], Iterable[T]], files: list[str], result_bytes: int = 1
) -> Iterator[T]:
    """Yields the results in order, with only a few batches of them in memory.

    It uses processes, because a small image's time goes on Python code, and loky's, because they neither
    copy an MPI rank nor run the user's script again.
    """
    size = max(1, min(_BATCH, _BATCH_BYTES // result_bytes))
    batches = [files[start : start + size] for start in range(0, len(files), size)]
    processes = min(loky.cpu_count(), _MOST_PROCESSES, len(batches) // 4)
    if processes < 2:
        for batch in batches:
            yield from work(batch)
        return
    waiting: deque[Future[list[T]]] = deque()
    shared = os.getpid(), loky.backend.get_context().Semaphore(_LARGE_AT_ONCE)
    with loky.ProcessPoolExecutor(processes, initializer=_start, initargs=shared) as pool:
        for batch in batches:
            waiting.append(pool.submit(_results, work, batch))
            if len(waiting) > 2 * processes:
                yield from waiting.popleft().result()
        for result in waiting:
            yield from result.result()


def memory_for(size: int) -> AbstractContextManager:
    """Returns a context in which to hold that many bytes. For a large size, entering it waits for a turn."""
    return _large_images if size > _LARGE_BYTES else nullcontext()


def _results[T](work: Callable[[list[str]], Iterable[T]], batch: list[str]) -> list[T]:
    return list(work(batch))


def _start(parent: int, large_images: AbstractContextManager) -> None:
    """Prepares a process of the pool, which then ends as soon as its parent does."""
    global _large_images
    _large_images = large_images

    def end_with_parent() -> None:  # or the process would wait for ever to hand its batch over
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
