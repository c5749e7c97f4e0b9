import contextlib
import json
import os
import pty
import re
import select
import subprocess
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxruntime_test.stress import cases

SUM = "g (float[rows,3] a, float[rows,3] b) => (float[rows,3] y) { y = Add(a, b) }"
A = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def from_text(text, opsets='"" : 21'):
    onnx.save(onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]>{text}"), "m")
    return "m"


def identity(dtype=np.float32, outputs=("y",)):
    nodes = [helper.make_node("Identity", ["x"], [name]) for name in outputs]
    declared = [cases.declare(name, None, dtype) for name in outputs]
    onnx.save(cases.make_model(nodes, [cases.declare("x", None, dtype)], declared), "m")
    return "m"


def outputs_of(tenon, *arguments):
    report = json.loads(tenon("run", "--json", *arguments).stdout)
    assert report["version"] == 1
    return report["outputs"]


def test_runs_a_network_from_its_test_data(tenon, make_case):
    data = make_case() / "test_data_set_1"
    [scores] = outputs_of(tenon, data.parent / "model.onnx", data / "input_0.pb", "-t", 2)
    assert (scores["name"], scores["type"], scores["shape"]) == ("scores", "float", [5, 4])
    expected = cases.read_tensors(data, "output")["scores"]
    np.testing.assert_allclose(scores["values"], expected.ravel(), atol=1e-6)


@pytest.mark.parametrize(
    "code", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
)
def test_every_type_in_either_byte_order_and_layout(tenon, code):
    array = np.arange(24).reshape(2, 3, 4).astype(code)
    for stored in (array, np.asfortranarray(array.astype(">" + code))):
        np.save("x.npy", stored)
        tenon("run", identity(code), "x.npy", "--save", "out")
        np.testing.assert_array_equal(np.load("out/y.npy"), array, strict=True)
    assert outputs_of(tenon, "m", "x.npy")[0]["values"] == array.ravel().tolist()


