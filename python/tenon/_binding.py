"""IOBinding. The methods that take arrays and values are inherited from the native class."""

from collections.abc import Sequence
from typing import Any

from tenon import _native
from tenon._errors import InvalidArgument
from tenon._value import OrtValue, cuda_device


class IOBinding(_native.Binding):
    """The feeds and output buffers of a request that is made again and again.

    It keeps the arrays and values that are bound to it alive, but not memory given by its address.
    One thread uses it at a time.
    """

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        device = cuda_device(device_type, device_id)
        tensor = _native.from_pointer(element_type, shape, buffer_ptr, device)
        self.bind_ortvalue_input(name, tensor)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run makes a new value."""
        device = cuda_device(device_type, device_id)
        if buffer_ptr is None:
            self._bind_new_output(name, device is not None)
        elif element_type is None or shape is None:
            raise InvalidArgument(f'the buffer for "{name}" needs an element_type and a shape')
        else:
            tensor = _native.from_pointer(element_type, shape, buffer_ptr, device)
            self.bind_ortvalue_output(name, tensor)

    def get_outputs(self) -> list[OrtValue]:
        """The results of the last run, in the order in which the outputs were bound."""
        return [OrtValue(value) for value in self._outputs()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        """The same as arrays, which later runs leave alone."""
        return [
            value.numpy().copy() if value.is_tensor() and value._device is None else value.numpy()
            for value in self._outputs()
        ]

    def synchronize_outputs(self) -> None:
        """Has no effect: a request has finished by the time that it returns."""
