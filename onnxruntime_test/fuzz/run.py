"""Runs the fuzz targets, one on each core. Corpora, logs and findings stay in build/fuzz."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from onnxruntime_test.stress import bad_files, cases, ordinary_files

BUILD = Path(__file__).parents[2] / "build/fuzz"
ONNX_CASES = Path(onnx.__file__).parent / "backend/test/data"
MOST_BYTES = 16384


def from_onnx(pattern: str) -> Iterator[bytes]:
    paths = ONNX_CASES.glob(pattern)
    return (path.read_bytes() for path in paths if path.stat().st_size <= MOST_BYTES)


def models() -> Iterator[bytes]:
    yield from from_onnx("*/*/model.onnx")
    yield from (build().model.SerializeToString() for build in ordinary_files.CASES)
    yield from (mistake.content for mistake in bad_files.mistakes(BUILD))
    large = cases.tied_table(cases.noise(256, 12))  # Its payload is left in the file.
    yield large.SerializeToString()


def test_data() -> Iterator[bytes]:
    yield from from_onnx("node/*/test_data_set_0/input_0.pb")
    scores = dict(zip([3, 1], cases.noise(2), strict=True))
    yield numpy_helper.from_dict(scores).SerializeToString()
    yield numpy_helper.from_list([scores, scores]).SerializeToString()
    values = numpy_helper.from_list(list(scores.values()))
    yield helper.make_map("", onnx.TensorProto.STRING, [b"a", b"b"], values).SerializeToString()
    tensor = numpy_helper.from_array(cases.noise(2)).SerializeToString()
    entry = b"\x7a\x01x\x82\x01" + bytes([len(tensor)]) + tensor  # A TraditionalMLData.
    yield (bytes([len(entry)]) + entry) * 2


def genai_configs() -> Iterator[bytes]:
    session = {
        "intra_op_num_threads": 2,
        "graph_optimization_level": "ORT_ENABLE_ALL",
        "enable_profiling": "trace",
        "provider_options": [{"cuda": {"device_id": "0"}}],
    }
    stage = {
        "filename": "stage.onnx",
        "inputs": ["input_ids"],
        "outputs": ["hidden"],
        "output_names_forwarder": {"hidden": "inputs_embeds"},
        "run_on_prompt": True,
        "run_on_token_gen": False,
        "is_lm_head": False,
        "reset_session_idx": 0,
        "session_options": session,
    }
    window = {"window_size": 4, "pad_value": 0, "alignment": "left", "layers": [0]}
    decoder = {
        "filename": "model.onnx",
        "session_options": session,
        "inputs": {"input_ids": "ids", "past_key_names": "past.%d.key"},
        "outputs": {"logits": "logits", "present_key_names": "present.%d.key"},
    } | dict.fromkeys(["head_size", "hidden_size", "num_hidden_layers", "num_key_value_heads"], 2)
    model = {"type": "llama", "context_length": 64, "vocab_size": 9, "eos_token_id": [1, 2]}
    search = {"do_sample": True, "top_p": 0.9, "top_k": 5, "num_beams": 1, "max_length": 32}
    for more in ({}, {"pipeline": [{"first": stage, "second": stage}], "sliding_window": window}):
        yield json.dumps({"model": model | {"decoder": decoder | more}, "search": search}).encode()


def packing_problems() -> Iterator[bytes]:
    yield b"id,lower,upper,size\na,0,2,3\nb,1,3,2\n"
    yield b'\xef\xbb\xbfTitle\r\nSize;ID;upper;lower;note\r\n12.0;"a ""b"";\nc";9;1;x\r\n'
    yield b"id\tlower\tupper\tsize\toffset\n'=x\t0\t1\t1152921504606846976\t0\n'007\t1\t1\t0\t0\n"


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "model_file": models,
    "test_data": test_data,
    "genai_config": genai_configs,
    "packing_csv": packing_problems,
}


def fuzz(seconds: int, target: str) -> bool:
    folder = BUILD / target
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(dict.fromkeys(SEEDS[target]())):
        (folder / f"corpus/seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", f"-max_len={MOST_BYTES}", "-timeout=60"]
    # It closes the target's stderr, where warnings go, and keeps a copy for its own reports.
    command = [str(BUILD / f"bin/fuzz_{target}"), *limits, "-close_fd_mask=2", "corpus"]
    print(f"{target}: running for {seconds} s", flush=True)
    with (folder / "log").open("wb") as log:
        status = subprocess.run(command, cwd=folder, stderr=log).returncode
    runs = re.findall(rb"Done (\d+) runs", (folder / "log").read_bytes())
    outcome = f"FAILED; see {folder / 'log'}" if status else f"no finding in {int(runs[0]):,} runs"
    print(f"{target}: {outcome}", flush=True)
    return status == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--only", nargs="+", choices=SEEDS, default=list(SEEDS))
    args = parser.parse_args()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(partial(fuzz, args.seconds), args.only))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
