"""Greedy decoding of trained models, against ONNX Runtime. `make test-models` exports them."""

import importlib
import os
from pathlib import Path

import numpy as np
import pytest

import tenon

pytestmark = pytest.mark.peer

PROMPT = [464, 1097, 26419, 3114, 379, 262, 734, 5207, 286, 4898, 290]  # GPT-2's tokens.


def greedy(step):
    tokens, known = list(PROMPT), 0
    while len(tokens) < len(PROMPT) + 64:
        feed = {
            "input_ids": np.array([tokens[known:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(known, len(tokens))[None],
        }
        known = len(tokens)
        tokens.append(int(step(feed)[0, -1].argmax()))
    return tokens[len(PROMPT) :]


def feeding_back(session):
    past = {
        x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32)
        for x in session.get_inputs()[3:]
    }

    def step(feed):
        logits, *presents = session.run(None, feed | past)
        past.update(zip(past, presents, strict=True))
        return logits

    return step


@pytest.mark.parametrize("name", ["gpt2", "distilgpt2"])
def test_the_same_tokens_with_and_without_a_state(name):
    model = Path(os.environ["TENON_TRAINED_MODELS"], name, "model.onnx")
    expected = greedy(feeding_back(importlib.import_module("onnxruntime").InferenceSession(model)))
    assert len(set(expected)) > 5

    session = tenon.InferenceSession(model)
    assert greedy(feeding_back(session)) == expected
    state = session.create_state()
    assert state.copied_inputs == []
    assert greedy(lambda feed: session.run(None, feed, state=state)[0]) == expected
    state.reset()
    options = {"state": state, "last_position_only": True}
    assert greedy(lambda feed: session.run(None, feed, **options)[0]) == expected
