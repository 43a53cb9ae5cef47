"""Who uses the cores. BLAS shares a product badly when its matrix is tall and narrow, so we split the rows instead."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def single_blas() -> AbstractContextManager[Any]:
    limit: AbstractContextManager[Any] = _blas().limit(limits=1)
    return limit


@contextmanager
def own_threads() -> Iterator[Map]:
    """A `map` on as many threads as BLAS may use, which meanwhile has one."""
    count = max((library["num_threads"] for library in _blas().info()), default=1)
    with single_blas(), ThreadPoolExecutor(count, initializer=partial(np.seterr, all="ignore")) as pool:
        yield pool.map
