"""Solvers and factorisations, from the compiler's own, which go by LAPACK's names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import hlo
from ..hlo import Value
from ..table import decomposes, lowers
from ..text import Type, quoted
from ..tracer import on_values
from .control import repeat, repeat_while


def _lapack(
    names: str, operands: Sequence[Value], results: Sequence[Any], **letters: str
) -> list[Value]:
    """`names` are the routine's for real and for complex numbers."""
    name = names.split()[operands[0].dtype.is_complex]
    config = ", ".join(f"{key} = {ord(letter)} : ui8" for key, letter in letters.items())
    attributes = {
        "call_target_name": quoted(f"lapack_{name}_ffi"),
        "mhlo.backend_config": f"{{{config}}}",
    }
    return hlo.emit_many("custom_call", operands, results, **attributes)


def _status(a: Value) -> Type:
    return Type(a.shape[:-2], torch.int32)


def _eye(like: Tensor, rows: int, columns: int) -> Tensor:
    eye = torch.eye(rows, columns, dtype=like.dtype, device=like.device)
    return eye.expand(*like.shape[:-2], rows, columns)


@decomposes("linalg_solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    def solve(a: Value, b: Value) -> Value:
        flags = {"left_side": left, "lower": not upper, "unit_diagonal": unitriangular}
        spelled = {key: str(flag).lower() for key, flag in flags.items()}
        return hlo.emit(
            "triangular_solve",
            [a, b],
            b,
            transpose_a="#stablehlo<transpose NO_TRANSPOSE>",
            **spelled,
        )

    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return on_values(solve, *(x.expand(*batch, -1, -1) for x in (a, b)))


@decomposes("triangular_solve")
def solve_and_copy(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    solved = solve_triangular(a.mT if transpose else a, b, upper != transpose, True, unitriangular)
    return solved, a


@decomposes("linalg_cholesky_ex")
def cholesky_with_status(a: Tensor, upper: bool = False, check_errors: bool = False) -> Any:
    def factorise(a: Value) -> Value:
        return hlo.emit("cholesky", [a], a, lower=str(not upper).lower())

    factor = on_values(factorise, a)
    return factor, factor[..., :1, :1].isnan().any((-2, -1))


@decomposes("cholesky")
def cholesky(a: Tensor, upper: bool = False) -> Any:
    return cholesky_with_status(a, upper)[0]


@decomposes("cholesky_solve _cholesky_solve_helper")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Any:
    lower = factor.mH if upper else factor
    return solve_triangular(lower.mH, solve_triangular(lower, b, upper=False), upper=True)


@decomposes("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Any:
    return cholesky_solve(_eye(factor, *factor.shape[-2:]), factor, upper)


@lowers("linalg_lu_factor_ex")
def lu_factor(out: Any, a: Value, pivot: bool = True, check_errors: bool = False) -> Any:
    return _lapack("sgetrf cgetrf", [a], out) if a.size else (0, 0, 0)


def _row_order(pivots: Tensor, rows: int) -> Tensor:
    """Row i of L @ U is row `order[i]` of the matrix."""
    places = torch.arange(rows, dtype=torch.int32, device=pivots.device)

    def swap(step: Tensor, order: Tensor) -> list[Tensor]:
        other = pivots.index_select(-1, step[None]) - 1
        sources = torch.where(places == step, other, torch.where(places == other, step, places))
        return [order.gather(-1, sources.long())]

    start = places.expand(*pivots.shape[:-1], rows)
    return (repeat(pivots.shape[-1], swap, [start])[0] if pivots.numel() else start).long()


@decomposes("lu_unpack")
def lu_unpack(
    lu: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Any:
    rows, inner = lu.shape[-2], min(lu.shape[-2:])
    places = torch.arange(rows, device=lu.device)
    permutation = _row_order(pivots, rows).unsqueeze(-2) == places[:, None]
    return permutation, lu[..., :inner].tril(-1) + _eye(lu, rows, inner), lu[..., :inner, :].triu()


@decomposes("linalg_lu")
def lu(a: Tensor, pivot: bool = True) -> Any:
    return lu_unpack(*torch.linalg.lu_factor_ex(a)[:2])


@decomposes("linalg_lu_solve")
def lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, left: bool = True, adjoint: bool = False
) -> Any:
    if not left:
        return lu_solve(lu, pivots, b.mH, True, not adjoint).mH
    order, b = torch.broadcast_tensors(_row_order(pivots, lu.shape[-1])[..., None], b)
    if adjoint:
        x = solve_triangular(
            lu.mH, solve_triangular(lu.mH, b, upper=False), True, unitriangular=True
        )
        return x.scatter(-2, order, x)
    x = solve_triangular(lu, b.gather(-2, order), upper=False, unitriangular=True)
    return solve_triangular(lu, x, upper=True)


@decomposes("_linalg_solve_ex")
def solve(a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False) -> Any:
    lu, pivots, status = torch.linalg.lu_factor_ex(a)
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    x = lu_solve(lu, pivots, b[..., None] if is_vector else b, left) if b.numel() else None
    return x, lu, pivots, status


@decomposes("linalg_inv_ex")
def inverse(a: Tensor, check_errors: bool = False) -> Any:
    x, _, _, status = solve(a, _eye(a, *a.shape[-2:]))
    return x, status


def _signed_diagonal(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    lu, pivots, _ = torch.linalg.lu_factor_ex(a)
    is_swap = pivots != torch.arange(1, a.shape[-1] + 1, device=a.device)
    diagonal = lu.diagonal(0, -2, -1)
    return torch.where(is_swap, -diagonal, diagonal), lu, pivots


@decomposes("_linalg_det")
def determinant(a: Tensor) -> Any:
    diagonal, *factors = _signed_diagonal(a)
    return diagonal.prod(-1), *factors


@decomposes("_linalg_slogdet")
def log_determinant(a: Tensor) -> Any:
    diagonal, *factors = _signed_diagonal(a)
    return diagonal.sgn().prod(-1), diagonal.abs().log().sum(-1), *factors


@lowers("geqrf")
def reflectors(out: Any, a: Value) -> Any:
    return _lapack("sgeqrf cgeqrf", [a], out)


@lowers("linalg_householder_product")
def product_of_reflectors(out: Any, a: Value, tau: Value) -> Any:
    if not tau.size:
        return hlo.iota(a.shape, -2).equals(hlo.iota(a.shape, -1))
    return _lapack("sorgqr cungqr", [a, tau], [out])


def _orthogonal(a: Tensor, tau: Tensor, columns: int) -> Any:
    return torch.linalg.householder_product(
        torch.nn.functional.pad(a, (0, columns - a.shape[-1])), tau
    )


@decomposes("linalg_qr")
def qr(a: Tensor, mode: str = "reduced") -> Any:
    packed, tau = torch.geqrf(a)
    inner = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    return _orthogonal(packed, tau, inner), packed[..., :inner, :].triu()


@decomposes("ormqr")
def apply_reflectors(
    a: Tensor, tau: Tensor, x: Tensor, left: bool = True, transpose: bool = False
) -> Any:
    q = _orthogonal(a, tau, a.shape[-2])
    q = q.mH if transpose else q
    return q @ x if left else x @ q


@lowers("_linalg_eigh")
def eigh(out: Any, a: Value, UPLO: str = "L", compute_v: bool = True) -> Any:
    letters = {"mode": "V" if compute_v else "N", "uplo": UPLO.upper()}
    vectors, values, _ = _lapack("ssyevd cheevd", [a], [a, out[0], _status(a)], **letters)
    return values, vectors


@lowers("_linalg_svd")
def svd(
    out: Any, a: Value, full_matrices: bool = False, compute_uv: bool = True, driver: Any = None
) -> Any:
    if not a.size:
        return [
            hlo.iota(x.shape, -2).equals(hlo.iota(x.shape, -1)) if x.numel() else 0 for x in out
        ]
    (*batch, rows, columns), mode = (
        a.shape,
        "N" if not compute_uv else "A" if full_matrices else "S",
    )
    squares = [Type((*batch, size, size), a.dtype) for size in (rows, columns)]
    u, vh = (out[0], out[2]) if compute_uv else squares
    _, values, left, right, _ = _lapack(
        "sgesdd cgesdd", [a], [a, out[1], u, vh, _status(a)], mode=mode
    )
    return left, values, right


@decomposes("linalg_pinv")
def pseudo_inverse(a: Tensor, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Any:
    if hermitian:
        values, u = torch.linalg.eigh(a)
        vh = u.mH
    else:
        u, values, vh = torch.linalg.svd(a, full_matrices=False)
    atol = torch.as_tensor(0.0 if atol is None else atol, device=a.device)
    usual = torch.where(atol > 0, 0, torch.finfo(values.dtype).eps * max(a.shape[-2:]))
    rtol = usual if rtol is None else torch.as_tensor(rtol, device=a.device)
    least = torch.maximum(atol[..., None], rtol[..., None] * values.abs().amax(-1, keepdim=True))
    return vh.mH * torch.where(values.abs() > least, 1 / values, 0).unsqueeze(-2) @ u.mH


@decomposes("linalg_matrix_exp")
def matrix_exponential(a: Tensor) -> Any:
    """Halves the matrix until its norm is 1, sums twelve terms of the series, and squares back."""
    wide, eye = a.to(hlo.working_type(a.dtype)), _eye(a, *a.shape[-2:])
    halvings = wide.abs().sum(-2, keepdim=True).amax(-1, keepdim=True).log2().ceil().clamp(min=0)
    small, total = wide * torch.exp2(-halvings), eye
    for order in range(12, 0, -1):
        total = eye + small @ total.to(wide.dtype) / order
    state = [torch.zeros((), device=a.device), total]
    return repeat_while(
        lambda done, _: (done < halvings.clamp(max=128)).any(),
        lambda done, x: [done + 1, torch.where(done < halvings, x @ x, x)],
        state,
    )[1]
