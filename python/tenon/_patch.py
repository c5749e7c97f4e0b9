"""Puts Tenon in the place of the onnxruntime package."""

import functools
import importlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import tenon

# The release whose interface Tenon follows. Libraries are told it when none is installed.
ONNXRUNTIME_VERSION = "1.32.0"

_INTERFACE = {name: getattr(tenon, name) for name in tenon.__all__}
_EXCEPTIONS = {
    "InvalidProtobuf": tenon.InvalidGraph,
    "NotImplemented": tenon.Unsupported,
    "RuntimeException": tenon.Fail,
}
# The modules that libraries import from, each after its parent, and Tenon's names for each.
_MODULES: dict[str, dict[str, Any]] = {
    "onnxruntime": _INTERFACE,
    "onnxruntime.capi": {},
    "onnxruntime.capi.onnxruntime_inference_collection": _INTERFACE,
    "onnxruntime.capi.onnxruntime_pybind11_state": _INTERFACE | _EXCEPTIONS,
}


def _redirect(module: ModuleType, names: dict[str, Any], home: str) -> None:
    """Makes a module of the real package answer with `names`, except to code under `home`.

    The package's own tools, such as quantization and transformers, import it by name as any library
    does, but depend on its operators and its optimizer. So the answer depends on who asks.
    """
    originals = {name: vars(module)[name] for name in names if name in vars(module)}

    class Redirected(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            # What has been assigned since, as by a test's mock, stays.
            if name not in originals or value is not originals[name]:
                return value
            return value if sys._getframe(1).f_code.co_filename.startswith(home) else names[name]

    module.__class__ = Redirected


def _create(name: str, names: dict[str, Any]) -> None:
    module = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(names, __version__=ONNXRUNTIME_VERSION)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {ONNXRUNTIME_VERSION}\n"
        return metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(tenon.__file__).parent / path


class _DistributionFinder(importlib.metadata.DistributionFinder):
    """Tells importlib.metadata that onnxruntime is installed."""

    def find_spec(self, *args: Any, **kwargs: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if context is None or (context.name or "onnxruntime").lower() == "onnxruntime":
            yield _Distribution()


@functools.cache
def install() -> None:
    real = importlib.util.find_spec("onnxruntime")
    # A spec without an origin is that of a mere folder with the name.
    if real is None or real.origin is None:
        for name, names in _MODULES.items():
            _create(name, names)
        sys.meta_path.append(_DistributionFinder())
        return
    home = f"{Path(real.origin).parent}{os.sep}"
    importlib.import_module("onnxruntime").disable_telemetry_events()
    for name, names in _MODULES.items():
        _redirect(importlib.import_module(name), names, home)
