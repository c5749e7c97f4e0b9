"""SessionOptions and RunOptions, with ONNX Runtime's names and defaults."""

import operator
import os
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from tenon import _native
from tenon._errors import InvalidArgument, suggest
from tenon._memory import MemoryBudget, to_bytes, to_duration
from tenon._native import ExecutionMode


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _budget(name: str, value: Any) -> MemoryBudget | None:
    if not isinstance(value, MemoryBudget | None):
        raise TypeError(f"{name} takes a tenon.MemoryBudget or None, not {value!r}")
    return value


def _or_none(convert: Callable[[str, Any], Any], absent: Any) -> Callable[[str, Any], Any]:
    return lambda name, value: absent if value is None else convert(name, value)


# The options that keep the value as it was given, and what the runtime gets for it.
_CONVERSIONS = {
    "memory_limit": _or_none(to_bytes, 0),
    "memory_budget": _budget,
    "admission_timeout": _or_none(to_duration, None),
    "layout_search_time": to_duration,
}


def _coerce(value: Any, default: Any) -> Any:
    """`value` as the type of `default`."""
    if isinstance(default, str):
        return os.fsdecode(value)
    number = operator.index(value)
    if abs(number) >= 2**31:
        raise ValueError
    return type(default)(number)


def _assign(options: Any, name: str, value: Any) -> None:
    """Sets an attribute that the class declares, so that a misspelt one is not lost in silence."""
    kind = type(options)
    if not name.startswith("_"):
        if not hasattr(kind, name):
            known = [n for n in dir(kind) if n[0] != "_" and not callable(getattr(kind, n))]
            raise AttributeError(f"{kind.__name__} has no option {name!r}; {suggest(name, known)}")
        current = getattr(options, name)
        if name in _CONVERSIONS:
            _CONVERSIONS[name](name, value)
            current = None
        try:
            value = _coerce(value, current) if isinstance(current, int | str) else value
        except (TypeError, ValueError):
            wanted = type(current).__name__
            raise TypeError(f"{name} takes a value of type {wanted}, not {value!r}") from None
    object.__setattr__(options, name, value)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidArgument(f"no configuration entry {key!r} has been added")
    return entries[key]


class SessionOptions:
    """How a model is loaded and run. A session reads them when it is made."""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    # Tenon's own. Sizes are bytes, or text such as "400MiB"; times are seconds.
    memory_limit: int | str | None = None
    memory_budget: MemoryBudget | None = None
    admission_timeout: float | None = None
    layout_search_time: float = 0
    plan_only: bool = False
    embeddings_on_disk: bool = False
    enable_slicing: bool = True

    # These have no effect.
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    __setattr__ = _assign

    def __init__(self) -> None:
        self._config: dict[str, str] = {}
        self._sizes_by_name: dict[str, int] = {}
        self._sizes_by_denotation: dict[str, int] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._config[key] = str(value)

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._config, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Changes only the shapes that the session reports, since Tenon plans for any size."""
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def _describe(self, dimension: _native.Dimension) -> int | str | None:
        if dimension.size is not None:
            return dimension.size
        fallback = self._sizes_by_name.get(dimension.name, dimension.name or None)
        return self._sizes_by_denotation.get(dimension.denotation.lower(), fallback)

    def _to_native(self) -> _native.Options:
        options = _native.Options()
        options.optimization_level = {
            GraphOptimizationLevel.ORT_DISABLE_ALL: _native.OptimizationLevel.NONE,
            GraphOptimizationLevel.ORT_ENABLE_BASIC: _native.OptimizationLevel.BASIC,
        }.get(self.graph_optimization_level, _native.OptimizationLevel.ALL)
        options.execution_mode = self.execution_mode
        options.intra_op_num_threads = self.intra_op_num_threads
        options.inter_op_num_threads = self.inter_op_num_threads
        options.enable_cpu_mem_arena = self.enable_cpu_mem_arena
        options.enable_mem_pattern = self.enable_mem_pattern
        options.enable_mem_reuse = self.enable_mem_reuse
        options.optimized_model_filepath = self.optimized_model_filepath
        options.config = self._config
        options.plan_only = self.plan_only
        options.embeddings_on_disk = self.embeddings_on_disk
        options.enable_slicing = self.enable_slicing
        for name, convert in _CONVERSIONS.items():
            setattr(options, name, convert(name, getattr(self, name)))
        if self.enable_profiling:
            # To the runtime, an empty prefix means no profile.
            options.profile_file_prefix = self.profile_file_prefix or "./"
        return options


class RunOptions(_native.Termination):
    """Setting `terminate`, from any thread, stops the requests that were given these options."""

    # These have no effect.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    __setattr__ = _assign

    def __init__(self) -> None:
        super().__init__()
        self._config: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect on a request."""
        self._config[key] = str(value)

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._config, key)
