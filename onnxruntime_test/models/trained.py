"""Writes a trained model's data sets, with ONNX Runtime's results as the expected outputs.

The folder's name selects the model. MiniLM is downloaded into it; the others must have been
exported there by export.py. Needs requirements/peers.txt.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from onnxruntime_test.models import minilm
from onnxruntime_test.models.peer import Peer
from onnxruntime_test.stress import cases

SENTENCES = [
    "A joiner cuts the tenon to fit the mortise, and needs no nails.",
    "Rain.",
    "The night train to the coast leaves at ten and stops at every station on the way.",
    "How much memory does this request need?",
    "She planted beans, squash and maize together in one bed.",
    "Prices rose by 3.2% in März, naïve forecasts notwithstanding.",
    "Nobody answered.",
]
PROMPT = "The carpenter looked at the two pieces of wood and"
GREEDY_TOKENS = 20


def write_minilm(folder: Path) -> None:
    minilm.download(folder)
    feeds = [
        minilm.encode([" ".join(SENTENCES * 2)], 128),  # The benchmark's shape, without padding.
        minilm.encode(SENTENCES),
        minilm.encode(SENTENCES[1:2]),
        minilm.encode([" ".join(SENTENCES * 3), *SENTENCES[:2]], 256),
        minilm.encode(SENTENCES * 2, 37),
    ]
    peer = Peer(folder / "model.onnx")
    cases.write_data_sets(folder, feeds, [peer.run(feed) for feed in feeds], rtol=0, atol=1e-4)


def pictures(seeds: range) -> np.ndarray:
    """Sums of a few coloured waves. Unlike white noise, they fall into different classes."""
    grid = np.mgrid[0:1:224j, 0:1:224j]
    batch = []
    for seed in seeds:
        numbers = np.random.default_rng(seed)
        waves = np.sin(np.tensordot(numbers.normal(0, 10 * (seed + 1), (4, 2)), grid, 1))
        batch.append(np.tensordot(numbers.uniform(-1, 1, (3, 4)), waves, 1))
    return np.array(batch, np.float32)


def write_resnet50(folder: Path) -> None:
    feeds = [{"pixel_values": pictures(seeds)} for seeds in (range(1), range(1, 6))]
    peer = Peer(folder / "model.onnx")
    cases.write_data_sets(folder, feeds, [peer.run(feed) for feed in feeds])


def decoder_feed(tokens: list[int], past: cases.Tensors) -> cases.Tensors:
    start = next(iter(past.values())).shape[2]
    end = start + len(tokens)
    return {
        "input_ids": np.array([tokens], np.int64),
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(start, end, dtype=np.int64)[None],
        **past,
    }


def write_gpt2(folder: Path) -> None:
    """Data sets for the prompt, on an empty past, and two steps; and greedy_tokens.txt."""
    tokenizer = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    peer = Peer(folder / "model.onnx")
    past = {
        x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32)
        for x in peer.session.get_inputs()
        if x.name.startswith("past_key_values.")
    }
    feeds, results, chosen = [], [], []
    tokens = tokenizer.encode(PROMPT).ids
    for _ in range(GREEDY_TOKENS):
        feeds.append(decoder_feed(tokens, past))
        results.append(peer.run(feeds[-1]))
        past = {name: results[-1][name.replace("past_key_values", "present")] for name in past}
        tokens = [int(results[-1]["logits"][0, -1].argmax())]
        chosen += tokens
    cases.write_data_sets(folder, feeds[:3], results[:3])
    (folder / "greedy_tokens.txt").write_text(" ".join(map(str, chosen)) + "\n")
    print(f"ONNX Runtime continues {PROMPT!r} with {tokenizer.decode(chosen)!r}")


WRITERS = {"minilm": write_minilm, "resnet50": write_resnet50, "gpt2": write_gpt2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"its name is one of: {', '.join(WRITERS)}")
    folder = parser.parse_args().folder
    if folder.name not in WRITERS:
        parser.error(f"no model is called {folder.name!r}")
    WRITERS[folder.name](folder)


if __name__ == "__main__":
    main()
