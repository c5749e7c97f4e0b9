"""Downloads, exports or trains one model of the zoo, and writes it with ONNX Runtime's outputs.

The folder's name selects the model. Needs requirements/zoo.txt.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

from onnxruntime_test.models import minilm
from onnxruntime_test.models.peer import Peer
from onnxruntime_test.models.trained import SENTENCES, pictures
from onnxruntime_test.stress import cases

TOLERANCE = 1e-3
INT8 = {"minilm-int8", "resnet50-qdq", "resnet50-qlinear"}
TEXT = " ".join(SENTENCES * 2)
# "The quick brown fox jumps over the lazy dog."
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def trace(kind: str, repository: str, feed: cases.Tensors, outputs: list[str], to: Path) -> None:
    """Exports a model of transformers with free batch and length, as Optimum does."""
    import torch
    import transformers
    from transformers.integrations.executorch import sdpa_mask_without_vmap as without_vmap

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, kind).from_pretrained(repository, **settings)

        def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            result = self.model(**dict(zip(feed, inputs, strict=True)))
            return tuple(result[name] for name in outputs)

    settings: dict[str, Any] = {"attn_implementation": "eager"}
    if "detr" in repository:
        settings["use_pretrained_backbone"] = False  # The checkpoint has it.
    # The usual way to make a causal mask cannot be traced.
    transformers.masking_utils.sdpa_mask = without_vmap
    axes = {
        name: {0: "batch"} | ({1: f"{name}_length"} if array.ndim == 2 else {})
        for name, array in feed.items()
    }
    with torch.no_grad():
        torch.onnx.export(
            Wrapper().eval(),
            tuple(map(torch.from_numpy, feed.values())),
            to,
            input_names=list(feed),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=cases.OPSET,
            dynamo=False,
        )


def tokens(repository: str, length: int) -> np.ndarray:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    return np.array([tokenizer.encode(TEXT * 2).ids[:length]], np.int64)


def hum(seconds: int) -> np.ndarray:
    """A vowel that glides and swells, at 16 kHz."""
    time = np.arange(seconds * 16000) / 16000
    phase = 2 * np.pi * (120 * time + 4 * np.sin(3 * time))
    wave = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12))
    return (wave * np.sin(4 * time) ** 2).astype(np.float32)[None]


def bert(to: Path) -> cases.Tensors:
    repository = "google-bert/bert-base-uncased"
    ids = tokens(repository, 128)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    trace("BertModel", repository, feed, ["last_hidden_state", "pooler_output"], to)
    return feed


def t5(to: Path) -> cases.Tensors:
    repository = "google-t5/t5-small"
    ids = tokens(repository, 128)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    feed["decoder_input_ids"] = ids[:, :32].copy()
    trace("T5ForConditionalGeneration", repository, feed, ["logits"], to)
    return feed


def gpt2(to: Path) -> cases.Tensors:
    repository = "openai-community/gpt2"
    feed = {"input_ids": tokens(repository, 64)}
    trace("GPT2LMHeadModel", repository, feed, ["logits"], to)
    return feed


def classifier(repository: str, to: Path) -> cases.Tensors:
    feed = {"pixel_values": pictures(range(1))}
    trace("AutoModelForImageClassification", repository, feed, ["logits"], to)
    return feed


def detr(to: Path) -> cases.Tensors:
    feed = {"pixel_values": pictures(range(1)).repeat(2, 2).repeat(2, 3)}
    trace("DetrForObjectDetection", "facebook/detr-resnet-50", feed, ["logits", "pred_boxes"], to)
    return feed


def whisper(to: Path) -> cases.Tensors:
    import transformers

    repository = "openai/whisper-tiny"
    extract = transformers.WhisperFeatureExtractor.from_pretrained(repository)
    feed = {
        "input_features": extract(hum(5)[0], sampling_rate=16000, return_tensors="np")[
            "input_features"
        ],
        "decoder_input_ids": tokens(repository, 16),
    }
    trace("WhisperForConditionalGeneration", repository, feed, ["logits"], to)
    return feed


def wav2vec2(to: Path) -> cases.Tensors:
    feed = {"input_values": hum(3)}
    trace("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", feed, ["logits"], to)
    return feed


def piper(to: Path) -> cases.Tensors:
    import json

    repository, file = PIPER
    shutil.copyfile(hf_hub_download(repository, file), to)
    settings = json.loads(Path(hf_hub_download(repository, f"{file}.json")).read_text())
    ids = [settings["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),  # No noise, and the usual pace.
    }


def kokoro(to: Path) -> cases.Tensors:
    """Cut in two places where it magnifies rounding errors. This export samples no noise.

    The pitch is summed to phases of thousands of radians. Then the model takes the angle of each
    bin of a spectrum, even of those that hold only rounding errors. Each of the two values becomes
    an output, and its readers are fed ONNX Runtime's. So every node runs, and is checked.
    """
    cuts = {
        "pitch": "/decoder/decoder/Unsqueeze_output_0",
        "spectrum": "/decoder/decoder/generator/STFT_output_0",
    }
    feed = {
        # "Hello there."
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 16, 81, 156, 86, 123, 4, 0]]),
        "style": np.zeros((1, 256), np.float32),  # In place of a voice file.
        "speed": np.ones(1, np.float32),
    }
    model = onnx.load(hf_hub_download(KOKORO, "onnx/model.onnx"))
    model.graph.output.extend(cases.declare(value, None) for value in cuts.values())
    onnx.save(model, to)
    whole = Peer(to).run(feed)
    for name, value in cuts.items():
        feed[name] = whole[value]
        model.graph.input.append(cases.declare(name, [None] * feed[name].ndim))
        for node in model.graph.node:
            node.input[:] = [name if each == value else each for each in node.input]
    onnx.save(model, to)
    return feed


def minilm_int8(to: Path) -> cases.Tensors:
    shutil.copyfile(hf_hub_download(minilm.REPOSITORY, "onnx/model_quantized.onnx"), to)
    return minilm.encode([TEXT], 128)


def resnet50_int8(form: str, to: Path) -> cases.Tensors:
    from onnxruntime import quantization

    samples = iter([{"pixel_values": pictures(range(seed, seed + 1))} for seed in range(4)])
    reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
    with tempfile.TemporaryDirectory() as folder:
        feed = classifier("microsoft/resnet-50", Path(folder, "float.onnx"))
        quantization.quantize_static(
            Path(folder, "float.onnx"),
            to,
            reader,
            quantization.QuantFormat[form],
            per_channel=True,
            reduce_range=True,  # Or ONNX Runtime's sums saturate on AVX2.
            activation_type=quantization.QuantType.QUInt8,
        )
    return feed


def forest(to: Path) -> cases.Tensors:
    """Imputes, scales and encodes a table of wines, and classifies them."""
    import skl2onnx
    from skl2onnx.common.data_types import FloatTensorType
    from sklearn import compose, datasets, ensemble, impute, pipeline, preprocessing

    wines = datasets.load_wine()
    table = wines.data.astype(np.float32)
    table[:, 0] = table[:, 0].round()
    table[::7, 3] = np.nan
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(sparse_output=False), [0]), (numbers, slice(1, table.shape[1]))
    )
    model = pipeline.make_pipeline(columns, ensemble.RandomForestClassifier(random_state=0))
    model.fit(table, wines.target_names[wines.target])
    inputs = [("table", FloatTensorType([None, table.shape[1]]))]
    onnx.save(skl2onnx.to_onnx(model, initial_types=inputs, options={"zipmap": False}), to)
    return {"table": np.tile(table, (8, 1))}


# Each writes a model and returns a feed.
MODELS: dict[str, Callable[[Path], cases.Tensors]] = {
    "bert": bert,
    "t5": t5,
    "gpt2": gpt2,
    "resnet50": partial(classifier, "microsoft/resnet-50"),
    "vit": partial(classifier, "google/vit-base-patch16-224"),
    "detr": detr,
    "whisper": whisper,
    "wav2vec2": wav2vec2,
    "piper": piper,
    "kokoro": kokoro,
    "minilm-int8": minilm_int8,
    "resnet50-qdq": partial(resnet50_int8, "QDQ"),
    "resnet50-qlinear": partial(resnet50_int8, "QOperator"),
    "forest": forest,
}


def write_data_set(folder: Path, feed: cases.Tensors) -> None:
    """The expected outputs are ONNX Runtime's for the model as written.

    In an int8 model one rounding error can become a whole step, and spread through later layers.
    So its absolute tolerance is twice what ONNX Runtime itself misses them by, when it is optimised
    and its float inputs are off by one part in 100,000.
    """
    expected = Peer(folder / "model.onnx").run(feed)
    absolute = TOLERANCE
    if folder.name in INT8:
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        nudged = {name: x * 1.00001 if x.dtype.kind == "f" else x for name, x in feed.items()}
        optimised = dict(zip(expected, session.run(list(expected), nudged), strict=True))
        absolute = max(absolute, float(f"{2 * cases.largest_error(optimised, expected):.2g}"))
    cases.write_data_sets(folder, [feed], [expected], TOLERANCE, absolute)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"its name is one of: {', '.join(MODELS)}")
    folder = parser.parse_args().folder
    if folder.name not in MODELS:
        parser.error(f"no model is called {folder.name!r}")
    folder.mkdir(parents=True, exist_ok=True)
    write_data_set(folder, MODELS[folder.name](folder / "model.onnx"))


if __name__ == "__main__":
    main()
