"""Fetches the MiniLM sentence encoder and makes its inputs. Needs requirements/peers.txt."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from onnxruntime_test.stress import cases

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def download(folder: Path) -> None:
    """Writes model.onnx into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), folder / "model.onnx")


def encode(sentences: Sequence[str], length: int | None = None) -> cases.Tensors:
    """One batch, cut or padded to `length` tokens; by default, padded to its longest sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding(length=length)
    tokenizer.enable_truncation(length or 512)
    rows = tokenizer.encode_batch(list(sentences))
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }
