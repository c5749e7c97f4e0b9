"""Sizes, times and shapes as people give them, and the budget that sessions share."""

import numbers
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from tenon import _native
from tenon._errors import InvalidArgument

Inputs = Mapping[str, Any]

_MOST_SECONDS = 10**9


def _count(what: str, value: Any) -> int:
    # A float such as 2e9 is a common way to write a whole number.
    whole = isinstance(value, float) and value.is_integer()
    if not (whole or isinstance(value, numbers.Integral)) or not 0 <= value < 2**62:
        raise InvalidArgument(f"{what} must be a whole number from 0 up, not {value!r}")
    return int(value)


def to_bytes(name: str, size: Any) -> int:
    """A number of bytes, from one or from text such as "400MiB"."""
    return _native.parse_bytes(size) if isinstance(size, str) else _count(name, size)


def to_duration(name: str, seconds: Any) -> timedelta:
    if not isinstance(seconds, numbers.Real) or not float(seconds) >= 0:
        raise InvalidArgument(f"{name} must be a number of seconds from 0 up, not {seconds!r}")
    return timedelta(seconds=min(float(seconds), _MOST_SECONDS))


def outline(
    inputs: Inputs | None, dims: Mapping[str, int] | None, outputs: Sequence[str] | None
) -> tuple[dict[str, list[int]], dict[str, Any], dict[str, int], list[str]]:
    """A request as the native planner takes it: shapes, values, dimensions and outputs."""
    if not isinstance(inputs, Mapping | None):
        raise InvalidArgument(f"inputs must be a dict from names to shapes, not {inputs!r}")
    if isinstance(outputs, str):
        raise InvalidArgument(f"outputs must be a list of names, not {outputs!r}")
    shapes: dict[str, list[int]] = {}
    values: dict[str, Any] = {}
    for name, given in (inputs or {}).items():
        if isinstance(given, tuple | list):
            shapes[name] = [_count(f'each size in the shape of "{name}"', size) for size in given]
        else:
            values[name] = given
    sizes = {name: _count(f'dimension "{name}"', size) for name, size in (dims or {}).items()}
    return shapes, values, sizes, list(outputs or ())


class MemoryBudget(_native.Budget):
    """One limit for all the sessions whose `SessionOptions.memory_budget` it is."""

    def __init__(self, limit: int | str) -> None:
        super().__init__(to_bytes("limit", limit))
