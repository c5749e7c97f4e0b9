"""Writes the model that custom_op.cc runs to the given path."""

import sys

import onnx

TEXT = """
<ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>
despike (float[length] signal) => (float[shorter] smooth) {
    size = Abs(signal)
    smooth = com.example.MedianFilter<window = 3>(size)
}
"""

if __name__ == "__main__":
    onnx.save(onnx.parser.parse_model(TEXT), sys.argv[1])
