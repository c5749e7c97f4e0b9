"""Small models for the Python package's tests and benchmark, as bytes."""

import onnx.parser


def model(text: str) -> bytes:
    """From ONNX's text format, without its header."""
    header = """<ir_version: 10, opset_import: ["" : 21], producer_name: "tests", model_version: 3,
                 metadata_props: ["colour": "red"]>"""
    return onnx.parser.parse_model(header + text).SerializeToString()


def identity(element: str) -> bytes:
    """For tensors of any rank."""
    return model(f"g ({element}[] x) => ({element}[] y) {{ y = Identity(x) }}")


RELU = model("relu (float[rows, 3] x) => (float[rows, 3] y) { y = Relu(x) }")

SUM_AND_PRODUCT = model("""
    pair (float[batch, ?, 2] a, float[2] b) => (float[batch, ?, 2] sum, float[batch, ?, 2] product)
    <float[2] b = {10, 20}> {
      sum = Add(a, b)
      product = Mul(a, b)
    }""")

# With 256 rows or more, its work is shared among threads.
SQUARE = model("square (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }")

COUNT = model("""
    count (int64 trips, float start) => (float end, float negated) {
      negated = Neg(start)
      end = Loop(trips, "", start) <body = step (int64 i, bool go, float x) => (bool on, float y) {
        one = Constant<value = float {1}>()
        on = Identity(go)
        y = Add(x, one)
      }>
    }""")

APPEND = model("""
    append (seq(float[]) list, float[] item) => (seq(float[]) longer) {
      longer = SequenceInsert(list, item)
    }""")

OPTIONAL = model("g (optional(float[2]) x) => (optional(float[2]) y) { y = Identity(x) }")
