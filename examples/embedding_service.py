"""Serves sentence embeddings on loopback, and keeps the model within a memory limit.

    hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir minilm
    python embedding_service.py minilm
    curl localhost:8000 --data '["One sentence.", "Another."]'

The limit covers the weights and all requests at once. One that fits only alone waits its turn, and
one that can never fit is refused before it starts.
"""

import argparse
import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import tenon

MOST_BODY_BYTES = 1 << 20
MOST_SENTENCES = 256


class Embedder:
    def __init__(self, folder: Path, limit: str) -> None:
        options = tenon.SessionOptions()
        options.memory_limit = limit
        self.session = tenon.InferenceSession(folder / "onnx/model.onnx", options)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(256)

    def __call__(self, sentences: list[str]) -> np.ndarray:
        encodings = self.tokenizer.encode_batch(sentences)
        ids = np.array([each.ids for each in encodings])
        mask = np.array([each.attention_mask for each in encodings])
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (states,) = self.session.run(None, feeds)
        sums = np.einsum("bt,bth->bh", mask.astype(np.float32), states)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def parse(body: bytes) -> list[str]:
    sentences = json.loads(body)
    is_list = isinstance(sentences, list) and all(isinstance(each, str) for each in sentences)
    if not is_list or not 1 <= len(sentences) <= MOST_SENTENCES:
        raise ValueError(f"the body must be a list of 1 to {MOST_SENTENCES} strings")
    return sentences


class Handler(BaseHTTPRequestHandler):
    embed: Embedder

    def do_POST(self) -> None:
        try:
            length = int(self.headers.get("Content-Length", 0))
            if not 0 <= length <= MOST_BODY_BYTES:
                raise ValueError(f"the body may have at most {MOST_BODY_BYTES} bytes")
            self.reply(HTTPStatus.OK, self.embed(parse(self.rfile.read(length))).tolist())
        except tenon.MemoryLimitError as error:
            advice = {"error": str(error), "largest_batch": error.largest_batch}
            self.reply(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, advice)
        except ValueError as error:
            self.reply(HTTPStatus.BAD_REQUEST, {"error": str(error)})

    def reply(self, status: HTTPStatus, content: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description="Serves sentence embeddings on loopback.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--limit", default="128MiB")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    args = parser.parse_args()
    Handler.embed = Embedder(args.folder, args.limit)
    server = ThreadingHTTPServer(("127.0.0.1", args.port), Handler)
    print(f"Serving on port {server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
