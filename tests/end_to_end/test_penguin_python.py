"""Penguin Python as neuronx-cc spells it, and as people write it by hand."""

import os

import numpy as np
import pytest
from harness import bf16, emit, refusal, round_bf16, run, tonga
from scipy import special

HEADER = """import neuronxcc.starfish.penguin.ir.ir as m0
import neuronxcc.starfish.penguin.ir.DebugInfo as m1
import neuronxcc.starfish.penguin.targets.tonga.APIndex as m2
import neuronxcc.starfish.penguin.targets.tonga.TongaInst as m3
import neuronxcc.starfish.penguin.targets.tonga.TongaISAInst as m4
import neuronxcc.starfish.penguin.targets.tonga.TongaTensor as m5
import numpy as np
v0 = m0.Function(id_=0, batch_ids=[], attrs=("model-type=memory-bound","mac-count=24",'hlo-metrics={"Traffic":96}'))
def weight_load(p):
  t = np.load(p)
  return t
import neuronxcc.starfish.support as m7
import neuronxcc.starfish.penguin.frontends.XlaFE as m8
import neuronxcc.starfish.penguin.ir.Dependency as m9
import scipy.special as m10
x = m0.Tensor(name="input0", shape=(4,6,), parent=v0, id=1, dtype="float32", view=m0.TensorView(shape=(4,6,), layout="NC", transpose=(0,1,)), attrs={'CrossPassTensor': ""})
v0.markInput(x)
"""
FIRST_LINE = HEADER.count("\n") + 1
X = np.random.default_rng(2).standard_normal((4, 6)).astype(np.float32)


def script(body):
    return f"{HEADER}{body.strip()}\nv0.markOutput(y)\nv0.id=9\nir=v0\n"


def result(*shape, dtype="float32"):
    return f"y = m0.Tensor(name='output0', shape={shape}, parent=v0, id=2, dtype='{dtype}', )\n"


def op(keywords, srcs="x"):
    location = 'm1.DebugLocation(tensor_op_name="_op.1", file="", line=0, column=0, hlo_id=3)'
    return f"m8.NeuronTensorOp(srcs=[{srcs}], dsts=[y], {keywords}, id=3, parent=v0, dl={location})"


WINDOWS = X.reshape(2, 2, 3, 2)
MAXIMA = WINDOWS.max((1, 3), keepdims=True)
SPELLINGS = {
    "dot": (result(4, 4) + op("xla_op='mhlo.dot', lhs_batching_dims=[], lhs_contract_dims=[1], rhs_batching_dims=[], rhs_contract_dims=[1]", "x, x"), X @ X.T),
    "transpose": (result(6, 4) + op("xla_op='mhlo.transpose', src_shape=(4,6,), permutation=(1,0,)"), X.T),
    "memcpy": (result(24) + "m0.OffloadedMemCpy(srcs=[x], dsts=[y], dtype='float32', id=3, parent=v0)", X.ravel()),
    "input_returned": ("y = x", X),
    "positional": ("y = m1.NeuronTensorOp(m1.NeuronTensorOp(x, np.abs, 'mhlo.unary'), x, np.add, 'mhlo.binary')", abs(X) + X),
    "positional_select": ("y = m1.NeuronTensorOp(m1.NeuronTensorOp(x, m0.SingleValueTensor(value=m7.dtype.static_cast(0.5, np.float32), dtype=np.float32), np.less, 'mhlo.binary'), x, m1.NeuronTensorOp(x, np.negative), np.select, 'mhlo.ternary')", np.where(X < 0.5, X, -X)),
    "op_as_text": (result(4, 6) + op("op='multiply'", "x, x"), X * X),
    "not_in_numpy": ("y = m8.NeuronTensorOp(m8.NeuronTensorOp(x, np.exp), np.rsqrt, 'mhlo.unary')", np.exp(-X / 2)),
    "in_penguin": (result(4, 6) + op("xla_op='mhlo.unary', op=m0.silu"), X * special.expit(X)),
    "in_scipy": (result(4, 6) + op("xla_op='mhlo.unary', op=m10.erf"), special.erf(X)),
    "convert": ("y = m1.NeuronTensorOp(x, dtype=m7.dtype.bfloat16)", round_bf16(X)),
    "iota": ("y = m1.NeuronTensorOp(m0.iota, iota_dim=1, shape=(2, 3), dtype='int32')", [[0, 1, 2]] * 2),
    "reduce_tagged_by_its_op": (result(4) + op("xla_op='maximum', op=np.maximum, reduce_dims=[1], init_value=1.0"), np.maximum(X.max(1), 1)),
    "reduce_window": (result(2, 3) + op("xla_op='mhlo.reduce_window', reduce_function=np.maximum, window_shape=(2, 2), stride=(2, 2), padding=(0, 0, 0, 0), use_init_operand=False"), MAXIMA.reshape(2, 3)),
    "select_and_scatter": ("s = m0.SingleValueTensor(shape=(2, 3), dtype='float32', value=2)\n" + result(4, 6) + op("xla_op='mhlo.select_and_scatter', window_shape=(2, 2), window_strides=(2, 2), padding=[(0, 0)] * 2, select_reduce_name='maximum', is_select_first=True, binary_op_name='add', init_val=1.0", "x, s"), 1 + 2 * (WINDOWS == MAXIMA).reshape(4, 6)),
    "sort": (result(4, 6) + op("xla_op='mhlo.sort', dimension=-1, is_stable=True, comparison_dir='gt'"), -np.sort(-X)),
    "softmax": (result(4, 6) + op("xla_op='mhlo.softmax'"), special.softmax(X, 1)),
    "chained_marks": ("y = m5.Tensor(name='t', shape=(4, 6), dtype='float32', layout='NC', attrs={})\nz = m8.NeuronTensorOp(x, np.square)\n" + op("op=np.tanh") + "\ny.add_dep_edge(m9.DependencyEdge(src=z, dst=y, idx_map=[], kind=m9.EdgeKind.ORDERED, predicates=[]))", np.tanh(X)),
    "real_numpy": ("y = m8.NeuronTensorOp(x, m0.Tensor(shape=(4, 6), dtype='float32', value=np.exp(np.ones((4, 6), dtype=np.float32))), np.add)", X + np.e),
}  # fmt: skip


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling(name):
    body, expected = SPELLINGS[name]
    np.testing.assert_allclose(run(script(body), X)[0], expected, rtol=1e-5, atol=1e-6)


