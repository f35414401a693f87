"""Seeded random programs against numpy, at every optimisation level."""

import near_misses
import pytest
from random_programs import flags_for, generate
from random_steps import STEPS


@pytest.mark.parametrize(("seed", "op"), enumerate(STEPS))
def test_each_op_on_new_inputs(seed, op):
    program, outputs = generate(seed, [op], steps=4)
    program.check(outputs)


@pytest.mark.parametrize("seed", range(24))
def test_chains_of_ops(seed):
    program, outputs = generate(seed)
    program.check(outputs, flags_for(seed))


@pytest.mark.parametrize("seed", range(12))
def test_chains_of_a_few_kinds_of_op(seed):
    program, outputs = generate(seed, kinds=2)
    program.check(outputs, flags_for(seed))


@pytest.mark.parametrize("seed", range(12))
def test_copies_of_a_chain(seed):
    program, outputs = generate(seed, most=20_000, copies=5)
    program.check(outputs, flags_for(seed, copies=5))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("pattern", near_misses.PATTERNS)
def test_rewrites_and_their_near_misses(pattern, seed):
    near_misses.generate(seed, pattern).check(flags_for(seed))
