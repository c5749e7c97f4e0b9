import pytest
from onnx import helper

from benchmarks import work, workloads
from onnxruntime_test.stress import cases


def count(model, feed):
    outputs = work.expose_shapes(model)
    [result] = cases.reference_outputs(model, [feed])
    return work.count(model, {name: result[output].tolist() for name, output in outputs.items()})


@pytest.mark.parametrize(
    ("op", "attributes", "x", "w", "multiplications"),
    [
        ("MatMul", {}, (2, 3, 5), (5, 7), 2 * 3 * 5 * 7),
        ("MatMul", {}, (2, 1, 3, 5), (4, 5, 7), 2 * 4 * 3 * 5 * 7),
        ("MatMul", {}, (5,), (5,), 5),
        ("Gemm", {"transA": 0, "transB": 1}, (3, 5), (7, 5), 3 * 5 * 7),
        ("Gemm", {"transA": 1}, (5, 3), (5, 7), 3 * 5 * 7),
        ("Conv", {"strides": [2, 2]}, (2, 3, 9, 9), (5, 3, 3, 3), (2 * 5 * 4 * 4) * (3 * 3 * 3)),
        ("Conv", {"group": 2}, (1, 4, 7), (6, 2, 3), (6 * 5) * (2 * 3)),
    ],
)
def test_counts_a_product(op, attributes, x, w, multiplications):
    weight = cases.noise(*w)
    node = helper.make_node(op, ["x", "w"], ["y"], **attributes)
    inputs, outputs = [cases.declare("x", x)], [cases.declare("y", None)]
    model = cases.make_model([node], inputs, outputs, {"w": weight})
    assert count(model, {"x": cases.noise(*x)}) == (2 * multiplications, weight.nbytes)


def test_other_operators_and_their_weights_are_free():
    elements = 8 * 48 + 48 * 4
    feed = {"features": cases.noise(3, 8)}
    assert count(cases.dense_layers(), feed) == (2 * 3 * elements, 4 * elements)


def test_counts_both_branches():
    elements = 2 * 3 * 8 * 8
    case = workloads.two_branches(rows=5, width=8, layers=3)
    assert count(*case) == (2 * 5 * elements, 4 * elements)
