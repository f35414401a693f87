"""Tonga's own JAX for the ATen ops that torchax gets wrong. Each takes its op's arguments."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from torchax.ops import jaten

Lowering = Callable[..., Any]
Sizes = Sequence[int]
LOWERINGS: dict[str, Lowering] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


def _is_inexact(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def _extreme(dtype: Any, is_highest: bool) -> Any:
    if jnp.issubdtype(dtype, jnp.integer):
        return np.array(jnp.iinfo(dtype).max if is_highest else jnp.iinfo(dtype).min, dtype)
    return np.array(is_highest if dtype == jnp.bool_ else np.inf if is_highest else -np.inf, dtype)


def _scaled(x: Array, factor: Any) -> Array:
    return x if factor == 1 else x * factor


@lowers("div")
def _divide(x: Array, y: Array, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "floor":
        return jnp.where(y == 0, x / y, x // y) if _is_inexact(x) else x // y
    if rounding_mode == "trunc":
        return jnp.trunc(x / y) if _is_inexact(x) else lax.div(*jnp.broadcast_arrays(x, y))
    return x / y


@lowers("pow")
def _power(x: Array, y: Array) -> Array:
    if _is_inexact(x):
        return jnp.power(x, y)
    if isinstance(y, np.ndarray) and y >= 0:
        return lax.integer_pow(x, int(y))

    def square(_: Any, state: tuple[Array, ...]) -> tuple[Array, ...]:
        result, base, bits = state
        return jnp.where(bits & 1, result * base, result), base * base, bits >> 1

    x, y = jnp.broadcast_arrays(x, y)
    result = lax.fori_loop(0, 8 * y.itemsize, square, (jnp.ones_like(x), x, y))[0]
    return jnp.where((y < 0) & (abs(x) != 1), 0, result)


@lowers("arange")
def _arange(start: Any, end: Any, step: Any = 1, *, dtype: Any) -> Array:
    if jnp.issubdtype(dtype, jnp.integer) or all(type(n) is int for n in (start, end, step)):
        count = len(range(int(start), int(end), int(step)))
        return lax.iota(jnp.int64, count) * int(step) + int(start)
    return jnp.asarray(start + step * np.arange(math.ceil((end - start) / step)), dtype)


def _add_product(
    product: Lowering, bias: Array, x: Array, y: Array, beta: Any = 1, alpha: Any = 1
) -> Array:
    """A beta of 0 keeps even NaN out."""
    if alpha != 1 or beta not in (0, 1):
        wide = jnp.promote_types(x.dtype, jnp.float32) if _is_inexact(x) else x.dtype
        product, bias = partial(product, preferred_element_type=wide), bias.astype(wide)
    result = _scaled(product(x, y), alpha)
    return result + _scaled(bias, beta) if beta else result


def _reduce(function: Lowering, x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    """No dimension named means all."""
    is_whole = dim is None or dim == [] or not x.ndim
    return function(x, axis=None if is_whole else dim, keepdims=keepdim)


@lowers("var_mean")
def _moments(
    x: Array, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Array, Array]:
    mean = _reduce(jnp.mean, x, dim, True)
    squares = _reduce(jnp.sum, jnp.square(abs(x - mean)), dim, keepdim)
    freedom = x.size // max(mean.size, 1) - (1 if correction is None else correction)
    return squares / max(freedom, 0), mean.reshape(squares.shape)


def _along(function: Lowering, x: Array, dim: int = -1, *more: Any) -> Any:
    """PyTorch lets a scalar stand for a vector of one."""
    results = function(jnp.atleast_1d(x), dim % max(x.ndim, 1), *more)
    return results if x.ndim else jax.tree.map(jnp.squeeze, results)


def _running_extreme(scan: Lowering, x: Array, axis: int) -> tuple[Array, Array]:
    values = scan(x.astype(jnp.uint8) if x.dtype == jnp.bool_ else x, axis)
    places = lax.broadcasted_iota(jnp.int32, x.shape, axis)
    return values, lax.cummax(jnp.where((x == values) | (x != x), places, 0), axis)


def _sorted(x: Array, axis: int, descending: bool = False) -> tuple[Array, Array]:
    options: dict[str, Any] = {"axis": axis, "descending": descending}
    return jnp.sort(x, **options), jnp.argsort(x, **options)


@lowers("topk")
def _top_k(x: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    def flip(values: Array) -> Array:
        return values if largest else -values if _is_inexact(x) else ~values

    def top(x: Array, axis: int) -> tuple[Array, Array]:
        # A NaN of either sign is the largest value.
        keys = jnp.where(x != x, jnp.nan, x) if _is_inexact(x) else x
        values, places = lax.top_k(flip(keys), k, axis=axis)
        return flip(values), places

    return _along(top, x, dim)


def _ranked(rank: Lowering, x: Array, dim: int | None = None, keepdim: bool = False) -> Any:
    """The element of a rank, which depends on the line's length and its count of numbers."""
    if dim is None:
        return _ranked(rank, x.ravel(), 0)[0]

    def pick(x: Array, axis: int) -> list[Array]:
        numbers = jnp.sum(x == x, axis, keepdims=True)
        at = jnp.broadcast_to(rank(x.shape[axis], numbers), numbers.shape)
        picked = [jnp.take_along_axis(part, at, axis) for part in _sorted(x, axis)]
        return picked if keepdim else [part.squeeze(axis) for part in picked]

    return _along(pick, x, dim)


