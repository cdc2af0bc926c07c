"""Parallel execution of tasks, with ordered results and cancellation."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager

# Bounds the memory held by the arguments and results of submitted tasks.
MAX_PENDING_TASKS = 256
# Additional threads only contend for the global interpreter lock.
MAX_THREADS = 4


@contextmanager
def open_executor(executor: Executor | None) -> Iterator[Executor]:
    """Yield `executor` or, if it is None, a thread pool that is shut down on exit."""
    if executor is not None:
        yield executor
        return
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_in_order[T](pool: Executor, function: Callable[..., T], arguments: Iterable) -> Iterator[T]:
    """Yield `function(argument)` in input order, so that results do not depend on scheduling."""
    pending: deque[Future[T]] = deque()
    try:
        for argument in arguments:
            pending.append(pool.submit(function, argument))
            if len(pending) >= MAX_PENDING_TASKS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
