"""Collectives and manual regions, against numpy."""

import functools
import json

import numpy as np
import pytest
from harness import estimate, module, refusal, run, run_with_report, tensor_type, tonga

CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
RNG = np.random.default_rng(0)


def ids(rows, name="replica_groups"):
    return f"{name} = dense<{rows}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


def reducer(op, element):
    t = f"tensor<{element}>"
    body = f"%c = stablehlo.{op} %a, %b : {t}\nstablehlo.return %c : {t}"
    return f"({{^bb0(%a: {t}, %b: {t}):\n{body}}})"


def program(body, source, result, replicas=4, partitions=1, mesh=""):
    counts = f"mhlo.num_replicas = {replicas} : i32, mhlo.num_partitions = {partitions} : i32"
    return (
        f"module attributes {{{counts}}} {{\n{mesh}\nfunc.func @main(%x: {source}) -> {result} {{\n"
        f"{body}\nreturn %y : {result}\n}}\n}}\n"
    )


def collective(op, attributes, x, expected, region="", **counts):
    source, result = tensor_type(x[0]), tensor_type(expected[0])
    body = f'%y = "stablehlo.{op}"(%x) {region} {{{attributes}}} : ({source}) -> {result}'
    return program(body, source, result, **counts)


def check(op, attributes, x, expected, region="", **counts):
    model = collective(op, attributes, x, expected, region, **counts)
    np.testing.assert_array_equal(run(model, x)[0], expected)


def test_a_sum_gives_the_one_quiet_nan():
    x = np.array([[0x7F800000, 0xFFC12345], [0xFF800000, 0]], np.uint32).view(np.float32)
    model = collective("all_reduce", ids([[0, 1]]), x, x, reducer("add", "f32"), replicas=2)
    assert (run(model, x)[0].view(np.uint32) == 0x7FC00000).all()


@pytest.mark.parametrize("length", [1, 37, 9001])
@pytest.mark.parametrize(
    ("op", "fold"), [("add", np.add), ("maximum", np.maximum), ("minimum", np.minimum)]
)
@pytest.mark.parametrize("scatters", [False, True])
def test_halves_fold_in_float32_in_order_and_round_once(scatters, op, fold, length):
    x = (RNG.normal(size=(4, 4, length)) * 30.0 ** RNG.integers(-3, 3, (4, 4, length))).astype("f2")
    x[RNG.random(x.shape) < 0.01] = np.nan
    order = [2, 0, 3, 1]
    total = functools.reduce(fold, x[order].astype(np.float32)).astype(np.float16)
    region = reducer(op, "f16")
    if scatters:
        expected = total[np.argsort(order), None]
        check("reduce_scatter", f"{ids([order])}, scatter_dimension = 0", x, expected, region)
    else:
        check("all_reduce", ids([order]), x, np.stack([total] * 4), region)


def whole_floats(*shape):
    return RNG.integers(-99, 99, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("attributes", "groups"),
    [
        (ids([[0, 1]]), [[0, 2], [1, 3]]),
        (f"{ids([[0], [1]])}, {CHANNEL}", [[0, 1], [2, 3]]),
        (f"{ids([[0, 3], [2, 1]])}, {CHANNEL}, use_global_device_ids", [[0, 3], [1, 2]]),
        (f"{ids([[0, 1, 3], [2, -1, -1]])}, {CHANNEL}, use_global_device_ids", [[0, 1, 3], [2]]),
    ],
)
def test_group_modes(attributes, groups):
    x = whole_floats(4, 5, 3)
    expected = np.empty_like(x)
    for group in groups:
        expected[group] = x[group].sum(0)
    check("all_reduce", attributes, x, expected, reducer("add", "f32"), replicas=2, partitions=2)


def test_permute_across_partitions_gives_zeros_to_the_rest():
    x = whole_floats(4, 7)
    expected = np.stack([0 * x[0], x[0], 0 * x[0], x[2]])
    pairs = f"{ids([[0, 1]], 'source_target_pairs')}, {CHANNEL}"
    check("collective_permute", pairs, x, expected, replicas=2, partitions=2)