@pytest.mark.parametrize("shape", [(), (3,), (2, 0, 3)])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_small_shapes_and_format_versions(tenon, tmp_path, shape, version):
    array = np.full(shape, 7, np.float32)
    with (tmp_path / "X.NPY").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    tenon("run", identity(), "X.NPY", "-s", ".")
    np.testing.assert_array_equal(np.load("y.npy"), array, strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives(tenon, save):
    large = cases.noise(50_000, 3)
    save("in.npz", b=np.asfortranarray(large), a=large.astype(">f4"))
    tenon("run", from_text(SUM), "in.npz", "--save", "out")
    np.testing.assert_array_equal(np.load("out/y.npy"), large * 2)
    save("unnamed.npz", A)
    assert outputs_of(tenon, identity(), "unnamed.npz")[0]["values"] == A.ravel().tolist()


@pytest.mark.parametrize(
    "arguments",
    [
        ["b.npy", "a.npy"],
        ["a=k=v.npy", "b=b.npy"],
        ["named.pb", "input_1.pb"],
        ["a=both.npz", "b.npy"],
    ],
)
def test_ways_to_name_inputs(tenon, arguments):
    np.save("a.npy", A)
    np.save("k=v.npy", A)
    np.save("b.npy", A * 10)
    np.savez("both.npz", a=A, b=A)
    onnx.save_tensor(numpy_helper.from_array(A, "a"), "named.pb")
    onnx.save_tensor(numpy_helper.from_array(A * 10), "input_1.pb")
    [y] = outputs_of(tenon, from_text(SUM.replace("Add", "Sub")), *arguments)
    assert y["values"] == (A * -9).ravel().tolist()


def test_makes_up_inputs(tenon):
    model = from_text(SUM)
    assert outputs_of(tenon, model)[0]["shape"] == [1, 3]
    first = outputs_of(tenon, "--dim", "rows=4", model)
    assert first[0]["shape"] == [4, 3]
    assert len(set(first[0]["values"])) == 12
    assert first == outputs_of(tenon, model, "-d", "rows: 4")

    np.save("a.npy", A)
    model = from_text("g (float[n,3] a, int64[n,k] b) => (int64[n,k] y) { y = Neg(b) }")
    assert 'input "b" as int64[2,5]' in tenon("run", model, "a.npy", "-d", "k=5").stderr


def test_prints_values(tenon):
    np.save("x.npy", np.array([0.1, np.nan, -np.inf, *range(7)], np.float32))
    assert (
        "y  float[10]  0.1 NaN -Infinity 0 1 2 3 4 ..." in tenon("run", identity(), "x.npy").stdout
    )
    assert outputs_of(tenon, "m", "x.npy")[0]["values"][1:3] == ["NaN", "-Infinity"]


def test_sequences_and_bfloat16(tenon):
    model = from_text("""g (float[2,3] x) => (seq(float[2,3]) s, bfloat16[2,3] h) {
        s = SequenceConstruct(x, x)
        h = Cast<to = 16>(x)
    }""")
    np.save("x.npy", A)
    [s] = outputs_of(tenon, model, "x.npy", "--output", "s")
    assert s["tensors"] == [{"shape": [2, 3], "values": A.ravel().tolist()}] * 2
    tenon("run", model, "x.npy", "--save", "out")
    for name in ("s.0", "s.1", "h"):
        np.testing.assert_array_equal(np.load(f"out/{name}.npy"), A, strict=True)


def test_sequence_and_optional_inputs(tenon, tmp_path):
    model = from_text("""g (seq(float[2,3]) s, optional(float[1]) o)
        => (float[4,3] y, optional(float[1]) p) {
        y = ConcatFromSequence<axis = 0>(s)
        p = Identity(o)
    }""")
    (tmp_path / "s.pb").write_bytes(numpy_helper.from_list([A, -A]).SerializeToString())
    y, p = outputs_of(tenon, model, "s.pb")
    assert y["values"] == np.vstack([A, -A]).ravel().tolist()
    assert p == {"name": "p", "type": "optional(float)"}
    assert "is sequence(float); give it as s=FILE" in tenon("run", model, status=1).stderr


def test_names_neither_steer_files_nor_command_the_terminal(tenon, tmp_path):
    names = ["../up", f"{tmp_path}/root", "a/b", "A:B", "..", "\x1b[2J", "n" * 300, "in"]
    (tmp_path / "out").mkdir()
    np.save("out/in.npy", np.asfortranarray(A))
    before = (tmp_path / "out/in.npy").read_bytes()
    outputs = outputs_of(tenon, identity(outputs=names), "out/in.npy", "--save", "out")
    assert [output["name"] for output in outputs] == names
    files = {tmp_path / output["file"] for output in outputs}
    assert len({file.name.lower() for file in files}) == len(names)
    assert files | {tmp_path / "out/in.npy"} == set((tmp_path / "out").iterdir())
    assert (tmp_path / "out/in.npy").read_bytes() == before
    assert "\x1b" not in tenon("run", "m", "out/in.npy").stdout + tenon("inspect", "m").stdout


def test_profile(tenon, tmp_path):
    report = json.loads(tenon("run", from_text(SUM), "--json", "--profile", "trace").stdout)
    events = json.loads((tmp_path / report["profile"]).read_text())
    assert events[0]["name"] == "model_loading_uri"
    [step] = [event["args"] for event in events if event["cat"] == "Node"]
    assert (step["op_name"], step["provider"]) == ("Add", "CPUExecutionProvider")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.npy"], "absent.npy: No such file"),
        (["."], "not a regular file"),
        (["text.csv"], "is not an .npy, .npz or .pb file"),
        (["other.npy"], "as NAME=other.npy; the model has a, b"),
        (["c=a.npy"], 'no input "c"; it has a, b'),
        (["a.npy", "a=other.npy"], "given twice"),
        (["a.npy"], '"b"'),
        (["a.npy", "b=double.npy"], "double"),
        (["a=strings.npy"], "type '<U2'"),
        (["a=objects.npy"], "type '|O'"),
        (["a=records.npy"], "holds records"),
        (["a=short.npy"], "holds 20 bytes of elements, but float[2,3] takes 24"),
        (["stray.npz"], 'no input "c"'),
        (["flipped.npz"], "checksum"),
        (["--dim", "cols=2"], 'no input has a free dimension "cols"; the model has rows'),
        (["--dim", "rows=-1"], "expected NAME=N"),
        (["--dim", "rows=1", "--dim", "rows=2"], "two sizes"),
        (["--dim", f"rows={2**62}"], str(2**62)),
        (["--output", "z"], '"z"'),
        (["--provider", "tpu"], 'unknown provider "tpu"'),
        (["--save", "a.npy"], "a.npy"),
        (["--profile", "absent/trace"], "cannot write the profile"),
    ],
)
def test_errors_name_the_cause(tenon, tmp_path, arguments, message):
    arrays = {"a": A, "other": A, "double": A.astype("f8"), "strings": np.array(["ab"])}
    arrays |= {"objects": np.array([None]), "records": np.zeros(2, [("shape", "f4")])}
    for name, array in arrays.items():
        np.save(name, array)
    (tmp_path / "text.csv").write_text("1,2,3\n")
    (tmp_path / "short.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-4])
    np.savez("stray.npz", a=A, c=A)
    archive = (tmp_path / "stray.npz").read_bytes()
    (tmp_path / "flipped.npz").write_bytes(archive.replace(A.tobytes(), (-A).tobytes()))
    assert message in tenon("run", from_text(SUM), *arguments, status=1).stderr.splitlines()[-1]


def test_damaged_files_never_crash(programs, tmp_path):
    np.save("x.npy", A)
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("x.npy")
    command = [programs.resolve() / "tenon", "run", identity(), "damaged"]
    for name in ("x.npy", "x.npz"):
        whole = (tmp_path / name).read_bytes()
        for at in range(0, len(whole), 5):
            for damaged, allowed in (
                (whole[:at], {1}),
                (whole[:at] + b"\xff" + whole[at + 1 :], {0, 1}),
            ):
                (tmp_path / "damaged").write_bytes(damaged)
                assert (
                    subprocess.run(command, capture_output=True, timeout=10).returncode in allowed
                )


def test_wrong_command_lines(tenon):
    assert "inspect" in tenon(status=2).stderr
    assert "inspcet" in tenon("inspcet", status=2).stderr
    assert "--jsno" in tenon("run", "m", "--jsno", status=2).stderr
    assert "--dim" in tenon("run", "--help").stdout


def test_progress_shows_on_a_terminal(programs):
    model = from_text("""g (float x) => (float y) <int64 n = {1000000000000}> {
        a = Exp(x)
        b = Neg(a)
        y = Loop(n, , b) <body = step (int64 i, bool go, float v) => (bool on, float w) {
            on = Identity(go)
            w = Neg(v)
        }>
    }""")
    reader, writer = pty.openpty()
    with subprocess.Popen([programs.resolve() / "tenon", "run", model], stderr=writer) as process:
        os.close(writer)
        seen = b""
        with contextlib.suppress(OSError):
            while b"steps done" not in seen and select.select([reader], [], [], 60)[0]:
                seen += os.read(reader, 100)
        process.kill()
    os.close(reader)
    assert re.search(rb"Running: \d+ s, 2 steps done", seen)


def test_inspect(tenon, make_case):
    model = make_case() / "model.onnx"
    report = json.loads(tenon("inspect", model, "--json", "--optimize", "None").stdout)
    steps = report.pop("steps")
    counts = {"Add": 1, "MatMul": 2, "Relu": 1, "Softmax": 1}
    assert report == {
        "version": 1,
        "opsets": {"": cases.OPSET},
        "inputs": [{"name": "features", "type": "float", "shape": ["batch", 8]}],
        "outputs": [{"name": "scores", "type": "float", "shape": ["batch", 4]}],
        "operators": [{"name": op, "count": n, "supported": True} for op, n in counts.items()],
        "weights": [{"type": "float", "tensors": 3, "bytes": (8 * 48 + 48 + 48 * 4) * 4}],
        "fusions": [],
        "not_fused": [],
        "error": None,
    }
    assert len(steps) == 5
    step = {"name": "fc1_add", "operator": "Add", "kind": "compute", "provider": "cpu", "stream": 0}
    assert steps[1] == step
    text = tenon("inspect", model).stdout
    assert "features  float  [batch,8]" in text
    assert "tenon.FusedMatMul" in text


def test_inspect_shows_what_fused_and_why_not(tenon):
    model = from_text("""g (float[1,2,n,4] x) => (float[] y, float[] second) {
        t = Transpose<perm = [0, 1, 3, 2]>(x)
        s = MatMul(x, t)
        first = Softmax(s)
        h = MatMul(first, x)
        u = MatMul(h, t)
        second = Softmax(u)
        [weigh] y = MatMul(second, x)
    }""")
    reason = "something else reads the probabilities"
    report = json.loads(tenon("inspect", model, "--json").stdout)
    assert report["fusions"] == [{"name": "attention", "count": 1}]
    assert report["not_fused"] == [
        {"name": "attention", "count": 1, "reason": reason, "first_node": "weigh"}
    ]
    assert [step["operator"] for step in report["steps"]].count("Softmax") == 1
    text = " ".join(tenon("inspect", model).stdout.split())
    assert f"Fused attention 1 Not fused attention 1 {reason} (first at weigh)" in text


def test_inspect_shows_kinds_and_subgraphs(tenon):
    model = from_text("""g (bool c, float[n] x) => (float[n] y) {
        s = Shape(x)
        r = Reshape(x, s)
        y = If(c) <then_branch = t () => (float[n] p) { p = Neg(r) },
                   else_branch = e () => (float[n] q) { q = Exp(r) }>
    }""")
    steps = json.loads(tenon("inspect", model, "--json").stdout)["steps"]
    assert [step["kind"] for step in steps] == ["bind", "alias", "branch"]
    assert [branch[0]["operator"] for branch in steps[2]["subgraphs"]] == ["Neg", "Exp"]
    assert "2.1.0" in tenon("inspect", model).stdout


@pytest.mark.parametrize(
    ("element", "opset", "reason"),
    [("float", 21, "my.Odd"), ("float", 28, "opset 28"), ("complex64", 21, "complex64")],
)
def test_inspect_shows_what_it_can(tenon, element, opset, reason):
    text = f"g ({element}[n,?] x) => (float[n] y) {{ a = my.Odd(x) y = Neg(a) }}"
    model = from_text(text, f'"" : {opset}, "my" : 1')
    report = json.loads(tenon("inspect", model, "--json", status=1).stdout)
    assert reason.lower() in report["error"].lower()
    assert report["inputs"][0]["shape"] == ["n", None]
    assert {op["name"]: op["supported"] for op in report["operators"]} == {
        "Neg": True,
        "my.Odd": False,
    }
    assert "my.Odd  1  unsupported" in tenon("inspect", model, status=1).stdout


def test_inspect_refuses_what_is_no_model(tenon):
    np.save("x.npy", A)
    for name in ("absent.onnx", "x.npy", "."):
        result = tenon("inspect", name, status=1)
        assert (result.stdout, name in result.stderr) == ("", True)
