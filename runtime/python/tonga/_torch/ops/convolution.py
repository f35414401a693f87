"""Convolutions of any rank, their transposes and their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import hlo
from ..hlo import Value
from ..table import lowers
from ..text import Type, integers, matrix


@dataclass
class _Window:
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int

    def with_rank(self, count: int) -> "_Window":
        lists = self.stride, self.padding, self.dilation
        stride, padding, dilation = (list(x) * (count // len(x)) for x in lists)
        return _Window(stride, padding, dilation, self.groups)

    def reaches(self, kernel: Sequence[int]) -> list[int]:
        return [(size - 1) * gap for size, gap in zip(kernel, self.dilation, strict=True)]


def _convolve(x: Value, y: Value, result: Type, layouts: str, **attributes: Any) -> Value:
    """`layouts` names the first two axes of the operands and of the result."""
    places = ", ".join(map(str, range(x.rank - 2)))
    left, right, out = (f"[{pair[0]}, {pair[1]}, {places}]" for pair in layouts.split())
    spelled = {"feature_group_count": 1, "batch_group_count": 1} | attributes
    for key, value in attributes.items():
        spelled[key] = (
            matrix(value)
            if key == "padding"
            else value
            if isinstance(value, int)
            else integers(value)
        )
    numbers = f"#stablehlo.conv<{left}x{right}->{out}>"
    return hlo.emit("convolution", [x, y], result, dimension_numbers=numbers, **spelled)


def _forward(x: Value, weight: Value, window: _Window, result: Type) -> Value:
    return _convolve(
        *(x, weight, result, "bf oi bf"),
        window_strides=window.stride,
        padding=[(edge, edge) for edge in window.padding],
        rhs_dilation=window.dilation,
        feature_group_count=window.groups,
    )


def _transposed(x: Value, weight: Value, window: _Window, result: Type) -> Value:
    groups, (inputs, outputs, *kernel) = window.groups, weight.shape
    weight = weight.reshape((groups, inputs // groups, outputs, *kernel)).move(2, 1)
    weight = weight.reshape((groups * outputs, inputs // groups, *kernel))
    axes = zip(
        x.shape[2:],
        result.shape[2:],
        window.stride,
        window.padding,
        window.reaches(kernel),
        strict=True,
    )
    padding = [
        (reach - edge, wanted - 1 + edge - (size - 1) * step)
        for size, wanted, step, edge, reach in axes
    ]
    return _convolve(
        *(x, weight.flip(range(2, weight.rank)), result, "bf oi bf"),
        padding=padding,
        lhs_dilation=window.stride,
        rhs_dilation=window.dilation,
        feature_group_count=groups,
    )


def _weight_gradient(x: Value, gradient: Value, window: _Window, weight: Value) -> Value:
    reaches = window.reaches(weight.shape[2:])
    axes = zip(x.shape[2:], gradient.shape[2:], window.stride, window.padding, reaches, strict=True)
    padding = [
        (edge, (count - 1) * step + reach + 1 - size - edge)
        for size, count, step, edge, reach in axes
    ]
    return _convolve(
        *(x, gradient, Type(weight.shape, weight.dtype), "fb io fb"),
        window_strides=window.dilation,
        padding=padding,
        rhs_dilation=window.stride,
        batch_group_count=window.groups,
    )


@lowers("convolution _convolution")
def convolution(out: Any, x: Value, weight: Value, bias: Value | None, *options: Any) -> Value:
    stride, padding, dilation, is_transposed, _, groups = options[:6]
    window = _Window(stride, padding, dilation, groups).with_rank(x.rank - 2)
    result = Type(out.shape, out.dtype if bias is None else hlo.working_type(out.dtype))
    total = (_transposed if is_transposed else _forward)(x, weight, window, result)
    return total if bias is None else total + bias.to(total.dtype).spread(total.shape, [1])


@lowers("convolution_backward")
def convolution_backward(
    out: Any, gradient: Value, x: Value, weight: Value, bias_sizes: Any, *options: Any
) -> tuple[Value, Value, Value]:
    stride, padding, dilation, is_transposed, _, groups = options[:6]
    window = _Window(stride, padding, dilation, groups).with_rank(x.rank - 2)
    images = (gradient, x) if is_transposed else (x, gradient)
    return (
        (_forward if is_transposed else _transposed)(
            gradient, weight, window, Type(x.shape, x.dtype)
        ),
        _weight_gradient(*images, window, weight),
        hlo.reduce("add", gradient.widened(), [0, *range(2, x.rank)]),
    )