@lowers("searchsorted")
def _search(
    sequence: Array,
    values: Array,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Array | None = None,
) -> Array:
    if sorter is not None:
        sequence = jnp.take_along_axis(sequence, sorter, -1)
    search = partial(jnp.searchsorted, side="right" if right else side or "left")
    for _ in range(sequence.ndim - 1):
        search = jax.vmap(search)
    return search(sequence, values)


@lowers("histc")
def _histogram(x: Array, bins: int = 100, min: Any = 0, max: Any = 0) -> Array:
    x = x.ravel()
    low, high = (x.min(), x.max()) if min == max and x.size else (min, max)
    low, high = low - (low == high), high + (low == high)
    places = ((x - low) * bins / (high - low)).astype(jnp.int32).clip(0, bins - 1)
    return jnp.zeros(bins, jnp.int32).at[places].add((x >= low) & (x <= high))


@lowers("scatter", "scatter_reduce")
def _scatter(
    x: Array, dim: int, index: Array, src: Any, reduce: str = "set", *, include_self: bool = True
) -> Array:
    if not index.size:
        return x
    shape, x, index = x.shape, jnp.atleast_1d(x), jnp.atleast_1d(index)
    src = jnp.asarray(src).astype(x.dtype)
    src = src[tuple(map(slice, index.shape))] if src.ndim else src
    axes = jnp.indices(index.shape, sparse=True)
    at = tuple(index if axis == dim % x.ndim else axes[axis] for axis in range(x.ndim))
    methods = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "max", "amin": "min"}
    method = methods.get(reduce, reduce)
    if not include_self:
        identities = {"add": np.zeros((), x.dtype), "multiply": np.ones((), x.dtype)}
        x = x.at[at].set(identities.get(method, _extreme(x.dtype, method == "min")))
    x = getattr(x.at[at], method)(src)
    if reduce == "mean":
        counts = jnp.full(x.shape, int(include_self)).at[at].add(1).clip(1)
        x = x / counts if _is_inexact(x) else x // counts
    return x.reshape(shape)


