"""The feeds that the native module cannot take as they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenon._errors import InvalidArgument


def convert(name: str, feed: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array of `dtype` for the input `name`.

    Numbers and lists take the input's type, if it holds them. An array has a type of its own, which
    is never changed, since a hidden copy in every request is a fault worth hearing of.
    """
    try:
        array = np.asarray(feed)
    except ValueError as error:
        raise InvalidArgument(
            f'input "{name}" is a ragged list; pad its rows to the same length'
        ) from error
    if array.dtype.newbyteorder("=") == dtype:
        return array

    if not isinstance(feed, list | tuple | int | float) and hasattr(feed, "__array__"):
        raise InvalidArgument(
            f'input "{name}" must be {dtype.name}, not {array.dtype.name}; '
            f'convert it with .astype("{dtype.name}")'
        )
    if array.dtype.kind not in "biuf":
        raise InvalidArgument(
            f'input "{name}" must be an array or a nested list of {dtype.name} numbers, '
            f"but this {type(feed).__name__} holds something else"
        )
    if dtype.kind not in "biu" or array.dtype.kind == "b":
        return array.astype(dtype)
    # NumPy takes a list with integers on both sides of 2**63 for floats, which rounds them.
    exact = np.asarray(feed, object) if array.dtype.kind == "f" else array
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    with np.errstate(invalid="ignore"):
        misfits = exact[~((exact >= low) & (exact <= high) & (array == np.trunc(array)))]
    if misfits.size:
        raise InvalidArgument(
            f'input "{name}" is {dtype.name}, which cannot hold {misfits[0]}; '
            f"give whole numbers from {low} to {high}"
        )
    return exact.astype(dtype)


def encode(name: str, feed: Any) -> NDArray[Any]:
    """An array of bytes objects, for an input of strings."""
    array = np.array(feed, object)
    for index, item in np.ndenumerate(array):
        if isinstance(item, str):
            array[index] = item.encode(errors="surrogateescape")
        elif not isinstance(item, bytes):
            raise InvalidArgument(
                f'input "{name}" must hold strings, not {type(item).__name__}; '
                "rows must be of one length, with a string for each missing value"
            )
    return array
