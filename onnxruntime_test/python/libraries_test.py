"""Programs that know nothing of Tenon give the same results on it, through the patch."""

import json
import os
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.peer

PROGRAMS = Path(__file__).parent / "programs"

# `python -m tenon`, counting the requests that Tenon serves. Any other session would fail.
ON_TENON = """
    import runpy, onnxruntime, tenon
    onnxruntime.InferenceSession.__init__ = None
    served = []

    def counted(method):
        return lambda *args, **kwargs: served.append(method) or method(*args, **kwargs)

    tenon.InferenceSession.run = counted(tenon.InferenceSession.run)
    tenon.InferenceSession.run_with_iobinding = counted(tenon.InferenceSession.run_with_iobinding)
    runpy.run_module("tenon", run_name="__main__")
    print(len(served))
"""


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """The model's folder, as a user would download it."""
    from huggingface_hub import hf_hub_download

    folder = tmp_path_factory.mktemp("minilm")
    (folder / "model.onnx").symlink_to(
        Path(os.environ["TENON_TRAINED_MODELS"], "minilm/model.onnx")
    )
    for name in ("config", "special_tokens_map", "tokenizer", "tokenizer_config"):
        file = f"{name}.json"
        (folder / file).symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))
    return folder


@pytest.fixture
def compare(python, monkeypatch):
    """Returns how many requests Tenon served. Each program prints a dict of arrays."""

    def run(program, *arguments):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        expected = json.loads(python(PROGRAMS / program, *arguments))
        printed, served = python(PROGRAMS / program, *arguments, code=ON_TENON).splitlines()
        actual = json.loads(printed)
        assert list(actual) == list(expected)
        for name in expected:
            assert_allclose(actual[name], expected[name], rtol=0, atol=1e-4, err_msg=name)
        return int(served)

    return run


def test_optimum(minilm, compare):
    assert compare("extract_features.py", minilm) == 2


def test_fastembed(minilm, compare):
    assert compare("embed_sentences.py", minilm) == 2


def test_magika(compare):
    root = Path(__file__).parents[2]
    files = ["Makefile", "LICENSE", "CMakePresets.json", "include/tenon/session.h", __file__]
    assert compare("identify_files.py", *(root / name for name in files)) >= 1
