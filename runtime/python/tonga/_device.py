"""Devices, buffers that stay on them, and loaded programs."""

import ctypes
from collections.abc import Collection, Mapping, Sequence
from ctypes import byref, c_bool, c_int, c_void_p
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from ._arrays import as_array, as_input, type_name_of
from ._calls import Session, Simulations
from ._errors import ARRAY_COUNT, USAGE, Error, refusal
from ._library import Array, Handle, TensorSpec, c, check, decode, describe, read_specs
from ._options import SimulationOptions, Target
from ._report import Report, Result

# In the order of TongaDeviceStat.
_STATS = ("bytes_in_use", "peak_bytes_in_use", "bytes_free", "bytes_limit", "buffers", "runs")


class Instance:
    """Simulated devices of one target. Each is a logical core, of `lnc` physical ones. With
    `devices=None`, there are all those of the named instance, or of one chip."""

    def __init__(
        self, target: Target = "trn1", devices: int | None = 1, lnc: int | None = None
    ) -> None:
        self._handle = Handle(c.tonga_instance_destroy)
        options = Session({"target": target, "lnc": lnc}).handle
        if devices is not None and not 0 < devices == c_int(devices).value:
            raise refusal(
                USAGE, f"an instance has from 1 device to all its target's, not {devices}"
            )
        check(c.tonga_instance_create(options, devices or 0, self._handle.out))
        self.target = decode(c.tonga_instance_target(self._handle))
        count = c.tonga_instance_device_count(self._handle)
        self.devices = tuple(Device(self._handle, index) for index in range(count))

    def __repr__(self) -> str:
        return f"<tonga.Instance of {len(self.devices)} {self.target} devices>"


@dataclass(frozen=True, repr=False)
class Device:
    _instance: Handle
    index: int

    def __repr__(self) -> str:
        return f"<tonga.Device {self.index}>"

    def put(self, value: Any) -> "Buffer":
        """Copies an array, or another device's buffer, to this device."""
        if isinstance(value, Buffer):
            return self._create(describe(value.numpy(), type_name=value.spec.type_name))
        array = as_array(value)
        return self._create(describe(array))

    def placeholder(self, shape: Sequence[int], dtype: Any) -> "Buffer":
        """A buffer without values, which takes room on the device but none on the host."""
        sizes = (ctypes.c_int64 * len(shape))(*shape)
        return self._create(Array(None, type_name_of(dtype).encode(), len(shape), sizes))

    def stats(self) -> dict[str, float]:
        """Its use of HBM, and the count and simulated time of its runs."""
        *counts, time_ns = (
            c.tonga_device_stat(self._instance, self.index, stat) for stat in range(len(_STATS) + 1)
        )
        return dict(zip(_STATS, map(int, counts), strict=True)) | {"time_ns": time_ns}

    def _create(self, array: Array) -> "Buffer":
        pointer = c_void_p()
        check(c.tonga_buffer_create(self._instance, self.index, array, byref(pointer)))
        return Buffer(pointer.value, self, TensorSpec.read(array))


class Buffer:
    """An array in a device's HBM. Its room is free again once it is deleted or unreachable."""

    __slots__ = ("_pointer", "device", "spec")

    def __init__(self, pointer: int | None, device: Device, spec: TensorSpec) -> None:
        self._pointer, self.device, self.spec = pointer, device, spec

    def __del__(self, destroy: Any = c.tonga_buffer_destroy) -> None:  # even while Python exits
        destroy(self._pointer)

    def __reduce__(self) -> Any:
        raise refusal(USAGE, "a buffer cannot be copied so; use numpy(), or a device's put()")

    def __repr__(self) -> str:
        return f"<tonga.Buffer {self.spec.type_name}{list(self.shape)} on {self.device.index}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.spec.dtype

    @property
    def is_deleted(self) -> bool:
        return bool(c.tonga_buffer_is_deleted(self._pointer))

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        has_values = c.tonga_buffer_array(self._pointer).contents.data
        array = np.empty(self.shape if has_values else 0, self.dtype)
        check(c.tonga_buffer_read(self._pointer, array.ctypes.data))
        return array

    def holds(self, array: NDArray[Any]) -> bool:
        """Whether it has the same bytes as a contiguous array of its size."""
        data = c.tonga_buffer_array(self._pointer).contents.data
        if not data or self.is_deleted:
            return False
        own = np.ctypeslib.as_array((ctypes.c_uint8 * array.nbytes).from_address(data))
        return np.array_equal(own, array.reshape(-1).view(np.uint8))

    def delete(self) -> None:
        c.tonga_buffer_delete(self._pointer)


