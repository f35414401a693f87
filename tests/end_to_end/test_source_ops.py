"""The values of ops that the frontend itself rewrites into others."""

import numpy as np
import pytest
from harness import module, run, tensor_type

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def check(op, inputs, expected, constants=(), rtol=1e-5):
    """Run `op`, whose operands are the inputs and then i64 constants, with its types added."""
    arrays = [np.asarray(array) for array in (*inputs, *constants)]
    names = [f"%arg{i}" for i in range(len(arrays))]
    types = [tensor_type(array) for array in arrays]
    body = "".join(
        f"{name} = stablehlo.constant dense<{array.tolist()}> : {type_}\n"
        for name, array, type_ in list(zip(names, arrays, types, strict=True))[len(inputs) :]
    )
    result = tensor_type(expected)
    body += f"%r = {op.replace('$', ', '.join(names))} : ({', '.join(types)}) -> {result}"
    (actual,) = run(module(body, types[: len(inputs)], {"%r": result}), *inputs)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-6)
    else:
        np.testing.assert_array_equal(actual, expected)


def test_clamp_gives_the_upper_bound_when_the_bounds_cross():
    low, x, high = np.float32([0, 0, 5, 5]), np.float32([-1, 9, 0, 9]), np.array(3, np.float32)
    check("stablehlo.clamp $", [low, x, high], np.float32([0, 3, 3, 3]))


def test_cbrt_of_zero_is_zero():
    check("stablehlo.cbrt $", [np.float32([0, -8, 27, 1e30])], np.float32([0, -2, 3, 1e10]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
def test_mulhi(dtype):
    info = np.iinfo(dtype)
    a, b = RNG.integers(info.min, info.max, (2, 40), dtype, endpoint=True)
    a[:2], b[:2] = [info.min, info.max], [info.min, info.max]
    check(
        "chlo.mulhi $", [a, b], ((a.astype(object) * b.astype(object)) >> info.bits).astype(dtype)
    )


def test_legacy_dot_and_broadcast():
    a, b = floats(3, 5), floats(5)
    check("stablehlo.dot $", [a, b], a @ b)
    check("stablehlo.broadcast $, sizes = [2]", [a], np.stack([a, a]))


def test_einsum():
    a, b = floats(2, 3, 4, 6), floats(4, 5, 2)
    check(
        'stablehlo.einsum $, config = "bikz,kjb->jbi"',
        [a, b],
        np.einsum("bikz,kjb->jbi", a, b),
        rtol=1e-4,
    )
    check('stablehlo.unary_einsum $, config = "abc->ca"', [b], np.einsum("abc->ca", b))


def test_dot_algorithm_rounds_its_operands():
    algorithm = (
        "<lhs_precision_type = f16, rhs_precision_type = f16, accumulation_type = f32, "
        "lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, "
        "allow_imprecise_accumulation = false>"
    )
    op = f"stablehlo.dot_general $, contracting_dims = [0] x [0], algorithm = {algorithm}"
    check(op, [np.float32([2049, 0]), np.float32([1, 1])], np.array(2048, np.float32))


def test_ragged_dot():
    def op(numbers):
        return (
            f'"chlo.ragged_dot"($) {{ragged_dot_dimension_numbers = #chlo.ragged_dot<{numbers}>}}'
        )

    a, experts, sizes = floats(7, 4), floats(3, 4, 5), np.int32([2, 0, 4])
    expected = np.concatenate([a[:2] @ experts[0], a[2:6] @ experts[2], np.zeros((1, 5), "f4")])
    by_rows = (
        "lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], "
        "lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]"
    )
    check(op(by_rows), [a, experts, sizes], expected, rtol=1e-4)

    a, b, sizes = floats(2, 3, 6), floats(2, 6, 5), np.int32([[2, 4], [5, 1]])
    first = [a[i, :, : sizes[i, 0]] @ b[i, : sizes[i, 0]] for i in range(2)]
    second = [a[i, :, sizes[i, 0] :] @ b[i, sizes[i, 0] :] for i in range(2)]
    by_terms = (
        "lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_ragged_dimensions = [2], "
        "lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]"
    )
    check(op(by_terms), [a, b, sizes], np.array([first, second]), rtol=1e-4)


def test_torch_index_select():
    x, index = floats(2, 3, 5, 4), RNG.integers(0, 5, (2, 6), np.int32)
    expected = np.stack([x[b][:, index[b]] for b in range(2)])
    check('"stablehlo.torch_index_select"($) {dim = 2, batch_dims = 1}', [x, index], expected)


def test_chlo_broadcasting():
    a, b = floats(3, 4), floats(3)
    op = "chlo.broadcast_subtract $ {broadcast_dimensions = array<i64: 0>}"
    check(op, [a, b], a - b[:, None])
    op = "chlo.broadcast_compare $ {comparison_direction = #chlo<comparison_direction LT>}"
    check(op, [a.T.copy(), b], np.less(a.T, b))
    check('"chlo.constant_like"($) {value = 2.5 : f32}', [a], np.full_like(a, 2.5))


def test_dynamic_ops_with_constant_shapes():
    x, zero = floats(4, 6), np.array(0, np.float32)
    check("stablehlo.get_dimension_size $, dim = 1", [x], np.array(6, np.int32))
    check("stablehlo.dynamic_reshape $", [x], x.reshape(8, 3), [[8, 3]])
    check("stablehlo.real_dynamic_slice $", [x], x[1:4, 0:6:2], [[1, 0], [4, 6], [1, 2]])
    check(
        "stablehlo.dynamic_pad $", [x, zero], np.pad(x, [(1, 0), (0, 2)]), [[1, 0], [0, 2], [0, 0]]
    )
    check("stablehlo.dynamic_iota $, dim = 0", [], np.arange(5, dtype=np.int32), [[5]])


def test_reduce_widens_to_its_body():
    body = """({ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %sum = stablehlo.add %a, %b : tensor<i32>
        stablehlo.return %sum : tensor<i32> })"""
    inputs = [np.full(9, 100, np.int8), np.array(1, np.int8)]
    check(f'"stablehlo.reduce"($) {body} {{dimensions = [0]}}', inputs, np.array(901, np.int32))


def test_tuples_tokens_and_barriers_in_a_loop():
    body = """
    %token = stablehlo.create_token : !stablehlo.token
    %x, %n = stablehlo.optimization_barrier %arg0, %arg1 : tensor<3xf32>, tensor<i32>
    %start = stablehlo.tuple %n, %token, %x : STATE
    %end = stablehlo.while(%state = %start) : STATE cond {
      %i = stablehlo.get_tuple_element %state[0] : (STATE) -> tensor<i32>
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %more = stablehlo.compare GT, %i, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %i = stablehlo.get_tuple_element %state[0] : (STATE) -> tensor<i32>
      %v = stablehlo.get_tuple_element %state[2] : (STATE) -> tensor<3xf32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %fewer = stablehlo.subtract %i, %one : tensor<i32>
      %twice = stablehlo.add %v, %v : tensor<3xf32>
      %next = stablehlo.tuple %fewer, %token, %twice : STATE
      stablehlo.return %next : STATE
    }"""
    model = module(body, ["tensor<3xf32>", "tensor<i32>"], {"%end": "STATE"})
    model = model.replace("STATE", "tuple<tensor<i32>, !stablehlo.token, tensor<3xf32>>")
    x = floats(3)
    count, value = run(model, x, np.array(3, np.int32))
    assert count == 0
    np.testing.assert_array_equal(value, 8 * x)
