"""Talks with a language model. Each line is a message, /reset starts afresh and /quit ends."""

import argparse
import io
import re
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import tenon
from tenon._text import ChatTemplate, common_length

_SEARCH_FLAGS = {
    "max_new_tokens": (int, "the longest answer"),
    "max_length": (int, "the longest conversation, in tokens"),
    "temperature": (float, "sample at this temperature; 0 always takes the likeliest token"),
    "top_k": (int, "sample from so many of the likeliest tokens"),
    "top_p": (float, "sample from the likeliest tokens with this probability in all"),
    "random_seed": (int, "make samples repeatable"),
    "repetition_penalty": (float, "above 1, makes tokens that have occurred less likely"),
}
# A model's text must not steer the terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _mebibytes(count: int) -> str:
    return f"{count / 2**20:.1f} MiB"


class Chat:
    """Without a chat template, the model just continues each message."""

    def __init__(self, model: tenon.LanguageModel, system: str | None, **search: Any) -> None:
        self.model = model
        self.tokenizer = model._tokenizer
        self.template = ChatTemplate(model._text_folder)
        end = self.tokenizer.id_of(self.template.special_tokens.get("eos_token") or "")
        ends = model.search["eos_token_id"] + ([] if end is None else [end])
        self.conversation = model.conversation(eos_token_id=ends, **search)
        self.opening = [] if system is None else [{"role": "system", "content": system}]
        self.reset()

    def reset(self) -> None:
        self.messages = self.opening
        self.conversation.rewind(0)

    def answer(self, text: str) -> str:
        """Prints the answer as it comes, and returns its figures."""
        messages = [*self.messages, {"role": "user", "content": text}]
        if self.template:
            prompt = self.tokenizer.encode(self.template.render(messages), starts=False)
        else:
            prompt = self.tokenizer.encode(text)
        # A template may spell an earlier answer in other tokens than the model did.
        kept = common_length(self.conversation.tokens, prompt)
        start = time.perf_counter()
        self.conversation.rewind(kept)
        self.conversation.append(prompt[kept:])
        read = time.perf_counter()

        pieces = []
        try:
            for piece in self.tokenizer.stream(self.conversation, after=prompt):
                pieces.append(piece)
                print(_CONTROLS.sub("", piece), end="", flush=True)
        except KeyboardInterrupt:
            pass
        seconds = time.perf_counter() - read
        print(flush=True)
        self.messages = [*messages, {"role": "assistant", "content": "".join(pieces)}]

        new = len(self.conversation.tokens) - len(prompt)
        stats = self.model.memory_stats()
        # The prompt's run has paid for the first token.
        return (
            f"prompt: {len(prompt) - kept} tokens, {(len(prompt) - kept) / (read - start):.0f} "
            f"tokens/s; answer: {new} tokens, {max(new - 1, 0) / seconds:.1f} tokens/s; memory: "
            f"{_mebibytes(stats.current.total_bytes)}, at most {_mebibytes(stats.peak.total_bytes)}"
        )


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tenon-chat", description=__doc__)
    parser.add_argument("folder", help="a model's folder, or one ONNX file in it")
    parser.add_argument("--prompt", help="answer this one message, and end")
    parser.add_argument("--system", help="the system message")
    for name, (kind, meaning) in _SEARCH_FLAGS.items():
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        parser.add_argument(*spellings, type=kind, metavar="N", help=meaning)
    parser.add_argument("--memory-limit", metavar="SIZE", help="such as 400MiB")
    parser.add_argument("--threads", type=int, default=0, metavar="N")
    parser.add_argument("--float16-cache", action="store_true", help="halve the cache")
    parser.add_argument("--embeddings-on-disk", action="store_true", help="leave them in the file")
    return parser.parse_args(arguments)


def _open(args: argparse.Namespace) -> Chat:
    options = tenon.SessionOptions()
    options.memory_limit = args.memory_limit
    options.intra_op_num_threads = args.threads
    options.embeddings_on_disk = args.embeddings_on_disk
    model = tenon.LanguageModel(args.folder, options, float16_cache=args.float16_cache)
    search = {name: getattr(args, name) for name in _SEARCH_FLAGS}
    if any(search[name] is not None for name in ("temperature", "top_k", "top_p")):
        search["do_sample"] = True
    # A folder's own max_length is meant for one answer.
    search["max_length"] = args.max_length or 0
    return Chat(model, args.system, num_beams=1, num_return_sequences=1, **search)


def _lines() -> Iterator[str]:
    try:
        while (line := input("> " if sys.stdin.isatty() else "").strip()) != "/quit":
            if line:
                yield line
    except EOFError:
        return


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parse(arguments)
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    status = 0
    try:
        chat = _open(args)
        for line in _lines() if args.prompt is None else [args.prompt]:
            if line == "/reset" and args.prompt is None:
                chat.reset()
                continue
            try:
                print(f"[{chat.answer(line)}]", file=sys.stderr)
            except (tenon.InvalidArgument, tenon.MemoryLimitError) as error:
                print(f"tenon-chat: {error}", file=sys.stderr)
                status = 1
    except tenon.Error as error:
        print(f"tenon-chat: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status


if __name__ == "__main__":
    sys.exit(main())
