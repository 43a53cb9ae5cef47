import importlib
import multiprocessing

import pytest

from pyomo_dro.backends import structured


def pytest_addoption(parser):
    parser.addoption("--data", help="A folder with the UCI sets as CSV files; without it they are downloaded.")
    parser.addoption("--cap", type=float, default=300, help="Seconds after which a slow peer is stopped.")


@pytest.fixture(scope="session")
def data_folder(request):
    return request.config.getoption("--data")


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    """Loading the compiled loops is timed once, in test_shapes.py, and like every import is left out elsewhere."""
    structured.load()


def _load(module):
    importlib.import_module(module)


@pytest.fixture
def time_peer(benchmark, request):
    """Time one call of a slow peer, in a process of its own. It returns None if it was stopped at the cap."""

    def run(function, *arguments, cap=None, warm_up=None, **settings):
        with multiprocessing.get_context("spawn").Pool(1) as worker:
            worker.apply(_load, (function.__module__,))

            if warm_up is not None:
                worker.apply(function, warm_up, settings)

            def call():
                try:
                    return worker.apply_async(function, arguments, settings).get(
                        cap or request.config.getoption("--cap")
                    )
                except multiprocessing.TimeoutError:
                    benchmark.extra_info["capped"] = True

            return benchmark.pedantic(call, rounds=1)

    return run
