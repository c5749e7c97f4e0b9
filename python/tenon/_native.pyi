from collections.abc import Mapping, Sequence
from datetime import timedelta
from enum import Enum, IntEnum
from typing import Any

import numpy as np

__version__: str

class OptimizationLevel(Enum):
    NONE = 0
    BASIC = 1
    ALL = 2

class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1

class ProviderOptions:
    def __init__(self, name: str, options: Mapping[str, str], /) -> None: ...

class Budget:
    def __init__(self, bytes: int, /) -> None: ...
    @property
    def limit(self) -> int: ...
    @property
    def used(self) -> int: ...
    @property
    def peak(self) -> int: ...

class Options:
    providers: list[ProviderOptions]
    optimization_level: OptimizationLevel
    execution_mode: ExecutionMode
    intra_op_num_threads: int
    inter_op_num_threads: int
    memory_limit: int
    memory_budget: Budget | None
    admission_timeout: timedelta | None
    layout_search_time: timedelta
    plan_only: bool
    enable_mem_reuse: bool
    enable_mem_pattern: bool
    enable_cpu_mem_arena: bool
    optimized_model_filepath: str
    profile_file_prefix: str
    config: dict[str, str]

class Termination:
    terminate: bool

class Dimension:
    size: int | None
    name: str
    denotation: str

class ValueInfo:
    name: str
    shape: list[Dimension] | None
    element: str
    sequence: bool
    optional: bool

class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]

class MemoryUse:
    weight_bytes: int
    arena_bytes: int
    output_bytes: int
    state_bytes: int
    total_bytes: int

class DevicePlan(MemoryUse):
    lower_bound_bytes: int
    load_bytes: int

class PlannedTensor:
    name: str
    type: str
    device: str
    bytes: int

class Unplanned:
    step: str
    reason: str

class MemoryPlan(DevicePlan):
    minimum_bytes: int
    devices: dict[str, DevicePlan]
    peak_step: str
    peak_tensors: list[PlannedTensor]
    unplanned: list[Unplanned]
    complete: bool

class DeviceStats:
    current: MemoryUse
    peak: MemoryUse

class MemoryStats(DeviceStats):
    devices: dict[str, DeviceStats]

_Shapes = dict[str, list[int]]

class Value:
    def __init__(self, value: Value, /) -> None: ...
    def has_value(self) -> bool: ...
    def is_tensor(self) -> bool: ...
    def is_tensor_sequence(self) -> bool: ...
    def element_type(self) -> int: ...
    def shape(self) -> list[int]: ...
    def data_ptr(self) -> int: ...
    def tensor_size_in_bytes(self) -> int: ...
    def numpy(self) -> Any: ...
    @property
    def _element_name(self) -> str: ...
    @property
    def _device(self) -> int | None: ...
    def _copy_from(self, source: Value, /) -> None: ...
    def _to_dlpack(self) -> Any: ...

class Session:
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Termination | None = None,
    ) -> list[Any]: ...
    def memory_stats(self) -> MemoryStats: ...
    def trim(self) -> None: ...
    def get_modelmeta(self) -> ModelMetadata: ...
    def end_profiling(self) -> str: ...
    def _load(self, model: str | bytes, options: Options, device_id: int, /) -> None: ...
    def _run_for_values(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Termination | None,
    ) -> list[Value]: ...
    def _plan(
        self, shapes: _Shapes, values: dict[str, Any], dims: dict[str, int], outputs: list[str], /
    ) -> MemoryPlan: ...
    def _plan_page(
        self, shapes: _Shapes, values: dict[str, Any], dims: dict[str, int], outputs: list[str], /
    ) -> bytes: ...
    def _largest(
        self,
        dimension: str,
        limit: int,
        shapes: _Shapes,
        values: dict[str, Any],
        dims: dict[str, int],
        outputs: list[str],
        /,
    ) -> int: ...
    def _inputs(self) -> list[ValueInfo]: ...
    def _outputs(self) -> list[ValueInfo]: ...
    def _overridable_initializers(self) -> list[ValueInfo]: ...

class Binding:
    def __init__(self, session: Session) -> None: ...
    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None: ...
    def bind_ortvalue_input(self, name: str, ortvalue: Value) -> None: ...
    def bind_ortvalue_output(self, name: str, ortvalue: Value) -> None: ...
    def clear_binding_inputs(self) -> None: ...
    def clear_binding_outputs(self) -> None: ...
    def synchronize_inputs(self) -> None: ...
    def _bind_new_output(self, name: str, on_device: bool, /) -> None: ...
    def _outputs(self) -> list[Value]: ...
    def _run(self, session: Session, run_options: Termination | None) -> None: ...

def allocate(type: Any, shape: Sequence[int], device: int | None) -> Value: ...
def from_pointer(type: Any, shape: Sequence[int], address: int, device: int | None) -> Value: ...
def from_array(array: np.ndarray, /) -> Value: ...
def from_dlpack(tensor: Any, /) -> Value: ...
def reinterpret(array: np.ndarray, type: Any, /) -> Value: ...
def parse_bytes(text: str, /) -> int: ...
def has_cuda_provider() -> bool: ...
def set_log_severity(level: int, /) -> None: ...
