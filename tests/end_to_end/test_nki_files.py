"""Kernel files as their authors keep them: in packages, and among their own tests."""

import numpy as np
import pytest
from harness import estimate, refusal, run
from nki_kernels import kernel

X = np.arange(32 * 8, dtype=np.float32).reshape(32, 8)
SCALED = kernel("x, by", "return stored(nl.multiply(nl.load(x), by))")


def test_a_kernel_in_a_package_reaches_one_module_by_every_name(tmp_path):
    files = {
        "library/__init__.py": "",
        "library/utils/sizes.py": "from .base import ONE\nclass Three:\n  by = 3 * ONE\n",
        "library/utils/base.py": "ONE = 1\n",
        "library/core/scale.py": "from ..utils.sizes import Three\nfrom ..utils import base\n"
        "import library.utils.sizes as sizes\nassert sizes.Three is Three\n"
        + kernel("x", "return stored(nl.multiply(nl.load(x), Three.by + base.ONE))"),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    np.testing.assert_array_equal(run(tmp_path / "library/core/scale.py", X)[0], 4 * X)


def test_a_missing_relative_module_is_named():
    assert "No module named '.absent'" in refusal("from .absent import a\n" + SCALED, X)


def test_the_file_s_own_call_gives_the_arguments():
    test = (
        "import numpy as np\ny = nki.simulate(kernel)(np.ones((4, 2), np.float32), 5)\nassert 0\n"
    )
    np.testing.assert_array_equal(run(SCALED + test, X)[0], 5 * X)
    np.testing.assert_array_equal(run(SCALED + test, X, flags=["--arg", "by=2"])[0], 2 * X)
    assert estimate(SCALED + test) != estimate(SCALED + test, ["--shapes", "f32[128,2048]"])


def test_the_file_s_own_call_may_fill_a_starred_parameter():
    body = "return stored(nl.multiply(nl.add(nl.load(x), sum(terms)), scale))"
    call = "import numpy as np\nkernel(np.ones((4, 2), np.float32), 2, 3)\n"
    text = kernel("x, *terms, scale=1", body) + call
    np.testing.assert_array_equal(run(text, X)[0], X + 5)
    assert "has no room for 3 arguments" in refusal(kernel("x, y", "return x") + call, X)


def test_a_framework_may_wrap_and_call_the_kernel():
    wrapper = """
import torch
class Scale(torch.autograd.Function):
    @torch.no_grad()
    def forward(context, x: torch.Tensor | None): ...
with torch.no_grad():
    print(kernel(torch.rand(3).to("xla") * 2, by=3).cpu())
"""
    np.testing.assert_array_equal(run(SCALED + wrapper, X)[0], 3 * X)


@pytest.mark.parametrize("use", ["torch.pi", "2 if torch.cuda.is_available() else 3"])
def test_a_framework_s_values_are_never_guessed(use):
    text = "import torch\n" + kernel("x", f"return stored(nl.multiply(nl.load(x), {use}))")
    assert "is not available while Tonga reads this file" in refusal(text, X)


@pytest.mark.parametrize("trips", [0, 3])
def test_structured_loops_run_as_often_as_a_register_says(trips):
    body = """
        total, left = nl.zeros((32, 1), nl.float32), nl.load(count)
        def add_column(i):
            column = nl.load(x.ap([[8, 32], [1, 1]], scalar_offset=i, indirect_dim=1))
            nisa.tensor_tensor(total, total, column, nl.add)
        def double(_):
            nisa.tensor_scalar(total, total, nl.multiply, 2)
            nisa.tensor_scalar(left, left, nl.subtract, 1)
            return nisa.register_alloc(left)
        nl.fori_loop(0, nisa.register_alloc(left), add_column)
        nl.while_loop(nisa.register_alloc(left), double)
        return stored(total)
    """
    (total,) = run(kernel("x, count", body), X, np.full((1, 1), trips, np.int32))
    np.testing.assert_array_equal(total[:, 0], X[:, :trips].sum(1) * 2**trips)


def test_rand_is_uniform_and_dropout_keeps_its_share():
    body = """
        nl.random_seed(7)
        kept = nl.dropout(nl.ones((128, 64), nl.float32), 0.25)
        return stored(nl.rand((128, 64), nl.bfloat16)), stored(kept)
    """
    values, kept = run(kernel("x", body), X)
    assert 0 <= values.min() < values.max() < 1
    np.testing.assert_allclose([values.mean(), kept.mean()], [0.5, 0.75], atol=0.02)


ADDING = """
    ones, total = nl.ones((32, 32), nl.float32), nl.full((32, 8), {}, nl.float32, nl.psum)
    for _ in range(3):
        nisa.nc_matmul(total, ones, nl.load(x), accumulate=True)
    return stored(total)
"""


def test_only_trn3_s_matmuls_may_add_to_a_fill():
    (result,) = run(kernel("x", ADDING.format(1)), X, flags=["--target", "trn3"])
    np.testing.assert_array_equal(result[0], 3 * X.sum(0) + 1)
    assert "can add only to what a matmul wrote" in refusal(kernel("x", ADDING.format(0)), X)


def test_a_kernel_can_probe_for_calls():
    probe = "by = 2 + hasattr(nl, 'novel') + hasattr(nisa, 'novel') + hasattr(nisa, 'topk')\n"
    text = kernel("x", probe + "return stored(nl.multiply(nl.load(x), by))")
    np.testing.assert_array_equal(run(text, X)[0], 3 * X)
