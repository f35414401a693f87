"""PyTorch modules, against PyTorch's own results."""

import copy
import os
import re
import subprocess
import sys

import pytest
import tonga
from samples import ROOT
from test_process import ENVIRONMENT
from tonga.testing import assert_matches

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def in_fresh_process(script):
    """What one test imports must not mend another."""
    subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, check=True)


def test_the_manual_s_examples():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)
    in_fresh_process("".join(blocks))


def test_a_hugging_face_model():
    in_fresh_process("""
import torch, tonga, transformers
torch.manual_seed(0)
config = transformers.GPT2Config(
    vocab_size=96, n_positions=16, n_embd=32, n_layer=2, n_head=2, use_cache=False
)
model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.randint(96, (2, 9))
tonga.testing.assert_matches(tonga.compile(model, ids)(ids).logits, model(ids).logits)
""")


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def masked_columns(x):
    y = x.clone()
    y[:, x[0] > 0] = -1.0
    return y


def positions(x):
    steps = torch.arange(12).view(3, 4).t()
    before = (
        steps[torch.tensor([3, 1]), 1:] * 2 - 5,
        steps.cumsum(1),
        steps.diff() == 4,
        steps * 2**40,
    )
    steps[1] += x
    return *before, steps + 1


def attention_under(edge):
    mask = lambda: torch.arange(5)[:, None] + edge >= torch.arange(5)  # noqa: E731
    return lambda x: nn.functional.scaled_dot_product_attention(x, x, x, mask())


CORNERS = {
    "positions": lambda: (positions, torch.tensor([7, 0, -3])),
    "zeta_poles": lambda: (lambda x: torch.special.zeta(x + 6, x), torch.arange(-4, 3)),
    "causal_mask": lambda: (attention_under(0), torch.randn(2, 5, 4)),
    "nearly_causal_mask": lambda: (attention_under(1), torch.randn(2, 5, 4)),
    "transposed_groups": lambda: (nn.ConvTranspose2d(4, 6, 2, 2, groups=2), torch.randn(1, 4, 5, 5)),
    "ceil_mode": lambda: (nn.AvgPool2d(2, 2, ceil_mode=True), torch.randn(1, 3, 7, 7)),
    "wide_sum": lambda: (lambda x: x.cumsum(0), torch.full((6,), 200, dtype=torch.uint8)),
    "truncation": lambda: (lambda x: x.div(3, rounding_mode="trunc"), torch.randint(2**30, (9,))),
    "smallest": lambda: (lambda x: x.topk(3, largest=False)[0], torch.arange(12, dtype=torch.uint8)),
    "lstm": lambda: (nn.LSTM(6, 8), torch.randn(3, 2, 6)),
    "masked_columns": lambda: (masked_columns, torch.randn(6, 9)),
}  # fmt: skip


@pytest.mark.parametrize("name", CORNERS)
def test_an_op_follows_pytorch_in_a_corner(name):
    function, x = CORNERS[name]()
    model = Calling(function).eval()
    torch.testing.assert_close(tonga.compile(model, x)(x), model(x))


def doubled_until_large(x):
    return torch.while_loop(lambda y: y.abs().sum() < 100, lambda y: (y * 2,), (x,))[0]


CONTROL = {
    "cond": lambda x: torch.cond(x.sum() > 0, lambda y: y.exp(), lambda y: y @ y, (x,)),
    "while_loop": doubled_until_large,
}


@pytest.mark.parametrize("name", CONTROL)
def test_data_decides_a_branch_or_a_loop_on_the_device(name):
    model, x = Calling(CONTROL[name]), torch.rand(4, 4)
    program = tonga.compile(model, x)
    for given in (x, x * -9):
        assert_matches(program(given), model(given))


def int4_operands(columns, dtype):
    packed = torch._convert_weight_to_int4pack_for_cpu(torch.randint(16, (columns, 64)).int(), 1)
    return torch.randn(5, 64, dtype=dtype), packed, 32, torch.rand(2, columns, 2, dtype=dtype) / 4


