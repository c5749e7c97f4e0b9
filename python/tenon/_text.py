"""A folder's tokenizer and chat template. Their packages are imported when they are first used."""

import importlib
import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from tenon._errors import InvalidArgument, InvalidGraph, NoSuchFile, Unsupported


def common_length(a: Sequence[object], b: Sequence[object]) -> int:
    """Of the start that two sequences share."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((i for i, (x, y) in pairs if x != y), min(len(a), len(b)))


def _package(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise Unsupported(
            f"text needs the package {error.name}; install tenon-runtime[text]"
        ) from None


def _read_object(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        settings = json.loads(path.read_bytes()) if path.exists() else {}
    except (ValueError, RecursionError) as error:
        raise InvalidGraph(f"{path}: malformed JSON: {error}") from None
    if not isinstance(settings, dict):
        raise InvalidGraph(f"{path}: it must be a JSON object")
    return settings


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        if not path.is_file():
            raise NoSuchFile(f"there is no {path}, so this model takes only token ids")
        tokenizers = _package("tokenizers")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
        except Exception as error:  # The package raises nothing narrower.
            raise InvalidGraph(f"{path}: {error}") from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._new_stream = tokenizers.decoders.DecodeStream

    def encode(self, text: str, *, starts: bool = True) -> list[int]:
        """If the text `starts` a sequence, it gets whatever tokens the model expects there."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidArgument(f"the text is not valid Unicode: {error}") from None
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=starts).ids
        return ids

    def decode(self, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
        """A token's text may depend on those that it comes `after`."""
        whole: str = self._tokenizer.decode([*after, *tokens])
        return whole[common_length(whole, self._tokenizer.decode(list(after))) :]

    def stream(self, tokens: Iterable[int], after: Sequence[int]) -> Iterator[str]:
        """The same text, in pieces of whole characters, as the tokens arrive."""
        stream = self._new_stream(list(after), skip_special_tokens=True)
        seen = []
        length = 0
        for token in tokens:
            seen.append(token)
            if piece := stream.step(self._tokenizer, token):
                length += len(piece)
                yield piece
        if rest := self.decode(seen, after)[length:]:
            yield rest

    def id_of(self, token: str) -> int | None:
        found: int | None = self._tokenizer.token_to_id(token)
        return found


def _refuse(message: str) -> NoReturn:
    raise InvalidArgument(message)


class ChatTemplate:
    """The template is a stranger's program, so it runs in Jinja's sandbox."""

    def __init__(self, folder: Path) -> None:
        config = _read_object(folder / "tokenizer_config.json")
        self.special_tokens = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        self._path = folder / "chat_template.jinja"
        if self._path.exists():
            source: Any = self._path.read_text("utf-8-sig", errors="replace")
        else:
            self._path = folder / "tokenizer_config.json"
            source = config.get("chat_template")
        try:
            self._template = None if source is None else self._compile(source)
        except Unsupported:
            raise
        except Exception as error:
            raise InvalidGraph(f"{self._path}: chat_template: {error!r}") from None

    @staticmethod
    def _compile(source: Any) -> Any:
        if isinstance(source, list):
            source = {each["name"]: each["template"] for each in source}["default"]
        environment = _package("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
        environment.filters["tojson"] = lambda value, **how: json.dumps(
            value, **{"ensure_ascii": False, **how}
        )
        # This block marks the assistant's text for training, and otherwise just shows its body.
        source = re.sub(r"({%[-+]?\s*)generation\b", r"\1if true", source)
        return environment.from_string(re.sub(r"({%[-+]?\s*)endgeneration\b", r"\1endif", source))

    def __bool__(self) -> bool:
        return self._template is not None

    def render(self, messages: Sequence[Mapping[str, str]]) -> str:
        """The text after which the assistant answers."""
        assert self._template is not None
        try:
            text: str = self._template.render(
                messages=messages, add_generation_prompt=True, **self.special_tokens
            )
        except Exception as error:
            raise InvalidGraph(f"{self._path}: chat_template: {error}") from None
        return text
