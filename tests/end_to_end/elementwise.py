"""What the elementwise tests share: a program builder, samples and the float functions' table.

Run as a script, it measures the error table of docs/numerics.md.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from harness import Flags, emit, module, run, tensor_type
from scipy import special

FLOAT32 = np.finfo(np.float32)
SPECIALS = np.array([0, np.inf, np.nan, 1, 0.5, 2, 3, 1e-45, FLOAT32.tiny, FLOAT32.max], np.float32)
SPECIALS = np.concatenate([SPECIALS, -SPECIALS])


class Program:
    """Straight-line StableHLO on tensors of one shape. Values are their SSA names."""

    def __init__(self, *inputs, element=None):
        self.inputs, self.lines = inputs, []
        self.types = {f"%arg{i}": tensor_type(x, element) for i, x in enumerate(inputs)}
        self.arguments = list(self.types)

    def op(self, name, *operands, to=None, attributes=""):
        """A Python number is a splat, typed as the last operand that is a value."""
        like = [x for x in operands if isinstance(x, str)][-1]
        operands = [x if isinstance(x, str) else self.constant(x, like) for x in operands]
        result = self.types[like] if to is None else tensor_type(self.inputs[0], to)
        name = name if "." in name else f"stablehlo.{name}"
        signature = f"({', '.join(self.types[x] for x in operands)}) -> {result}"
        return self.define(
            f'"{name}"({", ".join(operands)}) {{{attributes}}} : {signature}', result
        )

    def constant(self, number, like):
        text = f"{number:.9e}" if isinstance(number, float) else number
        type_ = self.types[like]
        return self.define(f"stablehlo.constant dense<{text}> : {type_}", type_)

    def compare(self, direction, x, y, total=False):
        attributes = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
        if total:
            attributes += ", compare_type = #stablehlo<comparison_type TOTALORDER>"
        return self.op("compare", x, y, to="i1", attributes=attributes)

    def define(self, text, type_):
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        self.types[name] = type_
        return name

    def text(self, *results):
        arguments = [self.types[name] for name in self.arguments]
        return module("\n".join(self.lines), arguments, {x: self.types[x] for x in results})

    def run(self, *results, flags: Flags = ()):
        return run(self.text(*results), *self.inputs, flags=flags)

    def graph(self, *results, flags: Flags = ()):
        return emit(self.text(*results), "graph", flags)


def float_samples(count, seed=0):
    """Special values, then equal shares of every bit pattern and of several everyday ranges."""
    random = np.random.default_rng(seed)
    share = count // 6
    patterns = random.integers(0, 2**32, 2 * share, np.uint32).view(np.float32)
    ranges = [random.uniform(-limit, limit, share) for limit in (1, 4, 12, 100)]
    landmarks = [np.arange(-40, 40) * step for step in (0.5, np.pi / 2)]
    near_one = [sign * (1 + np.arange(-20, 20) * 2.0**-24) for sign in (1, -1)]
    with np.errstate(invalid="ignore"):
        return np.concatenate(
            [SPECIALS, *landmarks, *near_one, patterns, *ranges], dtype=np.float32
        )


def float_pairs(count):
    """Every pair of special values, then unrelated samples."""
    x, y = (grid.ravel() for grid in np.meshgrid(SPECIALS, SPECIALS))
    shuffled = np.random.default_rng(2).permutation(float_samples(count, 1))
    return np.concatenate([x, float_samples(count)]), np.concatenate([y, shuffled])


def exactly(function, *inputs):
    """The function's value in double precision."""
    with np.errstate(all="ignore"):
        return function(*(x.astype(np.result_type(x, np.float64)) for x in inputs))


def ulp_errors(got, want, floor=0.0):
    """Errors in float32 spacings at max(|want|, floor). A wrong NaN, Inf or zero's sign is Inf."""
    with np.errstate(all="ignore"):
        rounded = want.astype(np.float32)
        spacing = np.maximum(np.ldexp(1.0, np.frexp(np.maximum(abs(want), floor))[1] - 24), 2**-149)
        errors = np.nan_to_num(abs(got - want) / spacing, nan=np.inf, posinf=np.inf)
    same = (got == rounded) & (np.signbit(got) == np.signbit(rounded))
    same |= np.isnan(got) & np.isnan(want)
    must_match = ~np.isfinite(rounded) | ((want == 0) & (floor == 0))
    return np.where(must_match, np.where(same, 0, np.inf), errors)