@pytest.mark.parametrize(("op", "fold"), [("add", np.add), ("xor", np.bitwise_xor)])
def test_integers_stay_exact(op, fold):
    x = RNG.integers(-(2**28), 2**28, (4, 3, 8), np.int32)
    total, groups = fold.reduce(x, dtype=np.int32), ids([[0, 1, 2, 3]])
    check("all_reduce", groups, x, np.stack([total] * 4), reducer(op, "i32"))
    scattered = np.stack(np.split(total, 4, 1))
    check("reduce_scatter", f"{groups}, scatter_dimension = 1", x, scattered, reducer(op, "i32"))


def test_inner_axes_and_group_order():
    x, order = whole_floats(4, 3, 8, 2), [2, 0, 3, 1]
    gathered = np.stack([np.concatenate(x[order], 1)] * 4)
    check("all_gather", f"{ids([order])}, all_gather_dim = 1", x, gathered)
    parts = [np.concatenate([np.split(x[j], 4, 1)[i] for j in order], 2) for i in range(4)]
    axes = "split_dimension = 1, concat_dimension = 2, split_count = 4"
    check("all_to_all", f"{ids([order])}, {axes}", x, np.stack(parts)[np.argsort(order)])
    check("collective_broadcast", ids([[2, 1]]), x, np.stack([0 * x[0], x[2], x[2], 0 * x[0]]))


def test_complex_product():
    x = (whole_floats(2, 6) + 1j * whole_floats(2, 6)).astype(np.complex64)
    region = reducer("multiply", "complex<f32>")
    check("all_reduce", ids([[0, 1]]), x, np.stack([x[0] * x[1]] * 2), region, replicas=2)


VECTOR = "tensor<4xf32>"
ROUTE = f"{ids([[0, 1], [1, 0]], 'source_target_pairs')}, {CHANNEL}"
TOKEN = "%t = stablehlo.create_token : !stablehlo.token\n"
SEND = f'%s = "stablehlo.send"(%x, %t) {{{ROUTE}}} : ({VECTOR}, !stablehlo.token) -> !stablehlo.token\n'
RECV = f'%y, %r = "stablehlo.recv"(%t) {{{ROUTE}}} : (!stablehlo.token) -> ({VECTOR}, !stablehlo.token)\n'


def branches(first, second, before_first="", before_second=""):
    body = f"""%id = stablehlo.replica_id : tensor<ui32>
    %i = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
    %y = "stablehlo.case"(%i) ({{ {before_first} %v = {first}\nstablehlo.return %v : {VECTOR} }},
      {{ {before_second} %v = {second}\nstablehlo.return %v : {VECTOR} }}) : (tensor<i32>) -> {VECTOR}"""
    return program(body, VECTOR, VECTOR, replicas=2)


def test_send_and_recv():
    x = whole_floats(2, 4)
    np.testing.assert_array_equal(
        run(program(TOKEN + SEND + RECV, VECTOR, VECTOR, 1, 2), x)[0], x[::-1]
    )
    one_way = ids([[0, 1]], "source_target_pairs")
    send, recv = (TOKEN + op.replace(ROUTE, one_way) for op in (SEND, RECV.replace("%y", "%got")))
    model = branches(
        f"stablehlo.negate %x : {VECTOR}", f"stablehlo.negate %got : {VECTOR}", send, recv
    )
    np.testing.assert_array_equal(run(model, x)[0], -x[[0, 0]])


def test_mismatches_are_errors():
    x = whole_floats(2, 4)
    add, most = (
        f'"stablehlo.all_reduce"(%x) {reducer(op, "f32")} {{{ids([[0, 1]])}}} : ({VECTOR}) -> {VECTOR}'
        for op in ("add", "maximum")
    )
    for model in (
        branches(add, most),
        branches(add, f"stablehlo.negate %x : {VECTOR}"),
        program(TOKEN + RECV + SEND, VECTOR, VECTOR, 1, 2),
    ):
        assert "NCC_ESIM003" in refusal(model, x)
    beyond = collective("collective_broadcast", ids([[0, 2]]), x, x, replicas=2)
    assert "NCC_PYP012" in refusal(beyond, x)