def _put_where(x: Array, axis: int, mask: Array, values: Array, accumulate: bool) -> Array:
    """The mask covers the axes from `axis`, where values has one row, or one for each True."""
    flat = x.reshape(*x.shape[:axis], mask.size, *x.shape[axis + mask.ndim :])
    values = values.reshape((1,) * (flat.ndim - values.ndim) + values.shape[-flat.ndim :])
    if not values.size:
        return x
    if values.shape[axis] > 1:
        values = jnp.take(values, jnp.cumsum(mask.ravel()) - 1, axis, mode="clip")
    chosen = mask.reshape(mask.size, *[1] * (flat.ndim - axis - 1))
    return jnp.where(chosen, flat + values if accumulate else values, flat).reshape(x.shape)


@lowers("index_put")
def _index_put(x: Array, indices: list[Any], values: Array, accumulate: bool = False) -> Array:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    values = values.astype(x.dtype)
    if any(index.dtype in (jnp.bool_, jnp.uint8) for _, index in given):
        if len(given) > 1:
            raise NotImplementedError("a mask must be the only index")
        return _put_where(x, given[0][0], given[0][1] != 0, values, accumulate)
    places = x.at[tuple(slice(None) if index is None else index for index in indices)]
    return places.add(values) if accumulate else places.set(values)


@lowers("masked_scatter")
def _masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    x, mask = jnp.broadcast_arrays(x, mask)
    return _put_where(x, 0, mask, source.ravel(), False)


@lowers("put")
def _put(x: Array, index: Array, source: Array, accumulate: bool = False) -> Array:
    return _index_put(x.ravel(), [index.ravel()], source.ravel(), accumulate).reshape(x.shape)


