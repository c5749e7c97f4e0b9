"""Tenon in the place of onnxruntime, with and without the real package."""

import pytest

from onnxruntime_test.python import graphs

# The two environments differ in whether onnxruntime is installed.
either_way = pytest.mark.parametrize("_", [None, pytest.param("real", marks=pytest.mark.peer)])


@either_way
def test_libraries_find_tenon(python, _):
    code = """
        import importlib.metadata, importlib.util, tenon
        from unittest import mock
        tenon.patch_onnxruntime()
        tenon.patch_onnxruntime()

        import onnxruntime
        from onnxruntime import InferenceSession, OrtValue
        from onnxruntime.capi.onnxruntime_inference_collection import IOBinding
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, InvalidProtobuf
        assert onnxruntime.SessionOptions is tenon.SessionOptions
        assert (InferenceSession, OrtValue) == (tenon.InferenceSession, tenon.OrtValue)
        assert IOBinding is tenon.IOBinding
        assert (InvalidArgument, InvalidProtobuf) == (tenon.InvalidArgument, tenon.InvalidGraph)
        with mock.patch("onnxruntime.InferenceSession") as fake:
            assert onnxruntime.InferenceSession is fake
        assert onnxruntime.InferenceSession is tenon.InferenceSession

        assert importlib.util.find_spec("onnxruntime")
        names = [found.name for found in importlib.metadata.distributions()]
        print(onnxruntime.__version__, importlib.metadata.version("onnxruntime"))
        print(names.count("onnxruntime"), "onnxruntime-gpu" in names)
    """
    assert python(code=code).split() == ["1.32.0", "1.32.0", "1", "False"]


@either_way
def test_runs_a_script_as_python_would(python, tmp_path, _):
    (tmp_path / "neighbour.py").write_text("from onnxruntime import InferenceSession")
    (tmp_path / "script.py").write_text(
        "import sys, neighbour; print(__name__, neighbour.InferenceSession.__module__, *sys.argv)"
    )
    arguments = [str(tmp_path / "script.py"), "-m", "--help", "--", "x"]
    printed = python("-m", "tenon", *arguments)
    assert printed.split() == ["__main__", "tenon._session", *arguments]


def test_runs_a_module(python):
    printed = python("-m", "tenon", "-m", "timeit", "-n1", "import onnxruntime")
    assert printed.startswith("1 loop")


@pytest.mark.peer
def test_patches_a_package_that_is_already_imported(python):
    code = """
        import onnxruntime, tenon
        tenon.patch_onnxruntime()
        print(onnxruntime.InferenceSession is tenon.InferenceSession)
    """
    assert python(code=code) == "True"


@pytest.mark.peer
def test_the_real_package_keeps_its_tools(python, tmp_path):
    model = """g (float[1, 2] x) => (float[1, 2] y)
               <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, 2}>
               { t = MatMul(x, w)  y = Add(t, b) }"""
    (tmp_path / "model.onnx").write_bytes(graphs.model(model))
    code = """
        import os, sys, numpy, onnx, tenon
        tenon.patch_onnxruntime()
        from onnxruntime.quantization import CalibrationDataReader, quantize_static
        from onnxruntime.transformers.optimizer import optimize_by_onnxruntime
        tenon.InferenceSession.__init__ = None  # The tools must not make one.

        class Reader(CalibrationDataReader):
            feeds = iter([{"x": numpy.ones((1, 2), "float32")}])
            def get_next(self):
                return next(self.feeds, None)

        os.chdir(sys.argv[1])
        quantize_static("model.onnx", "quantized.onnx", Reader())
        optimize_by_onnxruntime("model.onnx", optimized_model_path="optimized.onnx")
        for name in ("quantized.onnx", "optimized.onnx"):
            print(*{node.op_type for node in onnx.load(name).graph.node})
    """
    quantized, optimized = python(tmp_path, code=code).splitlines()[-2:]
    assert "QuantizeLinear" in quantized.split()
    assert optimized == "Gemm"
