"""OrtValue."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tenon import _native
from tenon._errors import InvalidArgument


def type_name(element: str, *, sequence: bool, optional: bool = False, key: str = "") -> str:
    """A type in ONNX's notation, such as "seq(tensor(float))"."""
    name = f"map({key},tensor({element}))" if key else f"tensor({element})"
    name = f"seq({name})" if sequence else name
    return f"optional({name})" if optional else name


def cuda_device(device_type: str, device_id: int) -> int | None:
    """The number of the CUDA device, or None for the host."""
    if device_type.lower() == "cpu":
        return None
    if device_type.lower() in ("cuda", "gpu"):
        return device_id
    raise InvalidArgument(f"unknown device type {device_type!r}; Tenon has 'cpu' and 'cuda'")


class OrtValue(_native.Value):
    """A tensor on the host or a device, a sequence of tensors, or nothing.

    An `element_type` is a NumPy dtype or a number from onnx.TensorProto.
    """

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, /, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """On the CPU, the value shares the elements of a contiguous array."""
        host = _native.from_array(numpy_obj)
        if (device := cuda_device(device_type, device_id)) is None:
            return cls(host)
        value = _native.allocate(host.element_type(), host.shape(), device)
        value._copy_from(host)
        return cls(value)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: np.ndarray, /, onnx_element_type: int
    ) -> Self:
        """Takes the bits of `data` as another type of the same width, such as bfloat16."""
        return cls(_native.reinterpret(data, onnx_element_type))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """The elements start uninitialised."""
        return cls(_native.allocate(element_type, shape, cuda_device(device_type, device_id)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        """Shares the elements of a contiguous tensor from another library."""
        return cls(_native.from_dlpack(data))

    def device_name(self) -> str:
        return "cpu" if self._device is None else "cuda"

    def data_type(self) -> str:
        return type_name(self._element_name, sequence=self.is_tensor_sequence())

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: np.ndarray | _native.Value) -> None:
        """Overwrites the elements, at the same address, with those of the same type and shape."""
        self._copy_from(data if isinstance(data, _native.Value) else _native.from_array(data))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, *, stream: Any = None, **options: Any) -> Any:
        # No stream need wait: a request has finished by the time that it returns.
        return self._to_dlpack().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._to_dlpack().__dlpack_device__()
