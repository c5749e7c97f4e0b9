"""Downloads MiniLM and tokenises the demo's sentences. Needs requirements/peers.txt."""

import argparse
from pathlib import Path

from onnxruntime_test.models import minilm
from onnxruntime_test.stress import cases

# The others are ranked by their similarity to the first.
SENTENCES = [
    "How do I join two pieces of wood without nails?",
    "The last train to the coast leaves at ten.",
    "Screws hold boards together better than glue alone.",
    "She painted her nails before the party.",
    "A mortise and tenon locks timber together with no metal at all.",
    "Oak trees can live for a thousand years.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the case")
    folder = parser.parse_args().folder
    minilm.download(folder)
    cases.write_tensors(folder / "test_data_set_0", "input", minilm.encode(SENTENCES))
    (folder / "sentences.txt").write_text("\n".join(SENTENCES) + "\n")


if __name__ == "__main__":
    main()