class Executable:
    """A program on devices, which `Program.load` makes. On several devices, each input and output
    is a sequence with one buffer for each."""

    def __init__(
        self, program: Handle, options: Mapping[str, Any], devices: Sequence[Device]
    ) -> None:
        count = c.tonga_program_device_count(program)
        if len(devices) != count or len({device._instance for device in devices}) != 1:
            raise refusal(USAGE, f"the program needs {count} devices of one instance")
        self.devices = tuple(devices)
        self._handle = Handle(c.tonga_executable_destroy)
        indices = (c_int * count)(*(device.index for device in devices))
        instance, out = devices[0]._instance, self._handle.out
        Session(options).call(
            lambda given: c.tonga_load(program, given, instance, indices, out), Error
        )
        self.inputs = read_specs(c.tonga_executable_inputs, self._handle)
        self.outputs = read_specs(c.tonga_executable_outputs, self._handle)
        self._demotes_f64 = bool(options.get("demote_f64"))
        self._simulations = Simulations(options)
        self._places = [(device, spec) for device in devices for spec in self.outputs]

    def __call__(self, *inputs: Any, donate: Collection[int] = ()) -> list[Any]:
        """The outputs alone. `donate` has the positions of the inputs to give up."""
        return self._execute(inputs, donate, True, None, {})

    def run(
        self,
        *inputs: Any,
        donate: Collection[int] = (),
        values: bool = True,
        **options: Unpack[SimulationOptions],
    ) -> Result:
        """The outputs and the report. Without `values`, they are placeholders and an estimate."""
        report = Handle(c.tonga_report_destroy)
        outputs = self._execute(inputs, donate, values, report.out, options)
        return Result(outputs, Report.read(report))

    def _place(self, inputs: Sequence[Any]) -> Sequence[Buffer]:
        """Each device's inputs in turn. Arrays of the host are put there."""
        if len(inputs) != len(self.inputs):
            message = f"the model has {len(self.inputs)} inputs, not {len(inputs)}"
            raise refusal(ARRAY_COUNT, message)
        count = len(self.devices)
        if count > 1 and not all(isinstance(x, list | tuple) and len(x) == count for x in inputs):
            raise refusal(ARRAY_COUNT, f"each input must be a list of {count}, one for each device")
        return [
            value if isinstance(value, Buffer) else self._put(device, value, spec)
            for at, device in enumerate(self.devices)
            for value, spec in zip(
                inputs if count == 1 else [x[at] for x in inputs], self.inputs, strict=True
            )
        ]

    def _put(self, device: Device, value: Any, spec: TensorSpec) -> Buffer:
        array = as_input(value, spec, self._demotes_f64)
        return device._create(spec.describe(array))

    def _execute(
        self,
        inputs: Sequence[Any],
        donate: Collection[int],
        values: bool,
        report: Any,
        options: Mapping[str, Any],
    ) -> list[Any]:
        buffers, count, donated = self._place(inputs), len(inputs), None
        if donate:
            if not all(position in range(count) for position in donate):
                raise refusal(USAGE, f"donate takes positions below {count}, not {donate}")
            donated = (c_bool * len(buffers))(*(i % count in donate for i in range(len(buffers))))
        outputs: list[Any] = []

        def execute(given: Handle) -> Any:  # owns the buffers even if the caller is interrupted
            ins = (c_void_p * len(buffers))(*[buffer._pointer for buffer in buffers])
            outs = (c_void_p * len(self._places))()
            error = c.tonga_execute(self._handle, given, not values, ins, donated, outs, report)
            outputs.extend(Buffer(out, *at) for out, at in zip(outs, self._places, strict=True))
            return error

        self._simulations.call(execute, options)
        each = len(self.outputs)
        return outputs if len(self.devices) == 1 else [outputs[i::each] for i in range(each)]
