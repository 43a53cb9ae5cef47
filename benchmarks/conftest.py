import pytest


def pytest_addoption(parser):
    parser.addoption("--data", help="A folder with the UCI sets as CSV files; without it they are downloaded.")


@pytest.fixture(scope="session")
def data_folder(request):
    return request.config.getoption("--data")
