import numpy as np
import pytest
import tonga


def line_of(finding):
    with open(__file__) as file:
        return file.readlines()[int(finding["source"].split(":")[1]) - 1]


def test_jax_parts_where_a_cast_is_amplified():
    jax = pytest.importorskip("jax")

    def block(weights, x, target):
        y = jax.nn.softmax(x, -1) @ weights["w"]
        with jax.named_scope("loss"):
            return jax.numpy.tanh(1e3 * (y - target))

    x, w = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    arguments = {"w": w}, x, np.asarray(jax.nn.softmax(x, -1) @ w) + np.float32(1e-3)
    same = tonga.diff(block, *arguments, rtol=1e-2)
    assert same.json["parting"] is None
    assert same.json["probes"] > 6  # also those within the softmax

    cast = tonga.diff(block, *arguments, auto_cast="matmult")
    assert (cast.json["parting"]["op"], cast.json["parting"]["module"]) == ("sub", "loss")
    assert "y - target" in line_of(cast.json["parting"])
    assert cast.json["outputs_part"]
    assert str(cast).startswith("A: JAX on the CPU\nB: --target trn1 -O2 --auto-cast matmult")


def test_pytorch_names_the_module_that_overflows_and_keeps_its_buffers():
    torch = pytest.importorskip("torch")

    class Energy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            return (x * 1e6).sqrt() * self.calls

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU(inplace=True), Energy())
    x = torch.randn(8, 16)
    same = tonga.diff(model, x).json
    assert not same["outputs_part"] and same["parting"] is None and same["probes"] >= 5

    half = {"auto_cast": "all", "auto_cast_type": "fp16"}
    found = tonga.diff(model, x, **half).json
    assert (found["parting"]["op"], found["parting"]["module"]) == ("mul", "2")
    assert "x * 1e6" in line_of(found["configurations"][1]["first_infinity"])
    assert model[2].calls == 0
    assert not tonga.diff(model, x, keep_f32=["test_framework_diff.py:*"], **half).json[
        "outputs_part"
    ]


def test_text_has_no_framework():
    with pytest.raises(tonga.UsageError, match=r"Program\.diff"):
        tonga.diff("model.mlir")