def test_constants_are_read_from_beside_the_script(tmp_path):
    with open(tmp_path / "halves.npy", "wb") as file:
        np.lib.format.write_array(file, bf16(X), version=(2, 0))
    np.save(tmp_path / "swapped.npy", np.asfortranarray(X.astype(">f8")))
    body = """
a = m0.Tensor(shape=(4, 6), dtype=m7.dtype.bfloat16, value=weight_load("/gone/halves.npy"))
b = m0.Tensor(shape=(4, 6), dtype="float32", np_file="swapped.npy")
y = m8.NeuronTensorOp(m8.NeuronTensorOp(a, dtype="float32"), b, np.add)"""
    (tmp_path / "penguin.py").write_text(script(body))
    np.testing.assert_array_equal(run(tmp_path / "penguin.py", X)[0], round_bf16(X) + X)


@pytest.mark.parametrize("stage", ["penguin", "graph", "isa"])
def test_tensor_attributes_survive_being_written(stage):
    flags = "non_local=True, attrs={'transposable': True, 'no-opt': 'a\"b', 'remat.value': '1'}"
    text = script(f"y = m0.Tensor(shape=(4, 6), dtype='float32', {flags})\n" + op("op=np.exp"))
    again = emit(emit(text, stage), stage)
    assert '{"transposable": 1, "no_opt": "a\\"b", "remat": "1", "non_local": 1}' in again
    assert "# input float32 (4, 6) input0\n" in again and '"mac-count": "24"' in again


def test_an_affine_axis_is_written_in_its_serialize_format():
    big = "x = m5.Tensor(shape=(4096, 4096), dtype='float32').markInput(v0)\n"
    text = emit(script(big + "y = m8.NeuronTensorOp(x, np.exp)"), "isa")
    assert "m0.Loop(  # for (i" in text and ": range(0, " in text


