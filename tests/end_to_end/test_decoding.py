"""One new token for each sequence, whose heads share the partitions."""

import numpy as np
import pytest
from harness import bf16, emit, estimate, module, round_bf16, run, typed
from test_instruction_choice import UNTHROTTLED, every_level, normal

HEADS, GROUP, WIDTH = 8, 4, 64


def attention(batch, keys):
    rows = (batch, HEADS, GROUP)
    q, cache = typed((*rows, WIDTH), "bf16"), typed((batch, keys, HEADS, WIDTH), "bf16")
    row, wide, narrow = typed(rows), typed((*rows, keys)), typed((*rows, keys), "bf16")

    def fold(name, op, x, first):
        return f"""%{name}0 = stablehlo.constant dense<{first}> : tensor<f32>
          %{name}1 = stablehlo.reduce({x} init: %{name}0) applies stablehlo.{op}
            across dimensions = [3] : ({wide}, tensor<f32>) -> {row}
          %{name} = stablehlo.broadcast_in_dim %{name}1, dims = [0, 1, 2] : ({row}) -> {wide}"""

    by_head = "batching_dims = [0, 1] x [0, 2]"
    body = f"""
      %s = stablehlo.dot_general %arg0, %arg1, {by_head}, contracting_dims = [3] x [3]
        : ({q}, {cache}) -> {wide}
      {fold("peak", "maximum", "%s", "0xFF800000")}
      %d = stablehlo.subtract %s, %peak : {wide}
      %e = stablehlo.exponential %d : {wide}
      {fold("sum", "add", "%e", "0.0")}
      %p = stablehlo.divide %e, %sum : {wide}
      %w = stablehlo.convert %p : ({wide}) -> {narrow}
      %r = stablehlo.dot_general %w, %arg2, {by_head}, contracting_dims = [3] x [1]
        : ({narrow}, {cache}) -> {q}"""
    return module(body, [q, cache, cache], {"%r": q})


@every_level
def test_grouped_queries(flags, batch=3, keys=512):
    q = round_bf16(normal(batch, HEADS, GROUP, WIDTH) / 4)
    k, v = (round_bf16(normal(batch, keys, HEADS, WIDTH)) for _ in "kv")
    (got,) = run(attention(batch, keys), bf16(q), bf16(k), bf16(v), flags=flags)
    terms = np.exp(np.einsum("bhgd,bkhd->bhgk", q.astype(float), k))
    wanted = np.einsum("bhgk,bkhd->bhgd", terms / terms.sum(-1, keepdims=True), v)
    np.testing.assert_allclose(got, wanted, atol=8e-3)


@pytest.mark.parametrize("batch", [3, 8])
def test_scores_change_layout_without_a_trip_through_hbm(batch):
    model = attention(batch, 512)
    assert "packed=" in emit(model, "graph")
    result_bytes = batch * HEADS * GROUP * WIDTH * 2
    assert estimate(model, UNTHROTTLED)["hbm_write_bytes"] < 1.1 * result_bytes
