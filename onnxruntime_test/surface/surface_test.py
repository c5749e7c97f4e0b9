import pytest

from onnxruntime_test.surface import record


@pytest.mark.parametrize("part", record.PARTS)
def test_the_surface_is_as_recorded(part):
    if part == "c++" and not record.CLANG.exists():
        pytest.skip("reading the headers needs Clang")
    current, recorded = record.current(part), record.recorded(part)
    assert not recorded - current, "programs depend on these"
    assert not current - recorded, (
        "to keep these for good, run: build/venv/bin/python -m onnxruntime_test.surface.record"
    )
