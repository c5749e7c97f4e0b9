"""ONNX Runtime's names for providers and their options, and what they mean to Tenon."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tenon import _native
from tenon._errors import InvalidArgument, suggest

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

# The providers that only ONNX Runtime has. Programs list them in case they are there.
_FOREIGN = [
    f"{name}ExecutionProvider"
    for name in (
        *("ACL", "ArmNN", "Azure", "CANN", "CoreML", "Dml", "Dnnl", "Js", "MIGraphX", "Nnapi"),
        *("NvTensorRTRTX", "OpenVINO", "QNN", "Rknpu", "ROCM", "SNPE", "Tensorrt", "Tvm"),
        *("VitisAI", "VSINPU", "WebGpu", "WebNN", "Xnnpack"),
    )
]

_OPTIONS = {CPU: (), CUDA: ("device_id", "enable_cuda_graph", "use_tf32", "user_compute_stream")}

# Options that steer parts of ONNX Runtime which Tenon does not have.
_IGNORED_OPTIONS = {
    CPU: ("arena_extend_strategy", "device_id", "use_arena"),
    CUDA: (
        "arena_extend_strategy",
        "cudnn_conv1d_pad_to_nc1d",
        "cudnn_conv_algo_search",
        "cudnn_conv_use_max_workspace",
        "do_copy_in_default_stream",
        "enable_skip_layer_norm_strict_mode",
        "fuse_conv_bias",
        "gpu_external_alloc",
        "gpu_external_empty_cache",
        "gpu_external_free",
        "gpu_mem_limit",
        "has_user_compute_stream",
        "prefer_nhwc",
        "sdpa_kernel",
        "tunable_op_enable",
        "tunable_op_max_tuning_duration_ms",
        "tunable_op_tuning_enable",
        "use_ep_level_unified_stream",
    ),
}


def get_all_providers() -> list[str]:
    """The providers that Tenon can be built with."""
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    """The providers whose libraries load. Only making a session shows if there is a device."""
    return [CUDA, CPU] if _native.has_cuda_provider() else [CPU]


def get_device() -> str:
    return "GPU" if _native.has_cuda_provider() else "CPU"


def warn_skipped(name: str, reason: object) -> None:
    # The level is that of whoever called InferenceSession or set_providers.
    warnings.warn(f"{name} is skipped for the next provider: {reason}", stacklevel=4)


def _effective(provider: str, options: Mapping[str, Any]) -> dict[str, str]:
    if not isinstance(options, Mapping):
        raise InvalidArgument(f"the options of {provider} must be a dict, not {options!r}")
    known = (*_OPTIONS[provider], *_IGNORED_OPTIONS[provider])
    for key in options:
        if key not in known:
            raise InvalidArgument(f"{provider} has no option {key!r}; {suggest(key, known)}")
    return {
        key: str(int(value) if isinstance(value, bool) else value)
        for key, value in options.items()
        if key in _OPTIONS[provider]
    }


def _pairs(providers: Providers, options: ProviderOptions | None) -> list[tuple[str, Any]]:
    entries: list[Any] = [providers] if isinstance(providers, str) else list(providers)
    if options is not None:
        if isinstance(options, Mapping) or len(options) != len(entries):
            raise InvalidArgument("provider_options must be a list with a dict for each provider")
        entries = list(zip(entries, options, strict=True))
    pairs: list[Any] = [(entry, {}) if isinstance(entry, str) else entry for entry in entries]
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], str):
            raise InvalidArgument(
                f"{pair!r} is not a provider; give a name or a (name, options) pair, "
                "and only names if there are provider_options"
            )
    return pairs


def choose_cuda(
    providers: Providers | None, options: ProviderOptions | None
) -> dict[str, str] | None:
    """Checks the list. Returns the options of CUDA if it comes before the CPU, and else None."""
    chosen: dict[str, dict[str, str]] = {}
    for name, given in _pairs(providers or [], options):
        if name in _OPTIONS:
            chosen.setdefault(name, _effective(name, given))
        elif name not in _FOREIGN:
            raise InvalidArgument(f"unknown provider {name!r}; Tenon has {CPU!r} and {CUDA!r}")
        elif CPU not in chosen:
            warn_skipped(name, "Tenon does not have it")
    return {"device_id": "0", **chosen[CUDA]} if next(iter(chosen), CPU) == CUDA else None