WHOLE, MESH = "tensor<8x12xf32>", 'sdy.mesh @m = <["a"=2, "b"=2]>'


def region(name, source, sharding, block):
    """Adds the core's number to its block."""
    return f"""{name} = sdy.manual_computation({source}) in_shardings=[<@m, {sharding}>]
      out_shardings=[<@m, {sharding}>] manual_axes={{"a", "b"}} (%v: {block}) {{
      %id = stablehlo.partition_id : tensor<ui32>
      %f = stablehlo.convert %id : (tensor<ui32>) -> tensor<f32>
      %g = stablehlo.broadcast_in_dim %f, dims = [] : (tensor<f32>) -> {block}
      %w = stablehlo.add %v, %g : {block}
      sdy.return %w : {block}
    }} : ({WHOLE}) -> {WHOLE}\n"""


@pytest.mark.parametrize("stage", [None, "penguin", "graph", "isa", "bir", "nki"])
def test_regions_with_an_op_between(stage, tmp_path):
    body = region("%p", "%x", '[{"b"}, {"a"}]', "tensor<4x6xf32>")
    body += f"%q = stablehlo.negate %p : {WHOLE}\n"
    body += region("%y", "%q", '[{}, {"b", "a"}]', "tensor<8x3xf32>")
    model, x = tmp_path / "model.mlir", whole_floats(8, 12)
    model.write_text(program(body, WHOLE, WHOLE, 1, 4, MESH))
    if stage:
        source, model = model, tmp_path / ("out.json" if stage == "bir" else "out.py")
        tonga("compile", source, "--emit", stage, "-o", model)
    expected = np.repeat([0, 2, 1, 3], 3) - x - np.kron([[0, 2], [1, 3]], np.ones((4, 6)))
    np.testing.assert_array_equal(run(model, x)[0], expected)


