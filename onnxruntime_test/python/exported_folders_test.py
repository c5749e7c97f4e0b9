"""Folders as exporters write them, against transformers and onnxruntime-genai.

`make test-models` exports them.
"""

import functools
import importlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

import tenon

pytestmark = pytest.mark.peer

MODELS = Path(os.environ.get("TENON_TRAINED_MODELS", ""))
TEXTS = ["The old carpenter looked at the two pieces of wood and", "Once"]
PERIOD = 13


def generate_with_transformers(model, prompt, search):
    torch = importlib.import_module("torch")
    ids = torch.tensor([prompt])
    rows = model.generate(ids, attention_mask=torch.ones_like(ids), pad_token_id=-1, **search)
    return [[token for token in row if token != -1] for row in rows.tolist()]


@functools.cache
def gpt2():
    transformers = importlib.import_module("transformers")
    name = "openai-community/gpt2"
    return (
        transformers.AutoModelForCausalLM.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )


@pytest.mark.parametrize(
    "search",
    [
        {},
        {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2},
        {"num_beams": 4, "num_return_sequences": 2},
        {"num_beams": 3, "eos_token_id": [PERIOD], "length_penalty": 2.0, "min_length": 14},
    ],
)
def test_gpt2_gives_the_tokens_of_transformers(search):
    peer, tokenizer = gpt2()
    prompts = tokenizer(TEXTS).input_ids
    search = {"max_length": 36, **search}
    expected = [row for each in prompts for row in generate_with_transformers(peer, each, search)]
    for form in ("plain", "merged"):
        model = tenon.LanguageModel(MODELS / "folders" / form)
        assert model.generate(prompts, **search) == expected
    assert model.generate(TEXTS, **search) == tokenizer.batch_decode(expected)


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.5])
@pytest.mark.parametrize("name", ["gpt2", "llama", "qwen3"])
def test_beams_end_as_in_transformers(name, length_penalty, early_stopping):
    peer = importlib.import_module("onnxruntime_test.models.tiny_decoders").build(name)
    model = tenon.LanguageModel(MODELS / f"tiny/{name}-optimum-sdpa.onnx")
    search = {
        "max_length": 20,
        "num_beams": 4,
        "num_return_sequences": 4,
        "eos_token_id": list(range(40, 48)),
        "length_penalty": length_penalty,
        "early_stopping": early_stopping,
    }
    for prompt in ([5, 17, 30], [70, 2], [9]):
        assert model.generate(prompt, **search) == generate_with_transformers(peer, prompt, search)


@pytest.mark.parametrize("path", sorted(MODELS.glob("tiny/*.onnx")), ids=lambda path: path.stem)
def test_every_export_takes_unequal_prompts_and_later_ones(path):
    model = tenon.LanguageModel(path)
    prompts = [[5, 17, 40, 3, 88, 61, 9], [70], [1, 2, 3]]
    alone = [model.generate(each, max_length=16) for each in prompts]
    assert model.generate(prompts, max_length=16, chunk_size=4) == alone

    fresh, conversation = model.conversation(), model.conversation()
    fresh.append(alone[0])
    conversation.append([*alone[0][:9], 1, 2])
    conversation.rewind(6)
    conversation.append(alone[0][6:])
    tolerance = 0.02 if "float16" in path.stem else 1e-4
    np.testing.assert_allclose(conversation.logits(), fresh.logits(), atol=tolerance)


def built(precision):
    folder = MODELS / "folders" / precision
    return tenon.LanguageModel(folder), json.loads((folder / "expected.json").read_text())


def test_the_builders_llama_gives_the_tokens_of_genai():
    model, expected = built("fp32")
    for search, sequences in expected["searches"]:
        # It leaves out the end token.
        given = model.generate(expected["prompts"], **search)
        assert [row[:-1] if row[-1] == 0 else row for row in given] == sequences


@pytest.mark.parametrize(("precision", "share"), [("fp32", 1e-5), ("int4", 0.02)])
def test_the_builders_llama_gives_the_logits_of_genai(precision, share):
    model, expected = built(precision)
    for prompt, logits in zip(expected["prompts"], expected["logits"], strict=True):
        conversation = model.conversation()
        conversation.append(prompt)
        np.testing.assert_allclose(conversation.logits(), logits, atol=share * np.ptp(logits))