def assert_within(ulps, got, want, *inputs, floor=0.0):
    errors = ulp_errors(got, want, floor)
    at = errors.argmax()
    assert errors[at] <= ulps, f"f{[x[at] for x in inputs]} = {got[at]}, not {want[at]}"


def assert_same(got, want):
    """Equal in value and in the signs of zeros."""
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@dataclass
class Function:
    reference: Callable
    ulps: float
    # A result smaller than this has its error measured in this value's spacing.
    floor: Callable = lambda x, want: 0.0


def round_away(x):
    return np.copysign(np.floor(abs(x) + 0.5), x)


def odd(function):
    """scipy loses the sign of a zero."""
    return lambda x: np.copysign(function(abs(x)), x)


def digamma(x):
    return np.where((x <= 0) & (x == np.floor(x)), np.nan, special.digamma(x))


UNARY = {
    "negate": Function(np.negative, 0),
    "abs": Function(np.abs, 0),
    "sign": Function(lambda x: np.copysign(np.sign(x), x), 0),
    "floor": Function(np.floor, 0),
    "ceil": Function(np.ceil, 0),
    "round_nearest_even": Function(np.rint, 0),
    "round_nearest_afz": Function(round_away, 0),
    "sqrt": Function(np.sqrt, 0.5),
    "rsqrt": Function(lambda x: 1 / np.sqrt(x), 1.5),
    "cbrt": Function(np.cbrt, 1.5),
    "exponential": Function(np.exp, 1),
    "exponential_minus_one": Function(np.expm1, 2.5),
    "exp2": Function(np.exp2, 1.5),
    "log": Function(np.log, 1.5),
    "log2": Function(np.log2, 2),
    "log_plus_one": Function(np.log1p, 2),
    "logistic": Function(special.expit, 3),
    "sine": Function(np.sin, 3),
    "cosine": Function(np.cos, 3),
    "tan": Function(np.tan, 5),
    "tanh": Function(np.tanh, 1),
    "chlo.asin": Function(np.arcsin, 3),
    "chlo.acos": Function(np.arccos, 3),
    "chlo.atan": Function(np.arctan, 2),
    "chlo.sinh": Function(np.sinh, 2.5),
    "chlo.cosh": Function(np.cosh, 2.5),
    "chlo.asinh": Function(np.arcsinh, 3),
    "chlo.acosh": Function(np.arccosh, 3),
    "chlo.atanh": Function(np.arctanh, 3),
    "chlo.erf": Function(special.erf, 2),
    "chlo.erfc": Function(special.erfc, 6),
    "chlo.erf_inv": Function(odd(special.erfinv), 4),
    "chlo.bessel_i1e": Function(odd(special.i1e), 8),
    "chlo.lgamma": Function(
        lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
        8,
        lambda x, want: 4.0 * (x < 0),
    ),
    "chlo.digamma": Function(digamma, 8, lambda x, want: np.where(x < 0, 4.0, 1.0)),
}

BINARY = {
    "divide": Function(np.divide, 0.502, lambda x, want: np.where(want == 0, 0, 1.5 * 2.0**-125)),
    "remainder": Function(np.fmod, 0),
    "power": Function(np.power, 1),
    "atan2": Function(np.arctan2, 2.5),
}


def evaluate(names, *inputs, element=None):
    """Each op's result on the same inputs, by name."""
    program = Program(*inputs, element=element)
    results = [program.op(name, *program.arguments) for name in names]
    return dict(zip(names, program.run(*results), strict=True))


def main():
    for table, inputs in (UNARY, [float_samples(1 << 20)]), (BINARY, float_pairs(1 << 20)):
        for name, got in evaluate(table, *inputs).items():
            function = table[name]
            want = exactly(function.reference, *inputs)
            errors = ulp_errors(got, want, function.floor(inputs[0], want))
            worst = ", ".join(str(x[errors.argmax()]) for x in inputs)
            print(f"{name:24} {errors.max():8.3f} ulp at {worst}")


if __name__ == "__main__":
    main()
