"""LanguageModel and Conversation. docs/generation.md is the guide."""

import functools
import numbers
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tenon import _native, _search
from tenon._errors import InvalidArgument
from tenon._options import RunOptions, SessionOptions
from tenon._providers import Providers, choose_cuda

# Importing tenon loads only what a run needs.
if TYPE_CHECKING:
    from pathlib import Path

    from tenon._text import Tokenizer

Prompt = str | Sequence[int] | np.ndarray
Inputs = Mapping[str, Any]


def _arrays(inputs: Inputs | None) -> dict[str, np.ndarray]:
    if not isinstance(inputs, Mapping | None):
        raise InvalidArgument(f"inputs must be a dict from names to arrays, not {inputs!r}")
    return {str(name): np.asarray(array) for name, array in (inputs or {}).items()}


def _whole(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or abs(int(value)) >= 2**63:
        raise InvalidArgument(f"{name} must be a whole number, not {value!r}")
    return int(value)


class LanguageModel:
    """A model's folder, loaded. Any number of threads may use it; they take turns at running it.

    Search options have the names of genai_config.json, and default to the folder's.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        *,
        float16_cache: bool = False,
    ) -> None:
        """`folder` may also be the JSON file that describes the model, or one ONNX file in it."""
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be a tenon.SessionOptions, not {sess_options!r}")
        options = (sess_options or SessionOptions())._to_native()
        if providers:
            cuda = choose_cuda(providers, None)
            options.providers = [_native.ProviderOptions("cuda" if cuda else "cpu", cuda or {})]
        self._model = _native.LanguageModel(os.fsdecode(folder), options, bool(float16_cache))

    @property
    def context_length(self) -> int:
        return self._model.context_length()

    @property
    def search(self) -> dict[str, Any]:
        """The folder's search options."""
        search = self._model.search()
        return {name: getattr(search, name) for name in _search.NAMES}

    @property
    def _text_folder(self) -> "Path":
        return self._model.tokenizer_folder()

    @functools.cached_property
    def _tokenizer(self) -> "Tokenizer":
        from tenon._text import Tokenizer

        return Tokenizer(self._text_folder)

    def _ids(self, prompt: Prompt, *, starts: bool = True) -> list[int]:
        if isinstance(prompt, str):
            return self._tokenizer.encode(prompt, starts=starts)
        return _search.to_ids("a prompt", prompt)

    def _options(self, search: Mapping[str, Any]) -> _native.Search:
        return _search.override(self._model.search(), search)

    def generate(
        self,
        prompts: Prompt | Sequence[Prompt],
        *,
        inputs: Inputs | None = None,
        run_options: RunOptions | None = None,
        **search: Any,
    ) -> Any:
        """Each prompt with what follows it: text for text, and a list of ids for ids.

        A list of prompts gives a list, with `num_return_sequences` results for each in turn. So
        does one prompt with several results. `inputs` are for what no stage of a pipeline makes.
        """
        if isinstance(prompts, str):
            given: list[Any] = [prompts]
            single = True
        else:
            given = _search.as_list("a prompt", prompts)
            single = bool(given) and isinstance(given[0], numbers.Number)
            given = [given] if single else given
        options = self._options(search)
        ids = [self._ids(prompt) for prompt in given]
        results: list[Any] = self._model.generate(ids, options, _arrays(inputs), run_options)
        for place, tokens in enumerate(results):
            source = place // options.num_return_sequences
            if isinstance(given[source], str):
                new = tokens[len(ids[source]) :]
                results[place] = given[source] + self._tokenizer.decode(new, after=ids[source])
        return results[0] if single and len(results) == 1 else results

    def stream(
        self,
        prompt: Prompt,
        *,
        inputs: Inputs | None = None,
        run_options: RunOptions | None = None,
        **search: Any,
    ) -> Iterator[Any]:
        """Runs the prompt, and then yields what follows it as it comes: pieces of text, or ids."""
        conversation = self.conversation(inputs=inputs, run_options=run_options, **search)
        conversation.append(prompt)
        if isinstance(prompt, str):
            return self._tokenizer.stream(conversation, after=conversation.tokens)
        return iter(conversation)

    def conversation(
        self, *, inputs: Inputs | None = None, run_options: RunOptions | None = None, **search: Any
    ) -> "Conversation":
        """An empty sequence with a cache of its own."""
        native = self._model.conversation(self._options(search), _arrays(inputs))
        return Conversation(self, native, run_options)

    def plan(
        self,
        max_length: int | None = None,
        *,
        batch_size: int = 1,
        inputs: Inputs | None = None,
        **search: Any,
    ) -> _native.MemoryPlan:
        """What `batch_size` prompts take that are, or grow to, `max_length` tokens long."""
        options = self._options({**search, "max_length": max_length})
        return self._model.plan(options, _whole("batch_size", batch_size), _arrays(inputs))

    def memory_stats(self) -> _native.MemoryStats:
        """The bytes held now and at most, by all stages and conversations together."""
        return self._model.memory_stats()

    def trim(self) -> None:
        """Returns to the system all but the weights and what conversations hold."""
        self._model.trim()

    def end_profiling(self) -> str:
        """Writes the trace and returns its path, which is empty if profiling was off."""
        return self._model.end_profiling()


class Conversation:
    """One sequence that grows by turns, from `LanguageModel.conversation`.

    Iterating over it chooses and appends tokens, until the turn ends. Whatever fails or is
    cancelled leaves it as it was.
    """

    def __init__(
        self, model: LanguageModel, native: _native.Conversation, run_options: RunOptions | None
    ) -> None:
        self._model = model
        self._native = native
        self._run_options = run_options

    @property
    def tokens(self) -> list[int]:
        return self._native.tokens()

    def append(self, prompt: Prompt) -> None:
        """Runs the model on text or ids, and starts a turn."""
        self._native.append(self._model._ids(prompt, starts=not self.tokens), self._run_options)

    def __iter__(self) -> Iterator[int]:
        return self

    def __next__(self) -> int:
        token = self._native.next(self._run_options)
        if token is None:
            raise StopIteration
        return token

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens, and starts a turn."""
        self._native.rewind(_whole("length", length))

    def logits(self) -> np.ndarray:
        """What the model gives for the next token, before any penalty."""
        return self._native.logits(self._run_options).reshape(-1)

    def read(self, name: str) -> np.ndarray:
        """What a stage gave under this name when it last ran."""
        return self._native.read(name)
