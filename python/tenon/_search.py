"""Search options and token ids, as people give them."""

import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from tenon import _native
from tenon._errors import InvalidArgument, suggest

NAMES = [name for name in dir(_native.Search) if not name.startswith("_")]

# genai_config.json has these too.
_WITHOUT_EFFECT = ("batch_size", "diversity_penalty", "past_present_share_buffer")


def as_list(what: str, tokens: Any) -> list[Any]:
    tokens = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    if isinstance(tokens, bytes | Mapping) or not isinstance(tokens, Iterable):
        raise InvalidArgument(f"{what} must be text or a list of token ids, not {tokens!r}")
    return list(tokens)


def to_ids(what: str, tokens: Any) -> list[int]:
    ids = as_list(what, tokens)
    for token in ids:
        if not isinstance(token, numbers.Integral) or abs(int(token)) >= 2**31:
            raise InvalidArgument(f"{what} has {token!r}, which is not a token id")
    return [operator.index(token) for token in ids]


def _convert(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, list):
        return to_ids(name, [value] if isinstance(value, numbers.Integral) else value)
    value = value.item() if hasattr(value, "item") else value
    if isinstance(default, float) and isinstance(value, numbers.Real):
        return float(value)
    whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    if whole and (value in (0, 1) if isinstance(default, bool) else abs(value) < 2**63):
        return type(default)(value)
    wanted = {bool: "True or False", int: "a whole number", float: "a number"}[type(default)]
    raise InvalidArgument(f"{name} must be {wanted}, not {value!r}")


def override(search: _native.Search, options: Mapping[str, Any]) -> _native.Search:
    """Sets the options that are not None."""
    given = {name: value for name, value in options.items() if value is not None}
    if "max_new_tokens" in given:
        given.setdefault("max_length", 0)
    for name, value in given.items():
        if name in _WITHOUT_EFFECT:
            continue
        if name not in NAMES:
            raise InvalidArgument(f"there is no search option {name!r}; {suggest(name, NAMES)}")
        setattr(search, name, _convert(name, value, getattr(search, name)))
    return search
