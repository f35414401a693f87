"""Composite ops whose steps must not leave float32's range before their results do."""

import numpy as np
from harness import run
from program import Program


def test_batch_norm_with_a_huge_scale_and_of_equal_elements():
    p = Program()
    x = p.input("f32", np.full((41, 3), [1, 3 * 2.0**40, 7]))
    scale, offset = p.input("f32", [3e38, 1, 1]), p.input("f32", [5, 6, 7])
    wanted = [np.broadcast_to(offset.array, x.shape), x.array[0], np.zeros(3)]
    results = [p.value("f32", array) for array in wanted]
    attributes = "epsilon = 1.0e-5 : f32, feature_index = 1 : i64"
    p.check(p.emit("batch_norm_training", [x, scale, offset], results, attributes))


def test_uniform_numbers_over_the_whole_range():
    p = Program()
    operands = [p.constant("f32", -3e38), p.constant("f32", 3e38), p.constant("i64", [4000])]
    attributes = "rng_distribution = #stablehlo<rng_distribution UNIFORM>"
    (got,) = run(p.text([p.op("rng", operands, np.zeros(4000), attributes)]))
    counts = np.histogram(got.astype(float), 4, (-3e38, 3e38))[0]
    np.testing.assert_allclose(counts, 1000, atol=120)
