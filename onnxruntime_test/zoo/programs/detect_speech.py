"""Prints silero-vad's opinion of each frame of a 16 kHz recording, and where it hears speech."""

import json
import sys

import numpy as np
import torch
from silero_vad import get_speech_timestamps, load_silero_vad

sound = torch.from_numpy(np.load(sys.argv[1]))
printed = {}
for opset, rate in [(16, 16000), (16, 8000), (15, 16000)]:
    model = load_silero_vad(onnx=True, opset_version=opset)
    samples = sound[:: 16000 // rate]
    printed[f"frames {opset} {rate}"] = model.audio_forward(samples, rate).tolist()
    (speech,) = get_speech_timestamps(samples, model, sampling_rate=rate)
    printed[f"speech {opset} {rate}"] = [speech["start"], speech["end"]]
print(json.dumps(printed))
