import json
import struct
from pathlib import Path

import numpy as np
import pytest
from harness import bf16, module, refusal, round_bf16, run, tonga
from models import SUBTRACT, X, Y, identity


def output(*inputs):
    tonga("run", "model.mlir", "--inputs", *inputs, "-o", "out.npy")
    return np.load("out.npy")


def save_safetensors(path, **arrays):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        span = [len(data), len(data) + array.nbytes]
        header[name] = {
            "dtype": "BOOL" if array.dtype == bool else "F32",
            "shape": array.shape,
            "data_offsets": span,
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


@pytest.mark.parametrize("keys", [("input0", "input1"), ("arr_0", "arr_1"), ("x", "y")])
@pytest.mark.parametrize("save", [np.savez_compressed, save_safetensors])
def test_keys_place_the_arrays(keys, save):
    save("keyed.npz", **{keys[1]: Y, keys[0]: X})
    assert (output("keyed.npz") == X - Y).all()


def test_a_sharded_checkpoint_is_read_by_its_index_without_its_spare_tensors():
    Path("saved").mkdir()
    save_safetensors("saved/1.safetensors", y=Y, head=X, x=Y)
    save_safetensors("saved/2.safetensors", x=X)

    def index(**places):
        files = {name: f"{file}.safetensors" for name, file in places.items()}
        Path("saved/index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
        return "saved/index.json"

    assert (output(index(y=1, head=1, x=2)) == X - Y).all()
    np.save("x.npy", 2 * X)
    assert (output(index(y=1, head=1), "x.npy") == 2 * X - Y).all()
    for places, cause in [
        ({"y": 1}, "('x') is missing"),
        ({"y": 1, "x": 3}, "3.safetensors"),
        ({"y": 1, "x": "../2"}, "beside the index"),
    ]:
        assert cause in tonga("run", "model.mlir", "--inputs", index(**places), status=1).stderr


def named(*names):
    """Write a model that gives its first input less its second."""
    arguments = ", ".join(f'%a{i}: tensor<3x4xf32> loc("{name}")' for i, name in enumerate(names))
    Path("model.mlir").write_text(f"""func.func @main({arguments}) -> tensor<3x4xf32> {{
      %0 = stablehlo.subtract %a0, %a1 : tensor<3x4xf32>
      return %0 : tensor<3x4xf32>
    }}""")


@pytest.mark.parametrize("names", [("input1", "input0"), ("arr_1", "arr_0"), ("input1", "input2")])
def test_the_models_own_names_come_before_positions(names):
    named(*names)
    np.savez("keyed.npz", **{names[0]: X, names[1]: Y})
    assert (output("keyed.npz") == X - Y).all()


def test_names_that_look_like_positions_leave_the_right_place_free():
    named("input1", "input2", "mask")
    np.savez("keyed.npz", input1=X, input2=Y)
    np.save("mask.npy", 0 * X)
    assert (output("keyed.npz", "mask.npy") == X - Y).all()


def test_keys_that_can_only_be_positions_are():
    named("input1", "input2")
    np.savez("keyed.npz", input0=X, input1=Y)
    assert (output("keyed.npz") == X - Y).all()


def test_keys_with_two_readings_are_refused():
    named("x", "input2", "input1")
    np.savez("keyed.npz", input0=X, input1=Y, input2=Y)
    message = tonga("run", "model.mlir", "--inputs", "keyed.npz", status=1).stderr
    assert "could be a position or the model's own name" in message


def test_expected_arrays_go_by_the_outputs_own_names():
    model = module(
        "", ["tensor<3x4xf32>"] * 2, dict.fromkeys(["%arg0", "%arg1"], "tensor<3x4xf32>")
    )
    names = ') attributes {output_names = ["output1", "output0"]} {'
    Path("model.mlir").write_text(model.replace(") {", names))
    np.savez("expected.npz", output1=X, output0=Y)
    tonga("run", "model.mlir", "--inputs", "inputs.npz", "--expect", "expected.npz")


def save_as_ml_dtypes(descr):
    with open("x.npy", "wb") as file:
        header = {"descr": descr, "fortran_order": False, "shape": (2,)}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes([0x38, 0xC4]))


@pytest.mark.parametrize(
    ("descr", "element", "values"),
    [
        ("<f1", "f8E5M2", [0.5, -4]),
        ("|V1", "f8E5M2", [0.5, -4]),
        ("<V1", "f8E4M3FN", [1, -3]),
        ("<f1", "f8E4M3FN", None),
        ("<V1", "f8E5M2", None),
    ],
)
def test_float8_e5m2_is_told_from_the_other_fp8_types(descr, element, values):
    Path("model.mlir").write_text(identity(np.zeros(2), element))
    save_as_ml_dtypes(descr)
    if values:
        assert output("x.npy").tolist() == values
    else:
        assert "NCC_EINP003" in tonga("run", "model.mlir", "--inputs", "x.npy", status=1).stderr


ODD_BOOLS = np.uint8([0, 1, 2, 255]).view(bool)
COUNT = "%1 = stablehlo.convert %0 : (tensor<4xi1>) -> tensor<4xi32>"


@pytest.mark.parametrize("save", [np.savez, save_safetensors])
def test_any_byte_but_zero_is_true(save):
    body = COUNT.replace("%0", "%arg0")
    Path("model.mlir").write_text(module(body, ["tensor<4xi1>"], {"%1": "tensor<4xi32>"}))
    save("keyed.npz", input0=ODD_BOOLS)
    assert output("keyed.npz").tolist() == [0, 1, 1, 1]


def test_any_byte_but_zero_is_true_in_a_constant():
    body = f'%0 = stablehlo.constant dense<"0x000102FF"> : tensor<4xi1>\n{COUNT}'
    assert run(module(body, [], {"%1": "tensor<4xi32>"}))[0].tolist() == [0, 1, 1, 1]


def test_plain_files_fill_the_places_that_keys_leave():
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.savez("weights.npz", x=X)
    assert (output("x.npy", "y.npy") == X - Y).all()
    assert (output("y.npy", "weights.npz") == X - Y).all()


@pytest.mark.parametrize("dtype", [">f4", ">i2", ">u8", ">c8", "?"])
def test_big_endian_fortran_order(dtype):
    values = np.arange(24).reshape(2, 3, 4) * (1 + 2j if "c" in dtype else 1)
    array = np.asfortranarray(values.astype(dtype))
    np.testing.assert_array_equal(run(identity(array), array)[0], array)


def test_a_version_2_header():
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, X, version=(2, 0))
    assert not output("x.npy", "x.npy").any()


