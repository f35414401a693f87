"""LU, eigenvalues and singular values, by LAPACK's names, against scipy and their definitions."""

import numpy as np
import pytest
import scipy.linalg
from harness import module, refusal, run, tensor_type, typed


def call(target, operands, results, **letters):
    """`results` are shapes and element types."""
    config = ", ".join(f"{name} = {ord(letter)} : ui8" for name, letter in letters.items())
    ins, outs = list(map(tensor_type, operands)), [typed(*result) for result in results]
    body = (
        f"%r:{len(outs)} = stablehlo.custom_call @lapack_{target}_ffi"
        f"({', '.join(f'%arg{i}' for i in range(len(ins)))}) {{mhlo.backend_config = {{{config}}}}}"
        f" : ({', '.join(ins)}) -> ({', '.join(outs)})"
    )
    return module(body, ins, {f"%r#{i}": out for i, out in enumerate(outs)})


def matrices(letter, *shape):
    real, imaginary = np.random.default_rng(sum(shape)).normal(size=(2, *shape))
    if letter == "s":
        return real.astype(np.float32), "f32"
    return (real + 1j * imaginary).astype(np.complex64), "complex<f32>"


def adjoint(a):
    return np.conj(np.swapaxes(a, -1, -2))


def assert_near(got, wanted, tolerance=3e-6):
    """Relative to each matrix's or vector's largest element."""
    for one, other in zip(got, np.broadcast_to(wanted, got.shape), strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * np.abs(other).max())


@pytest.mark.parametrize(
    ("letter", "rows", "columns"), [("s", 69, 67), ("s", 3, 7), ("s", 1, 1), ("c", 6, 4)]
)
def test_lu_pivots_as_lapack_does(letter, rows, columns):
    a, element = matrices(letter, 2, rows, columns)
    count = min(rows, columns)
    a[1, :, count // 2] = 0
    results = [(a.shape, element), ((2, count), "i32"), ((2,), "i32")]
    factors, pivots, status = run(call(f"{letter}getrf", [a], results), a)
    wanted = [getattr(scipy.linalg.lapack, f"{letter}getrf")(matrix) for matrix in a]
    np.testing.assert_array_equal(pivots, [each[1] + 1 for each in wanted])
    np.testing.assert_array_equal(status, [0, count // 2 + 1])
    assert_near(factors, np.array([each[0] for each in wanted]), 3e-5)


@pytest.mark.parametrize(
    ("letter", "order", "uplo"), [("s", 21, "L"), ("s", 1, "L"), ("c", 4, "U")]
)
def test_eigenpairs_come_from_one_triangle(letter, order, uplo):
    a, element = matrices(letter, 6, order, order)
    a = a + adjoint(a)
    a[1], a[2], a[3], a[4], a[5] = a[1] * 1e30, a[2] * 1e-30, 1, 0, np.nan
    unread = np.triu(np.ones(a.shape, bool), 1)
    given = np.where(unread if uplo == "L" else adjoint(unread), np.nan, a).astype(a.dtype)
    results = [(a.shape, element), ((6, order), "f32"), ((6,), "i32")]
    target = {"s": "ssyevd", "c": "cheevd"}[letter]
    vectors, values, status = run(call(target, [a], results, mode="V", uplo=uplo), given)
    assert list(status != 0) == [False] * 5 + [True]
    assert np.isnan(values[5]).all() and np.isnan(vectors[5]).all()
    a, vectors, values = a[:5].astype(complex), vectors[:5].astype(complex), values[:5]
    assert_near(values, np.linalg.eigvalsh(a))
    assert_near(adjoint(vectors) @ vectors, np.eye(order))
    assert_near(vectors * values[:, None] @ adjoint(vectors), a)


@pytest.mark.parametrize(
    ("letter", "rows", "columns", "mode"),
    [("s", 19, 12, "A"), ("s", 5, 9, "S"), ("s", 7, 7, "N"), ("s", 4, 1, "S"), ("c", 3, 5, "A")],
)
def test_singular_vectors_are_orthonormal_at_any_rank(letter, rows, columns, mode):
    a, element = matrices(letter, 5, rows, columns)
    a[1], a[2], a[3], a[4] = a[1] * 1e30, a[2] * np.logspace(-20, -32, columns), 1, 0
    count = min(rows, columns)
    left, right = (count, count) if mode == "S" else (rows, columns)
    results = [(a.shape, element), ((5, count), "f32"), ((5, rows, left), element)]
    results += [((5, right, columns), element), ((5,), "i32")]
    _, values, u, vh, status = run(call(f"{letter}gesdd", [a], results, mode=mode), a)
    assert not status.any()
    assert_near(values, np.linalg.svd(a.astype(complex), compute_uv=False))
    if mode != "N":
        assert_near(adjoint(u) @ u, np.eye(left))
        assert_near(vh @ adjoint(vh), np.eye(right))
        assert_near(u[..., :count] * values[:, None] @ vh[:, :count], a)


def test_cholesky_reports_a_matrix_that_is_not_positive_definite():
    a = np.array([[[4, 2], [2, 5]], [[1, 2], [2, 1]]], np.float32)
    factor, status = run(call("spotrf", [a], [(a.shape, "f32"), ((2,), "i32")], uplo="U"), a)
    np.testing.assert_allclose(factor[0], [[2, 1], [0, 2]], rtol=1e-6)
    assert list(status != 0) == [False, True]


def test_a_mode_that_overwrites_the_matrix_is_refused():
    a = np.eye(2, dtype=np.float32)
    assert "ASN" in refusal(call("sgesdd", [a], [(a.shape, "f32")], mode="O"), a)
