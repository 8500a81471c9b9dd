"""Work on all cores, in order, with a bounded number of results in memory."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], items: Iterable[T], spare: int = 0) -> Iterator[R]:
    """Like `map`, on as many threads as `pyarrow.cpu_count()`, and `spare` more for work that waits for a disk."""
    rest, threads = iter(items), pa.cpu_count() + spare
    first = list(itertools.islice(rest, 2))
    if len(first) < 2 or threads == 1:
        yield from map(work, itertools.chain(first, rest))
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="dataraft")
    try:
        running: deque[Future[R]] = deque(pool.submit(work, item) for item in first)
        del first
        for item in rest:
            running.append(pool.submit(work, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
