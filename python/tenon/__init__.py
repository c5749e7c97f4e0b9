"""Tenon runs ONNX models in memory that it works out in advance.

The interface is ONNX Runtime's, so a program can `import tenon as ort`. For libraries that import
onnxruntime themselves, there is `patch_onnxruntime`.
"""

from tenon import _native
from tenon._binding import IOBinding
from tenon._errors import (
    Cancelled,
    EPFail,
    Error,
    Fail,
    InvalidArgument,
    InvalidGraph,
    MemoryLimitError,
    NoSuchFile,
    OutOfMemory,
    TimedOut,
    Unsupported,
)
from tenon._language_model import Conversation, LanguageModel
from tenon._memory import MemoryBudget
from tenon._native import ExecutionMode, MemoryPlan, MemoryStats, ModelMetadata, State
from tenon._options import ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from tenon._providers import get_all_providers, get_available_providers, get_device
from tenon._session import InferenceSession, NodeArg
from tenon._value import OrtValue

__version__ = _native.__version__

__all__ = [
    "Cancelled",
    "Conversation",
    "EPFail",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "LanguageModel",
    "MemoryBudget",
    "MemoryLimitError",
    "MemoryPlan",
    "MemoryStats",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "OrtValue",
    "OutOfMemory",
    "RunOptions",
    "SessionOptions",
    "State",
    "TimedOut",
    "Unsupported",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "patch_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def set_default_logger_severity(severity: int) -> None:
    """Drops messages below 0 (verbose), 1 (info), 2 (warning), 3 (error) or 4 (fatal)."""
    if severity not in range(5):
        raise InvalidArgument(f"severity must be from 0 (verbose) to 4 (fatal), not {severity!r}")
    _native.set_log_severity(severity)


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: Tenon has one level of verbose messages."""


def disable_telemetry_events() -> None:
    """Has no effect: Tenon has no telemetry."""


def patch_onnxruntime() -> None:
    """Makes `onnxruntime` stand for Tenon in this process, whether or not it is installed.

    Call it before importing the libraries that are to use Tenon: a name that one has already taken
    with `from onnxruntime import ...` stays ONNX Runtime's.
    """
    from tenon import _patch

    _patch.install()