# The last line of each is at fault.
MISTAKES = [
    ("y = missing", "NCC_EPYT001: NameError: name 'missing'"),
    ("y = 1 1", "NCC_EPYT001: SyntaxError"),
    ("raise SystemExit(0)", "NCC_EPYT001: SystemExit"),
    ("a = 1\n" * 700 + "y = 1 / 0", "NCC_EPYT001: ZeroDivisionError"),
    ('a = """\n' + "text\n" * 700 + '"""\ny = 1 / 0', "NCC_EPYT001: ZeroDivisionError"),
    ("y = m0.Tensor(shape=(2,), dtype='float7')", "NCC_PYP004"),
    ("y = m0.Tensor(shape=(2, -1), dtype='int8')", "NCC_EPYT003: shape must be sizes of 0 or more"),
    ("y = m0.Tensor(shape=(2,), dtype='int8', value=[1, 2, 3])", "has 2 elements, and its value has 3"),
    ("y = m0.Tensor(shape=(2,), dtype='int8', value=np.load('no.npy'))", "NCC_PYP003"),
    ("m0.Function(format_version=99)", "NCC_EPYT006"),
    (result(4, 6) + op("xla_op='mhlo.frobnicate'"), "NCC_EUOC002: Tonga has no op mhlo.frobnicate"),
    (result(4, 6) + "m0.NativeKernel(srcs=[x], dsts=[y], kernel_config='')", "NativeKernel's payload"),
    (result(4, 6) + op("xla_op='mhlo.transpose'"), "needs the keyword permutation"),
    (result(4, 6) + op("xla_op='mhlo.transpose', permutation=(1, 0)"), "needs a result of float32[6,4]"),
    (result(4, 6) + op("xla_op='mhlo.transpose', permutation=(1, 1)"), "each used once"),
    (result(4, 6) + op("xla_op='mhlo.reverse', dimensions='1'"), "a list of at most 16 integers"),
    (result(4, 6) + op("op=np.add"), "np.add(float32[4,6]) -> (float32[4,6]) needs"),
    (result(4, 6) + op("op=np.bitwise_and", "x, x"), "integer or bool operands"),
    (result(4, 6) + op("op=np.exp", "y"), "output0 is used before any op writes it"),
    (result(4, 6) + op("op=np.exp") + "\n" + op("op=np.exp"), "output0 is written twice"),
    (result(4, 6) + op("xla_op='mhlo.while'"), "needs 2 regions"),
    (result(4, 9) + op("xla_op='mhlo.slice', start_indices=(0, 0), limit_indices=(4, 9), strides=(1, 1)"), "limit <= size"),
    (result(4, 6) + "m0.ScopeRegion(body=[], parent=v0)", "does not belong at this Function's level"),
    (result(4, 6) + "m4.MemsetOp(colour=1)", "MemsetOp has no keyword colour"),
]  # fmt: skip


@pytest.mark.parametrize(("body", "cause"), MISTAKES, ids=[cause for _, cause in MISTAKES])
def test_a_mistake_is_reported_at_its_line(body, cause):
    message = refusal(script(body), X)
    assert f"model.py:{FIRST_LINE + body.count(chr(10))}:" in message and cause in message


def test_the_environment_is_ignored_and_nothing_heavy_is_imported(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "encodings.py").write_text("raise SystemExit(9)")
    body = "y = m8.NeuronTensorOp(x, m10.expit)\nimport sys\nprint('loaded', *sys.modules)"
    (tmp_path / "penguin.py").write_text(script(body))
    moved = dict.fromkeys(("PATH", "PYTHONPATH", "PYTHONHOME"), str(tmp_path / "lib"))
    output = tonga("estimate", tmp_path / "penguin.py", env=os.environ | moved).stdout
    loaded = set(output.splitlines()[0].split())
    assert "loaded" in loaded and not loaded & {"numpy", "scipy", "site", "typing", "neuronxcc"}


@pytest.mark.parametrize("order, signs", [("FLOAT", [False, True]), ("TOTALORDER", [True, False])])
def test_a_sort_tells_the_zeros_apart_only_in_total_order(order, signs):
    text = f"""
r = m0.Region(parent=v0)
a, b = (m0.Tensor(name=name, shape=(), parent=r, dtype="float32") for name in "ab")
c = m0.Tensor(name="c", shape=(), parent=r, dtype="bool")
r.markInput(a)
r.markInput(b)
m8.NeuronTensorOp(srcs=[a, b], dsts=[c], xla_op="mhlo.binary", op=np.less, compare_type="{order}", parent=r)
r.markOutput(c)
{result(4, 6)}{op("xla_op='mhlo.sort', dimension=1, regions=[r]")}"""
    (y,) = run(script(text), np.tile(np.float32([5, 0.0, 3, -0.0, 2, 1]), (4, 1)))
    assert np.signbit(y[:, :2]).tolist() == [signs] * 4
