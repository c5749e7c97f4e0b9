import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.loader import DATA_DIR

from onnxruntime_test.python.nodes import map_model
from onnxruntime_test.stress import cases


def write_single_node(folder, node, x, y, weights=None):
    inputs = [cases.declare(name, None, array.dtype) for name, array in x.items()]
    model = cases.make_model([node], inputs, [cases.declare("y", None, y.dtype)], weights)
    if node.domain:
        model.opset_import.append(helper.make_opsetid(node.domain, 1))
    cases.write_model(folder, model)
    cases.write_data_sets(folder, [x], [{"y": y}])


def test_summary_of_a_passing_run(runner, make_case):
    assert runner(make_case()).stdout == (
        "result: \n\tModels: 1\n\tTotal test cases: 2\n\t\tSucceeded: 2\n\t\tNot implemented: 0\n"
        "\t\tFailed: 0\n\tStats by Operator type:\n\t\tNot implemented(0): \n\t\tFailed:\n"
        "Failed Test Cases:\n"
    )


def test_planted_wrong_output_fails(runner, make_case):
    result = runner(make_case(error=0.01), status=255)
    assert "\t\tSucceeded: 1\n" in result.stdout
    assert "\t\tFailed: 1\n\t\t\tResult differs: 1\n" in result.stdout
    assert result.stdout.endswith("Failed Test Cases:dense of opset18\n")
    assert 'test_data_set_1: output "scores": 1 of 20 elements differ; element 19' in result.stderr


def test_each_cause_is_counted(runner, make_case, tmp_path):
    one = {"x": np.ones(1, np.float32)}
    write_single_node(tmp_path / "wrong", helper.make_node("Neg", ["x"], ["y"]), one, one["x"])
    unknown = helper.make_node("Whittle", ["x"], ["y"], domain="example")
    write_single_node(tmp_path / "unknown", unknown, one, one["x"])
    cut = make_case("cut") / "model.onnx"
    cut.write_bytes(cut.read_bytes()[:900])
    gone = make_case("gone") / "model.onnx"
    gone.unlink()
    gone.symlink_to("elsewhere")
    feed = {"features": cases.noise(2, 8).astype(np.float64)}
    cases.write_tensors(make_case("feed") / "test_data_set_0", "input", feed)
    (make_case("data") / "test_data_set_0/input_0.pb").write_text("1,2,3")

    assert runner(tmp_path, status=255).stdout == (
        "result: \n\tModels: 6\n\tTotal test cases: 10\n\t\tSucceeded: 2\n\t\tNot implemented: 1\n"
        "\t\tFailed: 7\n\t\t\tGraph is invalid:2\n\t\t\tGot exception while loading model: 2\n"
        "\t\t\tGot exception while running: 1\n\t\t\tResult differs: 1\n\t\t\tOther reason:1\n"
        "\tStats by Operator type:\n\t\tNot implemented(1): Whittle\n\t\tFailed:Neg\n"
        "Failed Test Cases:cut of unknown version, data of opset18, feed of opset18, "
        "gone of unknown version, wrong of opset18\n"
    )
    assert "Whittle" in runner(tmp_path / "unknown", status=255).stderr


def test_finding_no_case_fails(runner, make_case, tmp_path):
    assert "found no test case" in runner(tmp_path, status=255).stderr
    assert "absent: there is no such folder" in runner("absent", status=255).stderr
    assert "called sparse" in runner("-n", "dense", "-n", "sparse", make_case(), status=255).stderr


def test_search_and_selection(runner, make_case, tmp_path):
    make_case("a/deep/test_one")
    two = make_case("b/two")
    (two / "model.onnx").rename(two / "Net.ONNX")
    (two / "test_data_set_0/input_0.pb").rename(two / "test_data_set_0/Input_0.PB")
    (two / "test_data_set_1").rename(two / "any name")
    (two / "notes").mkdir()
    (two / "._Net.ONNX").write_text("what macOS leaves on a shared drive")
    (tmp_path / "b/circle").symlink_to(tmp_path)
    make_case(".hidden", error=1)
    cases.write_model(tmp_path / "no_data", cases.dense_layers())
    training = Path(DATA_DIR, "node/test_adagrad")

    result = runner(".", training)
    assert "Models: 2\n\tTotal test cases: 4\n" in result.stdout
    assert "no_data/model.onnx: skipped" in result.stderr
    assert "adagrad: skipped" in result.stderr
    assert "Models: 1\n" in runner("-n", "one", ".").stdout
    assert "Models: 1\n" in runner(two / "Net.ONNX").stdout


