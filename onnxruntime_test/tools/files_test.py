"""Files as people save them, and as they get them wrong."""

import resource
import subprocess
from pathlib import Path

import pytest

import tenon
from onnxruntime_test.stress import bad_files, cases, large_graphs, ordinary_files


@pytest.mark.parametrize("build", ordinary_files.CASES, ids=lambda build: build.__name__)
def test_an_ordinary_file_matches(build, tmp_path):
    """On a session, since onnx_test_runner fails an output whose declared shape is stale."""
    case = build()
    session = tenon.InferenceSession(case.write(tmp_path / "case"))
    for feed, expected in zip(case.feeds, case.results, strict=True):
        actual = dict(zip(expected, session.run(list(expected), feed), strict=True))
        assert cases.mismatch(actual, expected) is None


@pytest.mark.parametrize("name", [mistake.name for mistake in bad_files.mistakes(Path())])
def test_a_bad_file_names_its_fault(name, programs, tmp_path):
    (mistake,) = (each for each in bad_files.mistakes(tmp_path) if each.name == name)
    result = subprocess.run(
        [programs / "onnx_test_runner", mistake.write(tmp_path)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)),
        capture_output=True,
        text=True,
        timeout=30,
    )
    assert result.returncode == 255, result.stderr
    assert mistake.expect in result.stderr


@pytest.mark.parametrize("form", large_graphs.FORMS)
def test_a_graph_of_many_nodes_matches(form, runner, tmp_path):
    large_graphs.write(form, 1000, tmp_path / form)
    assert "Succeeded: 2\n" in runner(form).stdout


def test_values_that_find_the_arena_full_are_still_planned(runner, tmp_path):
    large_graphs.write("layered", 3000, case := tmp_path / "case")
    assert "Succeeded: 2\n" in runner("case").stdout
    feed = cases.read_tensors(case / "test_data_set_0", "input")
    options = tenon.SessionOptions()
    options.enable_slicing = False
    plan = tenon.InferenceSession(case / "model.onnx", options).plan(feed)
    assert plan.complete
    assert plan.arena_bytes > 512 * 64
    options.memory_limit = plan.total_bytes
    session = tenon.InferenceSession(case / "model.onnx", options)
    session.run(None, feed)
    assert session.memory_stats().peak.arena_bytes == plan.arena_bytes


def test_too_many_nodes_are_refused():
    model = cases.dense_layers()
    model.graph.MergeFromString(b"\x0a\x00" * 2_000_000)  # Each is an empty node.
    with pytest.raises(tenon.Unsupported, match="more than the limit of 2000000 nodes"):
        tenon.InferenceSession(model.SerializeToString())