@lowers("slice_scatter")
def _slice_scatter(
    x: Array, src: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Array:
    return x.at[(slice(None),) * (dim % x.ndim) + (slice(start, end, step),)].set(src)


@lowers("diagonal_scatter")
def _diagonal_scatter(x: Array, src: Array, *offset_and_axes: int) -> Array:
    return _put(x, jnp.diagonal(jnp.arange(x.size).reshape(x.shape), *offset_and_axes), src)


def _each(sizes: Sizes | int, rank: int) -> tuple[int, ...]:
    return tuple(np.broadcast_to(sizes, rank).tolist())


@lowers("convolution")
def _convolution(x: Array, weight: Array, bias: Array | None, *options: Any) -> Array:
    *steps, transposed, output_padding, groups = options
    *steps, output_padding = (_each(sizes, weight.ndim - 2) for sizes in (*steps, output_padding))
    if transposed:  # torchax reads the groups as the inner part of the first axis
        weight = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(0, 1).reshape(weight.shape)
    return jaten._aten_convolution(x, weight, bias, *steps, transposed, output_padding, groups)


class _Windows:
    """A pooling's windows, over the last `rank` axes."""

    def __init__(self, rank: int, x: Array, ceil_mode: bool, *sizes: Any) -> None:
        self.lengths = x.shape[-rank:]
        self.kernel, self.stride, self.padding, self.dilation = (_each(s, rank) for s in sizes)
        self.edges = []
        for axis, (length, pad) in enumerate(zip(self.lengths, self.padding, strict=True)):
            span, stride = self.dilation[axis] * (self.kernel[axis] - 1) + 1, self.stride[axis]
            last = (length + 2 * pad - span + ceil_mode * (stride - 1)) // stride * stride
            last -= stride * (ceil_mode and last >= length + pad)
            self.edges.append((pad, max(last + span - length - pad, 0)))

    def reduce(self, operands: Any, identities: Any, combine: Lowering) -> Any:
        outer = jax.tree.leaves(operands)[0].ndim - len(self.kernel)
        kernel, stride, dilation = (
            (1,) * outer + sizes for sizes in (self.kernel, self.stride, self.dilation)
        )
        edges = [(0, 0)] * outer + self.edges
        return lax.reduce_window(
            operands, identities, combine, kernel, stride, edges, window_dilation=dilation
        )

    def counts(self, shape: Sizes, with_padding: bool) -> Any:
        counts = np.ones((), int)
        for axis, count in enumerate(shape[-len(self.kernel) :]):
            starts = np.arange(count) * self.stride[axis] - self.padding[axis]
            margin = self.padding[axis] * with_padding
            ends = np.minimum(starts + self.kernel[axis], self.lengths[axis] + margin)
            counts = np.multiply.outer(counts, ends - np.maximum(starts, -margin))
        return counts if np.ptp(counts) else counts.flat[0]


def _average_pool(
    rank: int,
    x: Array,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes | int = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    windows = _Windows(rank, x, ceil_mode, kernel, stride or kernel, padding, 1)
    sums = windows.reduce(x, np.zeros((), x.dtype), lax.add)
    counts = jnp.asarray(divisor_override or windows.counts(sums.shape, count_include_pad), x.dtype)
    return _divide(sums, counts, None if _is_inexact(x) else "trunc")


def _max_pool(
    rank: int,
    x: Array,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes | int = 0,
    dilation: Sizes | int = 1,
    ceil_mode: bool = False,
) -> tuple[Array, Array]:
    def winner(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        """The last NaN, or else the first of the largest."""
        is_larger = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        wins = is_larger | ((a[0] != a[0]) & ((b[0] == b[0]) | (a[1] > b[1])))
        return lax.select(wins, a[0], b[0]), lax.select(wins, a[1], b[1])

    windows = _Windows(rank, x, ceil_mode, kernel, stride or kernel, padding, dilation)
    places = lax.iota(jnp.int32, math.prod(windows.lengths)).reshape(windows.lengths)
    identities = _extreme(x.dtype, False), _extreme(jnp.int32, True)
    _, indices = windows.reduce((x, jnp.broadcast_to(places, x.shape)), identities, winner)
    return windows.reduce(x, identities[0], lax.max), indices


def _resize(method: str, x: Array, size: Sizes, align_corners: bool, *scales: Any) -> Array:
    pairs = zip(scales, x.shape[-2:], size, strict=False)
    if align_corners or not _is_inexact(x) or any(s and s * old != new for s, old, new in pairs):
        raise NotImplementedError("antialiasing takes floats, whole sizes and no align_corners")
    return jax.image.resize(x, (*x.shape[:-2], *size), method)


@lowers("_fft_c2r")
def _real_from_spectrum(x: Array, dim: Sizes, normalization: int, last_dim_size: int) -> Array:
    sizes = [*(x.shape[axis] for axis in dim[:-1]), last_dim_size]
    return jnp.fft.irfftn(x, sizes, dim, ("forward", "ortho", "backward")[normalization])


@lowers("cholesky_solve")
def _cholesky_solve(b: Array, factor: Array, upper: bool = False) -> Array:
    lower = factor.mT.conj() if upper else factor
    half = jax.scipy.linalg.solve_triangular(lower, b, lower=True)
    return jax.scipy.linalg.solve_triangular(lower, half, "C", lower=True)


@lowers("_linalg_solve_ex")
def _solve(a: Array, b: Array, *, left: bool = True, check_errors: bool = False) -> Any:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return jnp.linalg.solve(a, b[..., None])[..., 0], None, None, None
    return jnp.linalg.solve(a, b) if left else jnp.linalg.solve(a.mT, b.mT).mT, None, None, None


@lowers("linalg_lu_solve")
def _lu_solve(lu: Array, pivots: Array, b: Array, left: bool = True, adjoint: bool = False) -> Any:
    if not left:
        return _lu_solve(lu, pivots, b.mT.conj(), adjoint=not adjoint).mT.conj()
    solve = partial(jax.scipy.linalg.lu_solve, trans=2 * adjoint)
    each = jnp.vectorize(lambda *x: solve(x[:2], x[2]), signature="(n,n),(n),(n,k)->(n,k)")
    return each(lu, pivots - 1, b)


@lowers("linalg_lu_factor_ex")
def _lu_factor(a: Array, *, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot:
        raise NotImplementedError("it always pivots")
    lu, pivots, _ = lax.linalg.lu(a)
    return lu, pivots + 1, None


# The caller converts each result to its type. None is a result that is refused if it is used.
LOWERINGS |= {
    "_to_copy": lambda x, **_: x,
    "copy": lambda x, src, non_blocking=False: jnp.broadcast_to(src, x.shape),
    "full": lambda size, value, *, dtype: jnp.full(size, np.array(value).astype(dtype)),
    "full_like": lambda x, value, *, dtype: LOWERINGS["full"](x.shape, value, dtype=dtype),
    "scalar_tensor": lambda value, *, dtype: LOWERINGS["full"]((), value, dtype=dtype),
    "complex": lambda real, imag: lax.complex(*jnp.broadcast_arrays(real, imag)),
    "add": lambda x, y, alpha=1: jnp.add(x, _scaled(y, alpha)),
    "sub": lambda x, y, alpha=1: jnp.subtract(x, _scaled(y, alpha)),
    "mul": jnp.multiply,
    "neg": jnp.negative,
    "fmod": jnp.fmod,
    "exp2": partial(jnp.power, 2),
    "sign": lambda x: (x > 0).astype(jnp.int8) - (x < 0),
    "addmm": partial(_add_product, jnp.matmul),
    "addmv": partial(_add_product, jnp.matmul),
    "addbmm": partial(_add_product, partial(jnp.einsum, "bik,bkj->ij")),
    **{f.__name__: partial(_reduce, f) for f in (jnp.sum, jnp.prod, jnp.mean)},
    "amax": partial(_reduce, jnp.max),
    "amin": partial(_reduce, jnp.min),
    "any": lambda x, dim=None, keepdim=False: (
        x != 0 if dim == [] else _reduce(jnp.any, x, dim, keepdim)
    ),
    "var": lambda *args, **keywords: _moments(*args, **keywords)[0],
    "cumsum": partial(_along, jnp.cumsum),
    "cumprod": partial(_along, jnp.cumprod),
    "logcumsumexp": partial(_along, lax.cumlogsumexp),
    "cummax": partial(_along, partial(_running_extreme, lax.cummax)),
    "cummin": partial(_along, partial(_running_extreme, lax.cummin)),
    "sort": lambda x, dim=-1, descending=False, stable=True: _along(_sorted, x, dim, descending),
    "kthvalue": lambda x, k, dim=-1, keepdim=False: _ranked(lambda *_: k - 1, x, dim, keepdim),
    "median": partial(
        _ranked, lambda size, numbers: jnp.where(numbers < size, numbers, (size - 1) // 2)
    ),
    "nanmedian": partial(_ranked, lambda _, numbers: jnp.maximum(numbers - 1, 0) // 2),
    "bucketize": lambda x, boundaries, **keywords: _search(boundaries, x, **keywords),
    "scatter_add": partial(_scatter, reduce="add"),
    "index_select": lambda x, dim, at: jnp.take(x, at.ravel(), dim) if x.ndim else x,
    "avg_pool2d": partial(_average_pool, 2),
    "avg_pool3d": partial(_average_pool, 3),
    "max_pool2d_with_indices": partial(_max_pool, 2),
    "max_pool3d_with_indices": partial(_max_pool, 3),
    "_upsample_bilinear2d_aa": partial(_resize, "bilinear"),
    "_upsample_bicubic2d_aa": partial(_resize, "bicubic"),
    "cholesky_inverse": lambda x, upper=False: _cholesky_solve(
        jnp.eye(x.shape[-1], dtype=x.dtype), x, upper
    ),
    "linalg_cholesky_ex": lambda x, upper=False, **_: (
        jax.scipy.linalg.cholesky(x, not upper),
        None,
    ),
    "linalg_inv_ex": lambda x, **_: (jnp.linalg.inv(x), None),
}
