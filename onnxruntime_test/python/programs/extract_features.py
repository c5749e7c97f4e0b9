"""Prints the hidden states that Optimum gets from the model in a folder."""

import json
import sys

from optimum.onnxruntime import ORTModelForFeatureExtraction
from transformers import AutoTokenizer

sentences = ["A tenon fits into a mortise.", "Glue is optional."]
batch = AutoTokenizer.from_pretrained(sys.argv[1])(sentences, padding=True, return_tensors="pt")
states = {}
for name, bound in [("plain", False), ("bound", True)]:
    model = ORTModelForFeatureExtraction.from_pretrained(sys.argv[1], use_io_binding=bound)
    states[name] = model(**batch).last_hidden_state.tolist()
print(json.dumps(states))
