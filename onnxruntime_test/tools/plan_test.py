"""`tenon plan`."""

import csv
import json

import numpy as np
import onnx
import pytest
from onnx import helper

from onnxruntime_test.python import graphs
from onnxruntime_test.stress import cases

# A row of 256 takes 2,048 bytes of arena and 4 of output.
WIDE = """
    wide (float[batch_size, seq] x) => (float[batch_size, 1] y) <int64[1] last = {1}> {
      [first] a = Neg(x)
      [second] b = Exp(x)
      c = Mul(a, b)
      y = ReduceSum(c, last)
    }"""


@pytest.fixture(autouse=True)
def _model(tmp_path):
    (tmp_path / "m").write_bytes(graphs.model(WIDE))


def plan(tenon, *arguments, status=0):
    return json.loads(tenon("plan", "--json", *arguments, status=status).stdout)


def test_prints_a_table(tenon):
    result = tenon("plan", "m", "--dim", "seq=1024")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert {"x float[1,1024]", "arena 8 KiB", "4 KiB float[1,1024] a"} <= set(lines)
    assert 'Alive at the peak, step "second"' in lines
    assert 'Taking "batch_size" to be 1' in result.stderr


@pytest.mark.parametrize(
    "flags",
    [
        ["--dim", "batch=4", "--dim", "SEQ:256"],
        ["--shape", "x=4x256"],
        ["--shape", "x=[4, 256]"],
        ["x.npy"],
    ],
)
def test_each_way_to_give_a_shape(tenon, tmp_path, flags):
    np.save(tmp_path / "x.npy", cases.noise(4, 256))
    report = plan(tenon, "m", *flags)
    assert report["inputs"] == [{"name": "x", "type": "float[4,256]"}]
    assert (report["arena_bytes"], report["output_bytes"], report["complete"]) == (8192, 16, True)
    assert report["total_bytes"] == report["devices"]["cpu"]["total_bytes"]


def test_the_limit_agrees_with_a_run(tenon):
    dims = ["--dim", "batch=9", "--dim", "seq=256"]
    least = plan(tenon, "m", *dims)["minimum_bytes"]
    assert "9 slices of 1" in tenon("plan", "m", *dims, "--limit", least).stdout
    assert plan(tenon, "m", *dims, "--limit", least)["fits"] is True
    tenon("run", "m", *dims, "--limit", least)
    assert "over by 1 byte" in tenon("plan", "m", *dims, "--limit", least - 1, status=1).stdout
    assert "fits is 8" in tenon("run", "m", *dims, "--limit", least - 1, status=1).stderr


@pytest.mark.parametrize("flags", [["--dim", "seq=256"], ["--shape", "x=2x256"]])
def test_largest(tenon, flags):
    report = plan(tenon, "m", *flags, "--limit", "20KiB", "--largest", "batch")
    size = (20 * 1024 - report["weight_bytes"] - 2048) // 4  # It runs a row at a time.
    assert report["largest"] == {"dimension": "batch_size", "size": size}
    assert report["inputs"][0]["type"] == f"float[{size},256]"
    none = plan(tenon, "m", *flags, "--limit", "1KiB", "--largest", "batch", status=1)
    assert (none["largest"]["size"], none["fits"]) == (0, False)


def test_a_plan_that_is_incomplete_promises_no_fit(tenon, tmp_path):
    (tmp_path / "m").write_bytes(
        graphs.model("g (float[9] x) => (int64[1,?] y) { y = NonZero(x) }")
    )
    report = plan(tenon, "m", "--limit", "1MiB")
    assert (report["complete"], report["fits"], len(report["unplanned"])) == (False, None, 1)
    assert "Not planned" in tenon("plan", "m").stdout


def test_a_model_of_a_terabyte(tenon, tmp_path):
    side = 2**19
    weight = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[side, side])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="weights")
    x, y = (cases.declare(name, ["n", side]) for name in "xy")
    model = cases.make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], [x], [y])
    model.graph.initializer.append(weight)
    (tmp_path / "m").write_bytes(model.SerializeToString())
    with (tmp_path / "weights").open("wb") as sparse:
        sparse.truncate(2**40)
    assert plan(tenon, "m")["weight_bytes"] == 2**40


def test_exports_a_problem_that_pack_solves(tenon, tmp_path):
    report = plan(tenon, "m", "--shape", "x=4x256", "--csv", "problem.csv", "--html", "page.html")
    with (tmp_path / "problem.csv").open() as file:
        rows = [tuple(row) for row in csv.reader(file)]
    assert rows == [
        ("id", "lower", "upper", "size"),
        ("a", "0", "4", "4096"),
        ("b", "1", "3", "4096"),
    ]
    packed = json.loads(tenon("pack", "problem.csv", "--output", "out.csv", "--json").stdout)
    assert packed["arena_bytes"] == report["arena_bytes"]
    assert "float[4,256]" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--limit", "lots"], 2, "is not a size such as 400MiB"),
        (["--largest", "batch"], 2, "requires --limit"),
        (["--search", "-1"], 2, "seconds"),
        (["--limit", "1MiB", "--largest", "rows"], 1, "the model has batch_size, seq"),
        (["--shape", "x=4xN"], 1, "expected NAME=SIZES"),
        (["--shape", "z=4x4"], 1, '"z"'),
        (["--shape", "x=4"], 1, '"x"'),
        (["--html", "absent/page.html"], 1, "cannot write absent/page.html"),
    ],
)
def test_errors_name_the_cause(tenon, flags, status, message):
    assert message in tenon("plan", "m", *flags, status=status).stderr
