"""Packages that bring their own models give the same results on Tenon, through the patch."""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from onnxruntime_test.stress import cases
from onnxruntime_test.zoo.make_case import PIPER

PROGRAMS = Path(__file__).parent / "programs"
VOICE = Path(__file__).parents[2] / "build/testdata/zoo/piper"


def test_silero_vad(on_both, tmp_path):
    speech = cases.read_tensors(VOICE / "test_data_set_0", "output")["output"].ravel()
    speech = np.interp(np.arange(0, len(speech), 22050 / 16000), np.arange(len(speech)), speech)
    sound = np.pad(speech, 16000)
    np.save(tmp_path / "sound.npy", (sound + cases.noise(len(sound)) / 1000).astype(np.float32))
    assert on_both(PROGRAMS / "detect_speech.py", tmp_path / "sound.npy") >= 6 * len(sound) // 512


def test_rapidocr(on_both):
    assert on_both(PROGRAMS / "read_text.py") == 3


def test_piper(on_both):
    settings = hf_hub_download(PIPER[0], f"{PIPER[1]}.json")
    assert on_both(PROGRAMS / "speak.py", VOICE / "model.onnx", settings) == 2
