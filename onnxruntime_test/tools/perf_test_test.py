import csv
import json
import re
from pathlib import Path

import onnx
import pytest
from onnx import helper
from onnx.backend.test.loader import DATA_DIR

from onnxruntime_test.stress import cases

PERCENTILES = [f"{name} Latency" for name in ("Min", "Max", "P50", "P90", "P95", "P99", "P999")]


@pytest.fixture
def model(make_case):
    return make_case() / "model.onnx"


def figures(result):
    return {key: float(value) for key, value in re.findall(r"(.+?): ?(\S+).*", result.stdout)}


def take_profile(folder):
    [path] = folder.glob("trace_*.json")
    assert re.fullmatch(r"trace_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d\.json", path.name)
    events = json.loads(path.read_text())
    path.unlink()
    return events


def batch_sizes(folder):
    """Of the profiled runs, in order."""
    steps = [event["args"] for event in take_profile(folder) if event["cat"] == "Node"]
    return [s["output_type_shape"][0]["float"][0] for s in steps if s["op_name"] == "Softmax"]


def test_report(perf_test, model):
    report = figures(perf_test("-r", 20, model))
    assert list(report) == [
        "Session creation time cost",
        "First inference time cost",
        "Total inference time cost",
        "Total inference requests",
        "Average inference time cost",
        "Average inference time cost total",
        "Total inference run time",
        "Number of inferences per second",
        "Avg CPU usage",
        "Peak working set size",
        "Runs",
        *PERCENTILES,
    ]
    assert report["Total inference requests"] == report["Runs"] == 20
    assert report["Average inference time cost"] == pytest.approx(
        report["Total inference time cost"] * 1000 / 20, rel=1e-4
    )
    assert report["Peak working set size"] > 2**20


@pytest.mark.parametrize(
    ("flags", "runs"),
    [
        ("-m times", 1000),
        ("-m duration -r 7", 7),
        ("-r=5", 5),
        ("--r 5 --c=3", 5),
        ("-r 5 -I -S -1", 5),
        ("-r 5 -x 2 -D -Z -A -M -z -o 3 -e cpu -l", 5),
        ("-r 5 -P -y 2", 5),
        ("-r 5 -x 2 -T 1", 5),
    ],
)
def test_number_of_runs(perf_test, model, flags, runs):
    assert figures(perf_test(*flags.split(), model))["Runs"] == runs


def test_duration_wins_over_runs(perf_test, model):
    assert figures(perf_test("-t", 0.05, "-r", 1, model))["Total inference run time"] >= 0.05


def test_only_create_session(perf_test, model):
    assert list(figures(perf_test("-n", model))) == ["Session creation time cost"]


def test_result_file(perf_test, model, tmp_path):
    assert "P50 Latency" not in figures(perf_test("-r", 2, model, "out.csv"))
    report = figures(perf_test("-r", 10, "-s", model, "out.csv"))
    table, statistics = (tmp_path / "out.csv").read_text().split("\n\n")
    rows = list(csv.reader(table.splitlines()))
    assert {row[0] for row in rows} == {"test_dense"}
    assert [int(row[4]) for row in rows] == [0, 1, *range(10)]
    assert [line.split(":")[0] for line in statistics.splitlines()] == PERCENTILES
    seconds = sorted(float(row[1]) for row in rows[2:])
    assert [report[name] for name in PERCENTILES] == [seconds[i] for i in (0, 9, 5, 9, 9, 9, 9)]


@pytest.mark.parametrize(
    ("name", "field"),
    [('big, "new"\nnet', 'big, "new"\nnet'), ("=1+1", "'=1+1"), ("@a,b", "'@a,b")],
)
def test_folder_name_stays_one_text_field(perf_test, make_case, tmp_path, name, field):
    perf_test("-r", 1, make_case(name) / "model.onnx", "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        [row] = csv.reader(file)
    assert (row[0], len(row)) == (field, 5)


def test_profile(perf_test, model, tmp_path):
    perf_test("-r", 2, "-o", 0, "-l", "-p", "trace", model)
    events = take_profile(tmp_path)
    assert all(set(e) == {"cat", "pid", "tid", "dur", "ts", "ph", "name", "args"} for e in events)
    assert [event["name"] for event in events if event["cat"] == "Session"] == [
        "model_loading_array",
        "session_initialization",
        *["SequentialExecutor::Execute", "model_run"] * 4,
    ]
    add = next(event["args"] for event in events if event["name"] == "fc1_add_kernel_time")
    assert add["input_type_shape"] == [{"float": [2, 48]}, {"float": [48]}]
    sizes = [add[f"{kind}_size"] for kind in ("activation", "parameter", "output")]
    assert (add["op_name"], sizes) == ("Add", ["384", "192", "384"])


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ([], [2, 5, 2, 5, 2]),
        (["-f", "batch:5"], [5] * 4),
        (["--data_shape", "features:[5,8][2,8]"], [5, 2, 5, 2, 5]),
        (["-I"], [1] * 4),
        (["-I", "-f", "batch:6", "-f", "absent:2"], [6] * 4),
        (["-I", "-F", "DATA_BATCH:7"], [7] * 4),
        (["-I", "-data_shape=features:[3, 8] [4, 8]"], [3, 4, 3, 4, 3]),
    ],
)
def test_choice_of_inputs(perf_test, model, tmp_path, flags, sizes):
    proto = onnx.load(model)
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.save(proto, model)
    perf_test("-r", 3, "-p", "trace", *flags, model)
    assert batch_sizes(tmp_path) == sizes


