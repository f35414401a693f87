"""Collectives behind compute: the values at every level, and the time that they then add."""

import numpy as np
import pytest
from harness import bf16, estimate, run, typed
from test_collectives import ids, reducer

CORES, LAYERS = 2, 4
GROUP = ids([list(range(CORES))])
LEVELS = [["-O0"], ["-O1"], ["-O2"], ["-O3"], ["--target", "trn2"]]


def replicated(lines, arguments, results):
    parameters = ", ".join(f"{name}: {type_}" for name, type_ in arguments.items())
    types = ", ".join(results.values())
    body = "\n".join(lines)
    return f"""module attributes {{mhlo.num_replicas = {CORES} : i32}} {{
      func.func @main({parameters}) -> ({types}) {{
      {body}
      return {", ".join(results)} : {types}\n}}\n}}\n"""


def backward_pass(rows, width, exchanges=True):
    """As JAX writes it: all the gradients, and only then their sums, the last one's first."""
    x, w = typed((rows, width), "bf16"), typed((width, width), "bf16")
    lines = []
    for i in range(LAYERS):
        dot = f"stablehlo.dot_general %d{i}"
        lines.append(f"%g{i} = {dot}, %x, contracting_dims = [0] x [0] : ({x}, {x}) -> {w}")
        lines.append(f"%d{i + 1} = {dot}, %w{i}, contracting_dims = [1] x [0] : ({x}, {w}) -> {x}")
    for i in reversed(range(LAYERS)):
        summed = f'"stablehlo.all_reduce"(%g{i}) {reducer("add", "bf16")} {{{GROUP}}}'
        lines.append(f"%s{i} = {summed} : ({w}) -> {w}" if exchanges else "")
        lines.append(f"%n{i} = stablehlo.subtract %w{i}, %{'s' if exchanges else 'g'}{i} : {w}")
    arguments = {"%d0": x, "%x": x} | {f"%w{i}": w for i in range(LAYERS)}
    return replicated(lines, arguments, {f"%n{i}": w for i in range(LAYERS)} | {f"%d{LAYERS}": x})


def sharded_layers(rows, width, exchanges=True, layers=LAYERS, stored="bf16"):
    """Each layer casts its shard of the weights, and gathers them just before its matmul."""
    x, w = typed((rows, width), "bf16"), typed((width, width), "bf16")
    shard, cast = (typed((width // CORES, width), element) for element in (stored, "bf16"))
    lines = []
    for i in range(layers):
        gather = f'"stablehlo.all_gather"(%c{i}) {{{GROUP}, all_gather_dim = 0}}'
        if exchanges:
            lines.append(f"%c{i} = stablehlo.convert %s{i} : ({shard}) -> {cast}")
            lines.append(f"%w{i} = {gather} : ({cast}) -> {w}")
        lines.append(f"%x{i + 1} = stablehlo.dot %x{i}, %w{i} : ({x}, {w}) -> {x}")
    name, type_ = ("s", shard) if exchanges else ("w", w)
    arguments = {"%x0": x} | {f"%{name}{i}": type_ for i in range(layers)}
    return replicated(lines, arguments, {f"%x{layers}": x})


def permutations(random, width):
    """Weights that keep every value small, and so exact."""
    return [np.eye(width, dtype="f4")[random.permutation(width)] for _ in range(LAYERS)]


@pytest.mark.parametrize("flags", LEVELS, ids=" ".join)
def test_gradients_are_summed_in_the_order_that_they_are_ready(flags, rows=512, width=512):
    random = np.random.default_rng(0)
    d, x = random.integers(-1, 2, (2, CORES, rows, width)).astype("f4")
    used = random.random(rows) < 0.1
    x[:, ~used] = 0
    weights = permutations(random, width)
    inputs = map(bf16, [d, x, *(np.stack([w] * CORES) for w in weights)])
    *updated, last = run(backward_pass(rows, width), *inputs, flags=flags)
    for got, w in zip(updated, weights, strict=True):
        np.testing.assert_array_equal(
            got, [w - np.vstack(d[:, used]).T @ np.vstack(x[:, used])] * CORES
        )
        d = d[..., w.argmax(0)]
    np.testing.assert_array_equal(last, d)


@pytest.mark.parametrize("flags", LEVELS, ids=" ".join)
def test_weights_that_are_gathered_early(flags, rows=512, width=512):
    random = np.random.default_rng(0)
    x, weights = random.integers(-99, 99, (CORES, rows, width)), permutations(random, width)
    shards = [w.reshape(CORES, -1, width) for w in weights]
    (got,) = run(sharded_layers(rows, width, stored="f32"), bf16(x), *shards, flags=flags)
    for w in weights:
        x = x[..., w.argmax(0)]
    np.testing.assert_array_equal(got, x)


@pytest.mark.parametrize("target", ["trn1", "trn2"])
@pytest.mark.parametrize("model", [backward_pass, sharded_layers])
def test_most_of_the_collectives_time_is_hidden(model, target):
    together, alone = (
        estimate(model(4096, 2048, exchanges), ["--target", target]) for exchanges in (True, False)
    )
    added = together["time_ns"] - alone["time_ns"]
    assert added < 0.6 * together["engines"]["collective"]["busy_ns"]


def test_only_the_next_layers_weights_are_gathered_early():
    few, many = (
        estimate(sharded_layers(4096, 2048, layers=layers, stored="f32"))["hbm_peak_bytes"]
        for layers in (12, 20)
    )
    shard_bytes = 2048 // CORES * 2048 * 4
    assert many - few < 9 * shard_bytes


@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_skipped_trips_keep_the_time_of_collectives_in_flight(target, tmp_path):
    x, count = typed((512, 512), "bf16"), typed((), "i32")
    body = f"""%zero = stablehlo.constant dense<0> : {count}
      %r:3 = stablehlo.while(%i = %zero, %u = %x, %v = %x) : {count}, {x}, {x} cond {{
        %trips = stablehlo.constant dense<1500> : {count}
        %more = stablehlo.compare LT, %i, %trips : ({count}, {count}) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : {count}
        %next = stablehlo.add %i, %one : {count}
        %sum = "stablehlo.all_reduce"(%u) {reducer("add", "bf16")} {{{GROUP}}} : ({x}) -> {x}
        %product = stablehlo.dot %v, %x : ({x}, {x}) -> {x}
        stablehlo.return %next, %sum, %product : {count}, {x}, {x}
      }}"""
    model = replicated([body], {"%x": x}, {"%r#1": x, "%r#2": x})
    flags = ["--target", target]
    skipped, whole = estimate(model, flags), estimate(model, [*flags, "--report", tmp_path / "r"])
    assert skipped["time_ns"] == whole["time_ns"]
