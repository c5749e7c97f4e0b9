"""InferenceSession. The methods that run requests are inherited from the native class."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Unpack

from tenon import _native
from tenon._binding import IOBinding
from tenon._errors import EPFail, InvalidArgument
from tenon._memory import Inputs, Outline, PlanDetails, to_bytes, to_sizes
from tenon._options import RunOptions, SessionOptions
from tenon._providers import CPU, CUDA, ProviderOptions, Providers, choose_cuda, warn_skipped
from tenon._value import OrtValue, type_name


class NodeArg(NamedTuple):
    """An input or output as the file declares it. A free dimension is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession(_native.Session):
    """A loaded model. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool = True,
        read_config_from_model: bool = False,
    ) -> None:
        """`providers` is in order of preference. The keyword-only arguments have no effect."""
        super().__init__()
        # Libraries read the next two by these names.
        self._model_path: str | None = None
        self._model_bytes: bytes | None = None
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fsdecode(path_or_bytes)
        elif isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._model_bytes = bytes(path_or_bytes)
        else:
            raise TypeError(
                f"a model is a path or bytes, not a {type(path_or_bytes).__name__}; "
                "for an onnx.ModelProto, pass model.SerializeToString()"
            )
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(
                f"sess_options must be a tenon.SessionOptions, not {sess_options!r}; "
                "pass providers by keyword, and patch onnxruntime before importing from it"
            )
        self._sess_options = sess_options or SessionOptions()
        self._open(choose_cuda(providers, provider_options))

    def _open(self, cuda: dict[str, str] | None) -> None:
        source = self._model_path if self._model_bytes is None else self._model_bytes
        assert source is not None
        if cuda is not None:
            if not cuda["device_id"].isdecimal():
                raise InvalidArgument(f"device_id must be from 0 up, not {cuda['device_id']!r}")
            options = self._sess_options._to_native()
            options.providers = [_native.ProviderOptions("cuda", cuda)]
            try:
                self._load(source, options, int(cuda["device_id"]))
            except EPFail as error:
                warn_skipped(CUDA, error)
            else:
                self._provider_options = {CUDA: cuda, CPU: {}}
                return
        self._load(source, self._sess_options._to_native(), 0)
        self._provider_options = {CPU: {}}

    def _describe(self, values: list[_native.ValueInfo]) -> list[NodeArg]:
        return [
            NodeArg(
                value.name,
                type_name(
                    value.element, sequence=value.sequence, optional=value.optional, key=value.key
                ),
                [self._sess_options._describe(dimension) for dimension in value.shape or ()],
            )
            for value in values
        ]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no initializer."""
        return self._describe(self._inputs())

    def get_outputs(self) -> list[NodeArg]:
        return self._describe(self._outputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have an initializer, which a feed may override."""
        return self._describe(self._overridable_initializers())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The providers in use, in order of preference."""
        return list(self._provider_options)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Loads the model again, for these providers. If that fails, the session is unchanged."""
        self._open(choose_cuda(providers, provider_options))

    def disable_fallback(self) -> None:
        """Has no effect: a request that fails is never retried on another provider."""

    def enable_fallback(self) -> None:
        """Has no effect."""

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        results = self._run_for_values(output_names, input_dict_ort_values, run_options)
        return [OrtValue(result) for result in results]

    def plan(
        self, inputs: Inputs | None = None, **details: Unpack[PlanDetails]
    ) -> _native.MemoryPlan:
        """The memory that a request will take. Runs nothing and allocates no arena.

        Each of `inputs` is a shape (a tuple or a list) or, if its elements decide a shape or a
        branch, the array itself. The other inputs take their shapes from `dims`, by the names of
        their free dimensions. `outputs`, `state` and `last_position_only` are as in `run`.
        """
        return self._plan(Outline(inputs, **details))

    def plan_html(self, inputs: Inputs | None = None, **details: Unpack[PlanDetails]) -> str:
        """The same plan, drawn as a self-contained page."""
        return self._plan_page(Outline(inputs, **details)).decode(errors="replace")

    def largest(
        self,
        dimension: str,
        limit: int | str,
        inputs: Inputs | None = None,
        **details: Unpack[PlanDetails],
    ) -> int:
        """The greatest size of one free dimension at which the plan fits in `limit`, or 0."""
        return self._largest(dimension, to_bytes("limit", limit), Outline(inputs, **details))

    def create_state(
        self,
        *,
        capacity: int = 32768,
        float16_cache: bool = False,
        pairs: Mapping[str, str] | None = None,
        dims: Mapping[str, int] | None = None,
    ) -> _native.State:
        """An empty cache of up to `capacity` positions, for `run(..., state=state)`.

        `pairs` maps each input to the output that gives its next value. By default, each output
        with "present" in its name goes to the input with "past" or "past_key_values" there.
        """
        return self._create_state(capacity, float16_cache, dict(pairs or {}), to_sizes(dims))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self,
        iobinding: IOBinding,
        run_options: RunOptions | None = None,
        *,
        state: _native.State | None = None,
        last_position_only: bool = False,
    ) -> None:
        iobinding._run(self, run_options, state, last_position_only)
