"""Loading and saving the state of an engine's random generators."""

import numpy as np
import pytest
from harness import emit, estimate, refusal, run, run_with_report
from nki_kernels import kernel
from numpy.testing import assert_array_equal

each_engine = pytest.mark.parametrize(
    ("target", "engine", "words"), [("trn2", "gpsimd", 6), ("trn3", "vector", 24)]
)


def random_state(words):
    return np.random.default_rng(0).integers(0, 1 << 32, (32, words), np.uint32)


def xorwow(state, count):
    """The generator of Marsaglia's "Xorshift RNGs" in each row: its numbers, and its next state."""
    x, y, z, w, v, d = state.T[:6]
    numbers = []
    for _ in range(count):
        t = x ^ x >> 2
        x, y, z, w, v, d = y, z, w, v, v ^ v << 4 ^ t ^ t << 1, d + np.uint32(362437)
        numbers.append(d + v)
    return np.stack(numbers, 1), np.stack([x, y, z, w, v, d, *state.T[6:]], 1)


@each_engine
def test_each_partition_draws_from_the_state_that_it_was_given(target, engine, words):
    body = f"""
        nisa.rand_set_state(nl.load(state), engine=nisa.{engine}_engine)
        nisa.rng(bits := new(50, nl.uint32), engine=nisa.{engine}_engine)
        return stored(bits)
    """
    state = random_state(words)
    (bits,) = run(kernel("state", body), state, flags=["--target", target])
    assert_array_equal(bits, xorwow(state, 50)[0])


@each_engine
@pytest.mark.parametrize("stage", ["nki", "isa", "bir"])
def test_a_saved_state_resumes_the_numbers(target, engine, words, stage):
    body = f"""
        engine = nisa.{engine}_engine
        nisa.rand_set_state(nl.load(state), engine=engine)
        nisa.rng(new(7, nl.uint32), engine=engine)
        nisa.rand_get_state(saved := new({words}, nl.uint32), engine=engine)
        nisa.rng(new(3, nl.uint32), engine=engine)
        nisa.rand_set_state(saved, engine=engine)
        nisa.rng(bits := new(5, nl.uint32), engine=engine)
        return stored(saved), stored(bits)
    """
    state, flags = random_state(words), ["--target", target, "--shapes", f"ui32[32,{words}]"]
    saved, bits = run(emit(kernel("state", body), stage, flags), state)
    assert_array_equal(saved, xorwow(state, 7)[1])
    assert_array_equal(bits, xorwow(state, 12)[0][:, 7:])


@pytest.mark.parametrize(
    ("target", "engine", "words", "cause"),
    [
        ("trn1", "gpsimd", 6, "has_gpsimd_random"),
        ("trn2", "vector", 24, "has_vector_random_state"),
        ("trn3", "vector", 6, "must have 24"),
        ("trn3", "gpsimd", 24, "must have 6"),
    ],
)
def test_a_state_that_the_engine_lacks_is_refused(target, engine, words, cause):
    body = f"nisa.rand_set_state(x := nl.load(x), engine=nisa.{engine}_engine); return stored(x)"
    assert cause in refusal(kernel("x", body), random_state(words), flags=["--target", target])


def test_an_estimate_follows_a_loaded_state_to_a_loop(tmp_path):
    body = """
        nisa.rand_set_state(nl.load(state), engine=nisa.gpsimd_engine)
        nisa.rng(bits := new(1, nl.uint32), engine=nisa.gpsimd_engine)
        nisa.register_load(trips := nisa.register_alloc(), nl.bitwise_and(bits, 63)[0, 0])
        for _ in nl.dynamic_range(trips):
            nisa.memset(bits, 0)
        return stored(bits)
    """
    model, state = kernel("state", body), random_state(6)
    np.save(tmp_path / "state.npy", state)
    report = estimate(model, ["--target", "trn2", "--inputs", tmp_path / "state.npy"])
    ran = run_with_report(model, state, flags=["--target", "trn2"]).report
    assert report["instructions"] == ran["instructions"]
