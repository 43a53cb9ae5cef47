"""Who uses the cores. BLAS shares a product badly when its matrix is tall and narrow, so we split the rows instead."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _Limit:
    """The setting is process-wide, so of the solves that overlap, the first changes it and the last restores it."""

    def __init__(self) -> None:
        self.lock, self.holders = Lock(), set[object]()

    @contextmanager
    def held(self) -> Iterator[int]:
        """Give BLAS one thread, and say how many it had."""
        holder = object()
        try:
            with self.lock:
                if not self.holders:
                    self.count = max((library["num_threads"] for library in _blas().info()), default=1)
                    self.limiter = _blas().limit(limits=1)
                self.holders.add(holder)
            yield self.count
        finally:
            with self.lock:
                if self.holders == {holder}:
                    self.limiter.restore_original_limits()
                self.holders.discard(holder)


single_blas = _Limit().held


@contextmanager
def own_threads() -> Iterator[Map]:
    """A `map` on as many threads as BLAS may use, which meanwhile has one."""
    with single_blas() as count, ThreadPoolExecutor(count, initializer=partial(np.seterr, all="ignore")) as pool:
        yield pool.map
