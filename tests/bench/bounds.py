"""The least time that a JAX program can take on one core, from its ops and no schedule.

Each resource's work is counted generously to the compiler, and the busiest one sets the bound:
- DMA moves each argument that is needed and each result once. Intermediates are free.
- Tensor takes a cycle for each column through its 128 x 128 array, and four in float32.
- Scalar takes a cycle for each element of a transcendental function.
- Vector takes a cycle for each element of an op on two unrelated full-size values, and half of one
  for each that a maximum or a sort looks at. Sums, scales, biases and conversions are free.

No schedule can hide the fixed cost of the first transfer. Nor can an engine's work hide that of the
store that follows it.
"""

import math
from collections import Counter
from dataclasses import dataclass

import jax
from jax.extend.core import Literal

LANES = 128
TRANSFER_NS = 1300  # the fixed cost of a DMA, from AWS's guide to DMA bandwidth


@dataclass
class Core:
    """Rates in a nanosecond, from docs/targets.md."""

    launch_ns: float
    dma: float
    tensor: float
    vector: float
    scalar: float


CORES = {
    "trn1": Core(14000, 16 * 18.1, 2.8, 1.12, 1.4),
    "trn2": Core(9500, 16 * 23, 2.4, 0.96, 1.2),
}

FUNCTIONS = {"exp", "exp2", "log", "log1p", "expm1", "logistic", "tanh", "erf", "erfc", "erf_inv"}
FUNCTIONS |= {"rsqrt", "sqrt", "sin", "cos", "pow"}
PAIRWISE = {"add", "add_any", "sub", "mul", "div", "max", "min", "select_n", "and", "or", "xor"}
PAIRWISE |= {"eq", "ne", "lt", "le", "gt", "ge"}
ORDERINGS = {"reduce_max", "reduce_min", "argmax", "argmin", "reduce_window_max", "sort", "top_k"}
VIEWS = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "convert_element_type"}
VIEWS |= {"copy", "stop_gradient", "neg", "abs", "integer_pow", "square", "round"}
PARTIAL_READS = {"gather", "dynamic_slice", "slice"}
UPDATES = {"dynamic_update_slice": 1, "scatter": 2, "scatter-add": 2}  # the operand that is written


@dataclass(frozen=True)
class Source:
    """The value of which another is only an elementwise function or a view."""

    name: object
    size: int


def size_of(variable):
    return math.prod(variable.aval.shape)


def bytes_of(variable):
    return size_of(variable) * variable.aval.dtype.itemsize


def array_cycles(rows, depth, columns, dtype):
    passes = min(math.ceil(rows / LANES) * columns, math.ceil(columns / LANES) * rows)
    return math.ceil(depth / LANES) * passes * (4 if dtype.itemsize == 4 else 1)


def dot_cycles(equation):
    (summed, _), (batch, _) = equation.params["dimension_numbers"]
    left, right = equation.invars
    depth, repeats = (math.prod(left.aval.shape[axis] for axis in axes) for axes in (summed, batch))
    rows, columns = (size_of(side) // depth // repeats for side in (left, right))
    return repeats * array_cycles(rows, depth, columns, left.aval.dtype)


def convolution_cycles(equation):
    parameters, kernel = equation.params, equation.invars[1]
    features = kernel.aval.shape[parameters["dimension_numbers"].rhs_spec[0]]
    places = size_of(equation.outvars[0]) // features
    # Taps that fall between the elements of a dilated input do no work.
    depth = size_of(kernel) / features / math.prod(parameters["lhs_dilation"])
    if parameters["feature_group_count"] * parameters["batch_group_count"] > 1:
        return places * features * depth / LANES**2
    return array_cycles(places, depth, features, kernel.aval.dtype)


class Tally:
    def __init__(self):
        self.cycles, self.applied = Counter(), set()

    def walk(self, jaxpr, given, repeats=1):
        """Count a jaxpr's work, and return the sources of its results."""
        sources = dict(zip(jaxpr.invars, given, strict=True))

        def source(variable):
            return Source(None, 1) if isinstance(variable, Literal) else sources.get(variable)

        for equation in jaxpr.eqns:
            operands = [source(x) or Source(object(), size_of(x)) for x in equation.invars]
            results = self.count(equation, operands, repeats)
            fresh = [Source(object(), size_of(x)) for x in equation.outvars]
            sources.update(zip(equation.outvars, results or fresh, strict=True))
        return [source(x) for x in jaxpr.outvars]

    def count(self, equation, operands, repeats):
        name, size = equation.primitive.name, size_of(equation.outvars[0])
        inner = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
        if name == "scan":
            self.walk(inner.jaxpr, [None] * len(operands), repeats * equation.params["length"])
        elif inner is not None and not name.startswith(("reduce", "scatter")):
            return self.walk(getattr(inner, "jaxpr", inner), operands, repeats)
        elif name == "dot_general":
            self.cycles["tensor"] += repeats * dot_cycles(equation)
        elif name == "conv_general_dilated":
            self.cycles["tensor"] += repeats * convolution_cycles(equation)
        elif name in ORDERINGS:
            self.cycles["vector"] += repeats * operands[0].size / LANES / 2
        elif name == "iota":
            return [Source(None, 1)]
        elif name in FUNCTIONS and operands[0] not in self.applied:
            self.applied.add(operands[0])
            self.cycles["scalar"] += repeats * operands[0].size / LANES
        elif name in PAIRWISE:
            full = {x for x in operands if x.size == size}
            if len(full) < 2:
                return [max(operands, key=lambda x: x.size)]
            self.cycles["vector"] += repeats * size / LANES
        return operands[:1] if name in VIEWS | FUNCTIONS else None


def flattened(jaxpr, names):
    """Yield each op's name, and its operands and results as `names` calls them, through calls."""
    for equation in jaxpr.eqns:
        operands = [x if isinstance(x, Literal) else names.get(x, x) for x in equation.invars]
        if equation.primitive.name in ("jit", "pjit"):
            inner = equation.params["jaxpr"].jaxpr
            yield from flattened(inner, dict(zip(inner.invars, operands, strict=True)))
        else:
            yield equation.primitive.name, operands, equation.outvars


def moved_bytes(jaxpr, donated):
    read, unwritten = Counter(), 0
    for name, operands, results in flattened(jaxpr, {}):
        for place, operand in enumerate(operands):
            if isinstance(operand, Literal):
                continue
            if place == 0 and name in UPDATES and operand in donated:
                unwritten += max(0, bytes_of(operand) - bytes_of(operands[UPDATES[name]]))
            else:
                read[operand] += bytes_of(
                    results[0] if not place and name in PARTIAL_READS else operand
                )
    needed = sum(min(read[x], bytes_of(x)) for x in jaxpr.invars)
    return needed + sum(map(bytes_of, jaxpr.outvars)) - unwritten


def lower_bound(program, traced, target):
    """Return the bound in nanoseconds, and the resource that sets it."""
    core, jaxpr, tally = CORES[target], traced.jaxpr.jaxpr, Tally()
    tally.walk(jaxpr, [Source(x, size_of(x)) for x in jaxpr.invars])
    owners = [i for i, tree in enumerate(program.arguments) for _ in jax.tree.leaves(tree)]
    donated = {x for x, owner in zip(jaxpr.invars, owners, strict=True) if owner in program.donated}
    work = tally.cycles | Counter(dma=moved_bytes(jaxpr, donated))
    ns, resource = max(
        (amount / getattr(core, name) + TRANSFER_NS * (1 if name == "dma" else 2), name)
        for name, amount in work.items()
    )
    return core.launch_ns + ns, resource
