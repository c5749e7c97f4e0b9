"""Sizes, times and shapes as people give them, and the budget that sessions share."""

import numbers
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict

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


class PlanDetails(TypedDict, total=False):
    """What is known of a request besides its inputs."""

    dims: Mapping[str, int] | None
    outputs: Sequence[str] | None
    state: _native.State | None
    last_position_only: bool


def to_sizes(dims: Mapping[str, int] | None) -> dict[str, int]:
    return {name: _count(f'dimension "{name}"', size) for name, size in (dims or {}).items()}


class Outline:
    """A request as the native planner takes it."""

    def __init__(
        self,
        inputs: Inputs | None,
        dims: Mapping[str, int] | None = None,
        outputs: Sequence[str] | None = None,
        state: _native.State | None = None,
        last_position_only: bool = False,
    ) -> None:
        if not isinstance(inputs, Mapping | None):
            raise InvalidArgument(f"inputs must be a dict from names to shapes, not {inputs!r}")
        if isinstance(outputs, str):
            raise InvalidArgument(f"outputs must be a list of names, not {outputs!r}")
        if not isinstance(state, _native.State | None):
            raise InvalidArgument(f"state must come from create_state, not be {state!r}")
        self.shapes: dict[str, list[int]] = {}
        self.values: dict[str, Any] = {}
        for name, given in (inputs or {}).items():
            if isinstance(given, tuple | list):
                what = f'each size in the shape of "{name}"'
                self.shapes[str(name)] = [_count(what, size) for size in given]
            else:
                self.values[name] = given
        self.dims = to_sizes(dims)
        self.outputs = [str(name) for name in outputs or ()]
        self.state = state
        self.last_position_only = bool(last_position_only)


class MemoryBudget(_native.Budget):
    """One limit for all the sessions whose `SessionOptions.memory_budget` it is."""

    def __init__(self, limit: int | str) -> None:
        super().__init__(to_bytes("limit", limit))
