"""Prints the samples of each sentence as a Piper voice says it, without noise."""

import json
import sys

from piper import PiperVoice, SynthesisConfig

voice = PiperVoice.load(sys.argv[1], sys.argv[2])
settings = SynthesisConfig(noise_scale=0, noise_w_scale=0, normalize_audio=False)
chunks = voice.synthesize("Good morning. The train leaves at nine, from platform four.", settings)
print(json.dumps({"".join(each.phonemes): each.audio_float_array.tolist() for each in chunks}))
