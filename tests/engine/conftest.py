from functools import cache

import pytest

from snoek_engine import BackendType, Unavailable
from snoek_engine.backends import backend_of


@cache
def why_no_gpu():
    try:
        backend_of(BackendType.CUDA)
    except Unavailable as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(reason)


@pytest.fixture(params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def definitions_run_on_cupy(caplog):
    """The host takes over where CuPy fails, which would hide a definition that is not portable."""
    yield
    assert not [x.message for x in caplog.get_records("call") if "ran on the host" in x.message]