def test_seed_fixes_the_inputs(perf_test, tmp_path):
    nodes = [
        helper.make_node("Greater", ["x", "half"], ["large"]),
        helper.make_node("NonZero", ["large"], ["y"]),
    ]
    inputs, outputs = [cases.declare("x", [100_000])], [cases.declare("y", None, "int64")]
    weights = {"half": cases.noise(1) * 0 + 0.5}
    cases.write_model(tmp_path, cases.make_model(nodes, inputs, outputs, weights))

    def count(seed):
        perf_test("-I", "-S", seed, "-r", 1, "-p", "trace", "model.onnx")
        steps = [event["args"] for event in take_profile(tmp_path) if event["cat"] == "Node"]
        return steps[-1]["output_size"]

    assert count(1) == count(1) != count(2)


def test_sequence_outputs(perf_test):
    model = Path(DATA_DIR, "node/test_identity_sequence/model.onnx")
    assert figures(perf_test("-r", 2, model))["Runs"] == 2
    assert "-I makes only tensors" in perf_test("-I", model, status=255).stderr


def test_optimised_model_gives_the_same_results(perf_test, runner, model, make_case):
    copy = make_case("copy") / "model.onnx"
    copy.unlink()
    perf_test("-n", "-u", copy, model)
    runner(copy)


@pytest.mark.parametrize(
    "flag",
    [
        *("-i", "-d", "-q", "-g", "-R", "-X", "--enable_cuda_mempool", "--plugin_ep_libs"),
        *("--list_ep_devices", "-compile_only", "--opt_data", "--spin_duration_us"),
        *("--disable_telemetry", "--shrink_arena_between_runs", "--hold_ms_after_session_creation"),
    ],
)
def test_refused_flag_is_named(perf_test, model, flag):
    assert f"{flag} is not supported" in perf_test(f"{flag}=1", model, status=255).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-r", "0"], "at least 1"),
        (["-t", "soon"], '"soon" is not a number'),
        (["-m", "fast"], "fast not in"),
        (["-e", "dml"], "-e dml is not supported"),
        (["-f", "batch=2"], "name:size"),
        (["-f", "batch:3"], "has the sizes of -f"),
        (["--data_shape", "features:[3,8]"], "group 1"),
        (["--data_shape", "x:[2,8]"], 'no input "x"; it has features'),
        (["--data_shape", "features:[2,8"], "--data_shape takes"),
        (["--data_shape", "a:[1][2] b:[1]"], "as many shapes"),
        (["-I", "--data_shape", "features:[2,9]"], "features"),
        (["-I", "-f", f"batch:{2**62}"], str(2**62)),
        (["-p", "absent/trace"], "cannot write the profile absent/trace"),
    ],
)
def test_mistake_names_its_cause(perf_test, model, flags, cause):
    assert cause in perf_test("-r", 1, *flags, model, status=255).stderr


def test_wrong_paths(perf_test, model, tmp_path):
    cases.write_model(tmp_path / "bare", cases.dense_layers())
    before = model.read_bytes()
    for arguments, cause in [
        (["absent.onnx"], "absent.onnx"),
        (["-l", "absent.onnx"], "absent.onnx"),
        (["bare/model.onnx"], "-I generates inputs"),
        ([model, "absent/out.csv"], "cannot write absent/out.csv"),
        (["bare/model.onnx", model], "one model only"),
    ]:
        assert cause in perf_test("-r", 1, *arguments, status=255).stderr
    assert model.read_bytes() == before