def test_files_without_names_skip_initializers(runner, tmp_path):
    x, w = cases.noise(3), cases.noise(3, seed=1)
    node = helper.make_node("Sub", ["x", "w"], ["y"])
    write_single_node(tmp_path, node, {"w": w, "x": x}, x - w, {"w": w})
    runner(".")
    (tmp_path / "test_data_set_0/input_1.pb").unlink()
    cases.write_tensors(tmp_path / "test_data_set_0", "input", {"": x})
    cases.write_tensors(tmp_path / "test_data_set_0", "output", {"": x - w})
    runner(".")


def test_sequences_and_optionals(runner):
    names = ["identity_sequence", "identity_opt", "optional_has_element_empty_optional_input"]
    result = runner(*(Path(DATA_DIR, f"node/test_{name}") for name in names))
    assert "Succeeded: 3\n" in result.stdout


def delimited(content):
    length, prefix = len(content), b""
    while length > 127:
        prefix, length = prefix + bytes([length & 127 | 128]), length >> 7
    return prefix + bytes([length]) + content


def test_list_files_take_precedence(runner, make_case):
    data_set = make_case() / "test_data_set_1"
    for role in ("input", "output"):
        [(name, array)] = cases.read_tensors(data_set, role).items()
        tensor = numpy_helper.from_array(array).SerializeToString()
        fields = b"\x7a" + delimited(name.encode()) + b"\x82\x01" + delimited(tensor)
        (data_set / f"{role}s.pb").write_bytes(delimited(fields))
        (data_set / f"{role}_0.pb").write_text("not read")
    runner(".")
    (data_set / "outputs.pb").write_bytes(delimited(fields)[:-5])
    assert "outputs.pb: is cut short" in runner(".", status=255).stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: (d / "input_0.pb").rename(d / "input_1.pb"), "numbered from 0"),
        (lambda d: (d / "output_0.pb").unlink(), "no expected output"),
        (lambda d: (d / "output_0.pb").write_bytes(b""), "output_0.pb"),
        (lambda d: shutil.copy(d / "input_0.pb", d / "input_1.pb"), "two files hold"),
        (lambda d: cases.write_tensors(d, "output", {"score": cases.noise(2, 4)}), '"score"'),
    ],
)
def test_bad_data_set_names_its_cause(runner, make_case, damage, cause):
    damage(make_case() / "test_data_set_0")
    result = runner(".", status=255)
    assert cause in result.stderr
    assert "Succeeded: 1\n" in result.stdout


def test_declared_shape_is_checked(runner, make_case):
    model = cases.dense_layers()
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 2
    onnx.save(model, make_case() / "model.onnx")
    assert "got float[5,4], but the model declares [2,4]" in runner(".", status=255).stderr


def test_order_of_tolerances(runner, make_case, tmp_path):
    case = make_case(error=8e-4)
    runner(case)

    suite = tmp_path / "testdata/onnx_backend_test_series_overrides.jsonc"
    suite.parent.mkdir()
    suite.write_text('{"atol_default": 1e-5, "rtol_default": 1e-5}')
    runner(case, status=255)
    suite.write_text('// A comment.\n{"atol_overrides": {"test_dense": 0.1}}')
    runner(case)

    runner("-t", "1e-5", case, status=255)
    runner("-a", "1e-5", case, status=255)
    (case / "config.txt").write_text("per_sample_tolerance: 0.1")
    runner("-a", "1e-5", case)

    suite.write_text('{"atol_default": "small"}')
    assert f"{suite.name}: atol_default: " in runner(case, status=255).stderr


