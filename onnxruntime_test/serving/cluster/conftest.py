import pytest

from onnxruntime_test.serving import namespace


def pytest_runtest_setup():
    if obstacle := namespace.obstacle():
        pytest.skip(obstacle)
