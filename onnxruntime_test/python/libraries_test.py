"""Programs that know nothing of Tenon give the same results on it, through the patch."""

import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.peer

PROGRAMS = Path(__file__).parent / "programs"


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


def test_optimum(minilm, on_both):
    assert on_both(PROGRAMS / "extract_features.py", minilm) == 2


def test_fastembed(minilm, on_both):
    assert on_both(PROGRAMS / "embed_sentences.py", minilm) == 2


def test_magika(on_both):
    root = Path(__file__).parents[2]
    files = ["Makefile", "LICENSE", "CMakePresets.json", "include/tenon/session.h", __file__]
    assert on_both(PROGRAMS / "identify_files.py", *(root / name for name in files)) >= 1