def test_the_host_places_the_older_form():
    block, tiles = "tensor<8x6xf32>", "{devices=[1,2,2]<=[2,2]T(1,0) last_tile_dim_replicate}"
    body = f"""%s = stablehlo.custom_call @Sharding(%x) {{mhlo.sharding = "{tiles}"}} : ({WHOLE}) -> {WHOLE}
    %b = stablehlo.custom_call @SPMDFullToShardShape(%s) {{mhlo.sharding = "{{manual}}"}} : ({WHOLE}) -> {block}
    %n = stablehlo.negate %b : {block}
    %y = stablehlo.custom_call @SPMDShardToFullShape(%n) {{mhlo.sharding = "{tiles}"}} : ({block}) -> {WHOLE}"""
    x = whole_floats(8, 12)
    result = run_with_report(program(body, WHOLE, WHOLE, 1, 4), x)
    np.testing.assert_array_equal(result.outputs[0], -x)
    assert [core["hbm_read_bytes"] for core in result.report["per_core"]] == [x.nbytes // 2] * 4
    assert result.report["collectives"]["count"] == 0


def test_annotations_are_refused_without_jaxlib():
    body = f'%y = sdy.sharding_constraint %x <@m, [{{"a"}}, {{}}]> : {WHOLE}'
    model = program(body, WHOLE, WHOLE, 1, 4, MESH)
    message = refusal(model, whole_floats(8, 12), flags=["--jax-python", "./no-python"])
    assert "NCC_ESHD001" in message and "--jax-python" in message


def test_annotations_that_divide_nothing_need_no_partitioner():
    body = f"%y = sdy.sharding_constraint %x <@m, [{{}}, {{}}]> : {WHOLE}"
    x = whole_floats(8, 12)
    result = run_with_report(program(body, WHOLE, WHOLE, 1, 4, MESH), x)
    assert result.report["cores"] == 4
    np.testing.assert_array_equal(result.outputs[0], x)


@pytest.mark.parametrize(
    ("mesh", "axis"), [('"a"=2, "b"=2', '"a"'), ('"a"=4', '"a", sub_axis_info = (1)2')]
)
def test_a_module_that_xla_has_partitioned(mesh, axis):
    block, columns = "tensor<4x6xf32>", "tensor<8x6xf32>"
    by_columns = "{devices=[1,2,2]<=[2,2]T(1,0) last_tile_dim_replicate}"
    groups = f"#stablehlo.replica_group_mesh_axes<mesh = @m, axes = [#stablehlo.axis_ref<name = {axis}>]>"
    model = f"""module attributes {{mhlo.spmd_output_sharding = "{{{by_columns}, {{replicated}}}}",
      mhlo.spmd_parameters_shardings = ["{{devices=[2,2]<=[4]}}", "{{replicated}}"]}} {{
    sdy.mesh @m = <[{mesh}]>
    func.func @main(%x: {block}, %s: tensor<f32>) -> ({columns}, tensor<f32>) {{
      %y = "stablehlo.all_gather"(%x) <{{all_gather_dim = 0 : i64, {CHANNEL}, replica_groups = {groups},
        use_global_device_ids}}> : ({block}) -> {columns}
      return %y, %s : {columns}, tensor<f32>
    }}}}"""
    x = whole_floats(8, 12)
    gathered, scalar = run(model, x, np.float32(3))
    np.testing.assert_array_equal(gathered, x)
    assert scalar == 3


@pytest.mark.parametrize(
    ("cores", "ranks", "measured_ns"), [(4, [0, 2], 9800), (16, range(0, 16, 2), 13400)]
)
def test_all_reduce_time_and_trace(cores, ranks, measured_ns, tmp_path):
    x, groups = np.zeros((cores, 4096), np.float32), [[r + i for r in ranks] for i in (0, 1)]
    model = collective("all_reduce", ids(groups), x, x, reducer("add", "f32"), replicas=cores)
    report = estimate(model, ["--target", "trn2", "--lnc", "1", "--trace", tmp_path / "trace.json"])
    barriers_ns = 2 * 800  # the measured kernel's two cores meet before and after
    assert report["engines"]["collective"]["busy_ns"] + barriers_ns == pytest.approx(
        measured_ns, rel=0.03
    )
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({event["pid"] for event in events if event.get("cat") == "AllReduce"}) == cores


def test_later_work_overlaps_a_collective():
    t = "tensor<1024x1024xf32>"
    body = f"""%r = "stablehlo.all_reduce"(%x) {reducer("add", "f32")} {{{ids([[0, 1, 2, 3]])}}} : ({t}) -> {t}
    %a = stablehlo.dot %r, %r : ({t}, {t}) -> {t}
    %b = stablehlo.dot %x, %x : ({t}, {t}) -> {t}
    %y = stablehlo.dot %a, %b : ({t}, {t}) -> {t}"""
    overlapped = estimate(program(body, t, t))
    chained = estimate(program(body.replace("dot %x, %x", "dot %r, %x"), t, t))
    assert overlapped["time_ns"] < chained["time_ns"] - 10_000


def same_for_all(array):
    return np.stack([array] * 2)


def exchanged(x):
    return np.stack([np.concatenate([np.split(own, 2, 1)[i] for own in x]) for i in (0, 1)])


@pytest.mark.parametrize(
    ("op", "attributes", "region", "reference"),
    [
        ("all_reduce", "", reducer("add", "f32"), lambda x: same_for_all(x.sum(0))),
        ("all_gather", ", all_gather_dim = 1", "", lambda x: same_for_all(np.hstack(x))),
        (
            "all_to_all",
            ", split_dimension = 1, concat_dimension = 0, split_count = 2",
            "",
            exchanged,
        ),
    ],
    ids=["all_reduce", "all_gather", "all_to_all"],
)
def test_variadic(op, attributes, region, reference):
    first, second = whole_floats(2, 3, 4), whole_floats(2, 5, 6, 2)
    if not region:
        second = second.astype(np.int8)
    expected = [reference(x) for x in (first, second, first)]
    sources = [tensor_type(x[0]) for x in (first, second, first)]
    results = {f"%y#{i}": tensor_type(y[0]) for i, y in enumerate(expected)}
    body = f"""%y:3 = "stablehlo.{op}"(%arg0, %arg1, %arg0) {region} {{{ids([[0, 1]])}{attributes}}}
      : ({", ".join(sources)}) -> ({", ".join(results.values())})"""
    outputs = run(module(body, sources[:2], results), first, second)
    for actual, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def spans(events, core, opcode):
    chosen = [event for event in events if event.get("cat") == opcode and event["pid"] == core]
    return [(event["ts"], event["ts"] + event["dur"]) for event in chosen]


def test_schedule_fusion_overlaps_both_collectives_with_matmuls(tmp_path):
    t, half, pair = "tensor<256x256xf32>", "tensor<128x256xf32>", ids([[0, 1]])
    fused = f"""func.func private @fused(%x: {t}) -> {t} {{
      %s = "stablehlo.reduce_scatter"(%x) {reducer("add", "f32")} {{{pair}, scatter_dimension = 0}} : ({t}) -> {half}
      %a = stablehlo.dot %x, %x : ({t}, {t}) -> {t}
      %m = stablehlo.abs %s : {half}
      %g = "stablehlo.all_gather"(%m) {{{pair}, all_gather_dim = 0}} : ({half}) -> {t}
      %b = stablehlo.dot_general %m, %m, contracting_dims = [0] x [0] : ({half}, {half}) -> {t}
      %c = stablehlo.add %g, %b : {t}
      %y = stablehlo.multiply %c, %a : {t}
      return %y : {t}
    }}"""
    body = f"""%y = stablehlo.composite "test.fused" %x {{decomposition = @fused,
      composite_attributes = {{CompositeKind = "ScheduleFusion"}}}} : ({t}) -> {t}"""
    x, trace = RNG.integers(-2, 3, (2, 256, 256)).astype(np.float32), tmp_path / "trace.json"
    (actual,) = run(program(body, t, t, 2, 1, fused), x, flags=["--trace", trace])
    gathered = abs(x.sum(0))
    own = gathered.reshape(2, 128, 256)
    np.testing.assert_array_equal(actual, (gathered + own.swapaxes(1, 2) @ own) * (x @ x))
    events = json.loads(trace.read_text())["traceEvents"]
    cores = {event["pid"] for event in events if event.get("cat") == "Matmult"}
    assert len(cores) == 2
    for core in cores:
        for opcode in "ReduceScatter", "AllGather":
            ((start, end),) = spans(events, core, opcode)
            assert any(start < a and b < end for a, b in spans(events, core, "Matmult")), opcode


@pytest.mark.parametrize(
    ("target", "replicas"), [("trn1", 4), ("trn1", 6), ("trn1", 16), ("trn2", 2)]
)
def test_devices_give_the_same_bits_on_any_number_of_threads(target, replicas):
    t = "tensor<384x384xf32>"
    square = f"contracting_dims = [1] x [1] : ({t}, {t}) -> {t}"
    everyone = ids([list(range(replicas))])
    body = f"""%p = stablehlo.dot_general %x, %x, {square}
      %q = stablehlo.tanh %p : {t}
      %s = "stablehlo.all_reduce"(%q) {reducer("add", "f32")} {{{everyone}}} : ({t}) -> {t}
      %y = stablehlo.dot_general %s, %x, {square}"""
    model = program(body, t, t, replicas)
    x = RNG.normal(0, 0.05, (replicas, 384, 384)).astype(np.float32)
    one, *others = (run(model, x, flags=["--target", target, "--threads", n])[0] for n in "1238")
    np.testing.assert_allclose(
        one, np.tanh(x @ x.swapaxes(1, 2)).sum(0) @ x.swapaxes(1, 2), atol=1e-4
    )
    for other in others:
        np.testing.assert_array_equal(other, one)
