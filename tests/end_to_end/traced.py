"""Prints a function of numpy arrays as StableHLO. The same function on doubles is its reference."""

import math

import numpy as np
from program import Program, Value, i64s
from reference_ops import arg_extremum

UFUNCS = {"exp": "exponential", "absolute": "abs"}


class Traced:
    """Stands for an array, and holds no elements."""

    def __init__(self, p, value):
        self.p, self.value, self.shape = p, value, value.shape

    def placeholder(self, shape, element=None):
        return Value(next(self.p.names), element or self.value.element, np.broadcast_to(0, shape))

    def emit(self, op, operands, shape, attributes="", element=None, regions=()):
        result = self.placeholder(shape, element)
        self.p.emit(op, [x.value for x in operands], [result], attributes, regions)
        return Traced(self.p, result)

    def spread(self, x, shape):
        if not isinstance(x, Traced):
            x = Traced(self.p, self.p.constant(self.value.element, x))
        axes = range(len(shape) - len(x.shape), len(shape))
        return x.emit("broadcast_in_dim", [x], shape, f"broadcast_dimensions = {i64s(axes)}")

    def __array_ufunc__(self, ufunc, _method, *operands):
        shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in operands))
        op = UFUNCS.get(ufunc.__name__, ufunc.__name__)
        return self.emit(op, [self.spread(x, shape) for x in operands], shape)

    def __add__(self, other):
        return np.add(self, other)

    def __sub__(self, other):
        return np.subtract(self, other)

    def __mul__(self, other):
        return np.multiply(self, other)

    def __truediv__(self, other):
        return np.divide(self, other)

    def dot(self, other):
        last = len(self.shape) - 1
        numbers = f"lhs_contracting_dimensions = [{last}], rhs_contracting_dimensions = [0]"
        attributes = f"dot_dimension_numbers = #stablehlo.dot<{numbers}>"
        return self.emit(
            "dot_general", [self, other], self.shape[:-1] + other.shape[1:], attributes
        )

    def reshape(self, *shape):
        return self.emit("reshape", [self], shape)

    def widened(self):
        return self.emit("convert", [self], self.shape, element="f32")

    def split_axes(self, axis):
        axes = range(len(self.shape)) if axis is None else np.atleast_1d(axis) % len(self.shape)
        return list(axes), [size for at, size in enumerate(self.shape) if at not in axes]

    def fold(self, op, axis, keepdims):
        (axes, kept), p = self.split_axes(axis), self.p
        start = p.identity(op, self.value.element)
        region = p.scalar_region(lambda a, b: [p.op(op, [a, b], 0)], [start, start])
        operands = [self, Traced(p, start)]
        folded = self.emit("reduce", operands, kept, f"dimensions = {i64s(axes)}", None, [region])
        full = [1 if at in axes else size for at, size in enumerate(self.shape)]
        return folded.reshape(*full) if keepdims else folded

    def sum(self, axis=None, keepdims=False):
        return self.fold("add", axis, keepdims)

    def max(self, axis=None, keepdims=False):
        return self.fold("maximum", axis, keepdims)

    def min(self, axis=None, keepdims=False):
        return self.fold("minimum", axis, keepdims)

    def mean(self, axis=None, keepdims=False):
        count = math.prod(self.shape[at] for at in self.split_axes(axis)[0])
        return self.sum(axis, keepdims) / count

    def var(self, axis=None, keepdims=False):
        centred = self - self.mean(axis, keepdims=True)
        return (centred * centred).mean(axis, keepdims)

    def arg(self, op, direction, axis):
        (axes, kept), p = self.split_axes(axis), self.p
        index = self.emit("iota", [], self.shape, f"iota_dimension = {axes[0]}", "i32")
        starts = [p.identity(op, self.value.element), p.constant("i32", 0)]
        results = [self.placeholder(kept), self.placeholder(kept, "i32")]
        region = p.scalar_region(arg_extremum(p, direction), starts * 2)
        operands = [self.value, index.value, *starts]
        p.emit("reduce", operands, results, f"dimensions = {i64s(axes)}", [region])
        return Traced(p, results[1])

    def argmax(self, axis):
        return self.arg("maximum", "GT", axis)

    def argmin(self, axis):
        return self.arg("minimum", "LT", axis)


def widened(x):
    return x.widened() if isinstance(x, Traced) else x


def trace(function, shapes, element="f32", donated=0):
    """Return the model, whose first `donated` outputs may replace its first inputs."""
    p = Program()
    p.inputs = [Value(f"%arg{i}", element, np.broadcast_to(0, s)) for i, s in enumerate(shapes)]
    p.donations = {x: at for at, x in enumerate(p.inputs[:donated])}
    return p.text([x.value for x in function(*(Traced(p, x) for x in p.inputs))])