@pytest.mark.parametrize(
    "text",
    [
        "per_sample_tolerance:0.02",
        "\ufeffper_sample_tolerance: 0.02\r\n",
        "Tolerances for the dense network\n\n  PER_SAMPLE_TOLERANCE = 2E-2  # measured\n\n",
        "key,value\rPer-sample tolerance,0.02\r",
        "per_sample_tolerance\t0,02",
        '"per_sample_tolerance": "0.02",\npost_processing: False',
        "per_sample_tolerance: 0\nrelative_per_sample_tolerance: 0.5",
    ],
)
def test_config_as_people_type_it(runner, make_case, text):
    for case, status in ((make_case("near", 0.015), 0), (make_case("far", 100), 255)):
        (case / "Config.txt").write_bytes(text.encode())
        assert ("Result differs: 1" in runner(case, status=status).stdout) == bool(status)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nper_sample_tolerance: 1,000", "config.txt:2: per_sample_tolerance must be a number"),
        ("per_sample_tolerance: -1", "must be a number"),
        ("per_sample_tolerance: nan", "must be a number"),
        ("per_sample_tolerance:", "must be a number"),
        ("per_sample_tolerance: 1".encode("utf-16-le").decode(), "Save it in UTF-8"),
        ("post_processing: clamp", "must be true or false"),
        ("per_sample_tolerance: 1\nper_sample_tolerance: 2", "already set to another value"),
        ("per_sample_tolerence: 1", 'ignored "per_sample_tolerence: 1"'),
    ],
)
def test_unclear_config_names_its_cause(runner, make_case, text, cause):
    (make_case(error=0.1) / "config.txt").write_text(text)
    assert cause in runner(".", status=255).stderr


def test_post_processing_clamps(runner, tmp_path):
    x = np.array([-300, 7, 9], np.float32)
    write_single_node(tmp_path, helper.make_node("Neg", ["x"], ["y"]), {"x": x}, (-x).clip(0, 255))
    runner(".", status=255)
    (tmp_path / "config.txt").write_text("post_processing: true")
    runner(".")


@pytest.mark.parametrize(
    "flags",
    ["-j 1 -c 1 -r 3", "-j4 -c=4", "-o 0", "-o 1", "-A -M", "-x", "-z -e cpu", "-v", "-p"],
)
def test_flags_keep_the_verdict(runner, make_case, flags):
    runner(*flags.split(), make_case("right"), stdin="\n")
    assert "Result differs: 1" in runner(*flags.split(), make_case("wrong", 1), status=255).stdout


def test_denormals_are_flushed_on_request(runner, tmp_path):
    x = np.array([1e-40], np.float32)
    write_single_node(tmp_path, helper.make_node("Add", ["x", "x"], ["y"]), {"x": x}, x * 0)
    (tmp_path / "config.txt").write_text("per_sample_tolerance: 0")
    runner(".", status=255)
    runner("-z", ".")
    runner("-C", "session.set_denormal_as_zero|1 session.force_spinning_stop|1", ".")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-e openvino", "-e openvino is not supported"),
        ("-d 1", "-d is not supported"),
        ("-i key|value", "-i is not supported"),
        ("-f", "-f is not supported"),
        ("-b", "-b is not supported"),
        ("-c 2 -r 2", "-r above 1 requires -c 1"),
        ("-j 0", "j: Value 0 not in range"),
        ("-t nan", '"nan" is not a number'),
        ("-o 7", "7 not in"),
        ("-C key", "key|value"),
        ("--fast", "--fast"),
    ],
)
def test_bad_flag_is_named(runner, make_case, flags, cause):
    assert cause in runner(*flags.split(), make_case(), status=255).stderr


def test_usage(runner):
    assert "Relative tolerance" in runner("-h", status=255).stdout
    assert "root is required" in runner(status=255).stderr


def test_cuda_without_a_gpu_names_the_cause(runner, make_case, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    error = runner("-e", "cuda", make_case(), status=255).stderr
    assert any(cause in error for cause in ("driver", "GPU", "cannot load the cuda provider"))


def test_maps_and_strings_are_read_and_compared(runner, tmp_path):
    model = map_model("DictVectorizer", "string", "float", string_vocabulary=["a", "b"])
    model.graph.node.append(
        helper.make_node("ZipMap", ["y"], ["z"], domain="ai.onnx.ml", classlabels_int64s=[4, 5])
    )
    model.graph.output[0].name = "z"
    cases.write_model(tmp_path, model)
    (data_set := tmp_path / "test_data_set_0").mkdir()
    one, two = np.float32(1), np.float32(2)
    feed = helper.make_map(
        "x", onnx.TensorProto.STRING, [b"b", b"a"], numpy_helper.from_list([two, one])
    )
    (data_set / "input_0.pb").write_bytes(feed.SerializeToString())
    for row, status in [({4: one, 5: two}, 0), ({4: one, 5: one}, 255), ({4: one, 6: two}, 255)]:
        (data_set / "output_0.pb").write_bytes(numpy_helper.from_list([row]).SerializeToString())
        runner(".", status=status)