def test_narrow_floats_come_as_voids_or_exact_float32():
    values = np.float32([0.1, -3.3, np.inf, np.nan])
    model = identity(bf16(values))
    for given in bf16(values), round_bf16(values):
        np.testing.assert_array_equal(run(model, given)[0], round_bf16(values))
    assert "0.100000001 at [0] is not a bfloat16" in refusal(model, values)
    bits = np.uint8([0x38, 0xC4]).view("V1")
    assert run(identity(bits, "f8E4M3FN"), bits)[0].tolist() == [1, -3]


def test_a_long_narrow_output_is_widened_whole():
    values = np.arange(40001, dtype=np.float32)
    Path("model.mlir").write_text(identity(bf16(values)))
    np.save("x.npy", bf16(values))
    assert (output("x.npy") == round_bf16(values)).all()
    assert (run(Path("model.mlir"), bf16(values))[0] == round_bf16(values)).all()


def test_safetensors_output_keeps_bf16():
    array = bf16(X)
    Path("model.mlir").write_text(identity(array))
    np.save("x.npy", array)
    tonga("run", "model.mlir", "--inputs", "x.npy", "-o", "out.safetensors")
    saved = Path("out.safetensors").read_bytes()
    end = 8 + struct.unpack("<Q", saved[:8])[0]
    entry = {"dtype": "BF16", "shape": [3, 4], "data_offsets": [0, 24]}
    assert (json.loads(saved[8:end]), saved[end:]) == ({"output0": entry}, array.tobytes())


def test_float64_needs_demotion():
    wide = X.astype(np.float64) + 0.1
    assert "--demote-f64" in refusal(identity(wide), wide)
    assert (run(identity(wide), wide, flags=["--demote-f64"])[0] == wide.astype("f4")).all()


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ((X,), "input1 ('y') is missing"),
        ((X, Y, Y), "'arr_2' matches no input; the model has 2 inputs"),
        ((X, Y.T), "is f32[4,3], but the model has f32[3,4]"),
        ((X, Y.astype(np.float64)), "is f64[3,4], but the model has f32[3,4]"),
        ((X, Y.astype(np.int32)), "is i32[3,4], but"),
        ((X, bf16(Y)), "2-byte voids"),
        ((X, Y.astype(object)), "numpy type 'O'"),
        ((X, np.zeros(3, "f4,f4")), "holds records"),
    ],
)
def test_wrong_inputs_are_named(inputs, cause):
    assert cause in refusal(SUBTRACT, *inputs)


def test_damaged_files_are_named():
    np.save("x.npy", X)
    save_safetensors("x.safetensors", x=X, y=Y)
    npy, npz, safe = (Path(name).read_bytes() for name in ("x.npy", "inputs.npz", "x.safetensors"))
    for contents, cause in [
        (b"", "is not a .npy"),
        (npy[:40], "cut off in its header"),
        (npy[:-1], "takes 48 bytes, but there are 47"),
        (npy.replace(b"(3, 4)", b"(3, -4"), "damaged shape"),
        (npz[:-30], "damaged or cut-off zip"),
        (npz.replace(X.tobytes(), Y.tobytes()), "checksum"),
        (safe[:-1], "array 'y' is cut off"),
    ]:
        Path("bad").write_bytes(contents)
        assert cause in tonga("run", "model.mlir", "--inputs", "bad", status=1).stderr


SUBTRACT_KERNEL = """
import nki
import nki.isa as nisa
import nki.language as nl

@nki.jit
def subtract(x, y):
    out = nl.ndarray(x.shape, dtype=nl.float32, buffer=nl.shared_hbm)
    tile = nl.ndarray(x.shape, dtype=nl.float32, buffer=nl.sbuf)
    nisa.tensor_tensor(dst=tile, data1=nl.load(x), data2=nl.load(y), op=nl.subtract)
    nl.store(out, tile)
    return out
"""


@pytest.mark.parametrize("keys", [("input0", "input1"), ("x", "y")])
def test_a_kernel_takes_its_shapes_from_the_inputs(keys):
    Path("kernel.py").write_text(SUBTRACT_KERNEL)
    np.savez("keyed.npz", **{keys[1]: Y, keys[0]: bf16(X)})
    tonga("run", "kernel.py", "--inputs", "keyed.npz", "-o", "out.npy")
    assert (np.load("out.npy") == X - Y).all()
    tonga("estimate", "kernel.py", "--shapes", "y=u8[3, 4]", "x=bfloat16[3,4]")
    assert "such as" in tonga("estimate", "kernel.py", "--shapes", "3x4", status=2).stderr