def int8(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def fp8(*shape):
    return torch.randn(shape).to(torch.float8_e4m3fn)


QUANTISED = {
    "int4": lambda: (torch._weight_int4pack_mm_for_cpu, *int4_operands(144, torch.float32)),
    "int4_narrow": lambda: (torch._weight_int4pack_mm_for_cpu, *int4_operands(16, torch.bfloat16)),
    "int8": lambda: (torch._weight_int8pack_mm, torch.randn(5, 64), int8(24, 64), torch.rand(24)),
    "int_mm": lambda: (torch._int_mm, int8(24, 2048), int8(2048, 16)),
    "scaled_mm": lambda: (lambda *x: torch._scaled_mm(*x, out_dtype=torch.float32), fp8(16, 32), fp8(48, 32).t(), torch.tensor(0.5), torch.tensor(3.0)),
    "fake": lambda: (torch.fake_quantize_per_tensor_affine, torch.randn(9, 7), 0.02, 3, -128, 127),
    "fake_channels": lambda: (torch.fake_quantize_per_channel_affine, torch.randn(9, 7), torch.rand(7) / 8, torch.arange(7).int(), 1, 0, 15),
}  # fmt: skip


@pytest.mark.parametrize("name", QUANTISED)
def test_a_quantised_op(name):
    function, *args = QUANTISED[name]()
    assert_matches(tonga.compile(Calling(function), *args)(*args), function(*args))


def test_random_numbers_follow_pytorch_s_seed():
    x = torch.ones(64, 256)
    program = tonga.compile(
        Calling(lambda x: (torch.dropout(x, 0.25, True), torch.randn_like(x))), x
    )
    torch.manual_seed(1)
    (dropped, normal), later = program(x), program(x)
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert [dropped.mean(), normal.mean(), normal.std()] == pytest.approx([1, 0, 1], abs=0.03)
    assert not torch.equal(later[0], dropped)
    torch.manual_seed(1)
    assert torch.equal(program(x)[0], dropped)


def test_a_refusal_names_the_op_and_the_line():
    with pytest.raises(tonga.UnsupportedError, match=r"test_torch\.py:\d+.*nonzero"):
        tonga.compile(Calling(lambda x: x.nonzero()), torch.ones(4))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 16), nn.Linear(16, 50)
        self.head.weight = self.embed.weight
        self.offset = torch.randn(50)

    def forward(self, ids, *, scale, mask):
        logits = self.head(self.embed(ids)) * scale + self.offset
        return {"logits": logits, "best": logits.argmax(-1) * mask + 2**40, "none": None}


def test_keywords_constants_and_wide_integers():
    model, ids = Tagger(), torch.randint(50, (2, 7))
    program = tonga.compile(model, ids, kwargs={"scale": 2, "mask": ids > 9}, check_hazards=True)
    got = program(ids, mask=ids > 20, scale=2)
    assert got["best"].dtype == torch.int64
    assert_matches(got, model(ids, mask=ids > 20, scale=2))
    assert any("test_torch.py:" in (op.source or "") for op in program.estimate().ops)
    with pytest.raises(tonga.InputError, match="was 2 when it was compiled"):
        program(ids, mask=ids > 20, scale=3)
    with pytest.raises(tonga.InputError, match="the program takes"):
        program(ids)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weights_are_inputs_that_follow_the_module(dtype):
    model, x = nn.Linear(24, 8, dtype=dtype), torch.randn(5, 24, dtype=dtype)
    program = tonga.compile(model, x)
    assert [spec.shape for spec in program.inputs] == [(8, 24), (8,), (5, 24)]
    nn.init.normal_(model.weight)
    assert program(x).dtype == dtype
    assert_matches(program(x), model(x))


def test_buffers_that_the_module_changes_are_stored():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
    reference, x = copy.deepcopy(model), torch.randn(2, 3, 9, 9)
    program = tonga.compile(torch.export.export(model, (x,)))
    for _ in range(2):
        assert_matches(program(x), reference(x))
    assert_matches(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_with_tied_weights(strict):
    model, ids = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 50)), torch.randint(50, (2, 7))
    model[1].weight = model[0].weight
    assert_matches(
        tonga.compile(torch.export.export(model, (ids,), strict=strict))(ids), model(ids)
    )


def test_a_transformer_layer():
    model = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True).eval()
    x = torch.randn(2, 9, 32)
    outputs, report = tonga.compile(model, x).run(x.numpy())
    assert_matches(outputs, model(x))
    assert any(op.name.startswith("linear1/dot") for op in report.ops)
    assert not any("test_torch.py" in (op.source or "") for op in report.ops)


def test_weights_on_the_meta_device_serve_for_an_estimate():
    with torch.device("meta"):
        program = tonga.compile(nn.Linear(8192, 8192, bias=False), torch.empty(128, 8192))
    assert program.estimate().flops == 2 * 128 * 8192**2
    with pytest.raises(tonga.InputError, match="meta"):
        program(torch.zeros(128, 8192))


def test_dynamic_shapes_are_refused():
    dynamic = [{0: torch.export.Dim("batch")}]
    exported = torch.export.export(nn.ReLU(), (torch.ones(4, 2),), dynamic_shapes=dynamic)
    with pytest.raises(tonga.UnsupportedError, match="static"):
        tonga.compile(exported)


@pytest.mark.skipif(not os.environ.get("TONGA_TEST_PRETRAINED"), reason="downloads 650 MB")
@pytest.mark.parametrize(("name", "unit"), [("gpt2", "tokens/s"), ("resnet50", "images/s")])
def test_a_pretrained_model_agrees_with_pytorch(name, unit):
    command = [sys.executable, ROOT / "examples" / "pretrained" / f"{name}.py"]
    output = subprocess.check_output(command, env=ENVIRONMENT, text=True)
    assert "PyTorch gives the same" in output and output.count(unit) >= 4
