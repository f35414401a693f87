"""Loops, slices and updates that need no copy, and their near misses, which do."""

import random

import numpy as np
import pytest
import reference_ops as ops
from harness import emit, estimate, module, run, run_with_report, typed
from program import Program, assert_matches, stored_array

RNG = np.random.default_rng(0)
LEVELS = pytest.mark.parametrize("level", ["-O0", "-O1", "-O2", "-O3"])
MATMUL = ops.DotAxes([], [], [1], [0])
BY_ROWS = ops.Indexing([1], [0], [], [], [0], 1)


def small(*shape):
    return RNG.integers(-2, 3, shape)


def traffic(report):
    return report["hbm_read_bytes"] + report["hbm_write_bytes"]


def starts(p, x, index, axis):
    return [index if a == axis else p.constant("i32", 0) for a in range(x.rank)]


def take(p, x, index):
    part = ops.dynamic_slice(p, x, starts(p, x, index, 0), [1, *x.shape[1:]])
    return ops.reshape(p, part, x.shape[1:])


def put(p, x, index, part, axis=0):
    part = ops.reshape(p, part, [1 if a == axis else n for a, n in enumerate(x.shape)])
    return ops.dynamic_update_slice(p, x, part, starts(p, x, index, axis))


def offset(p, index, op, number):
    return p.binary(op, index, p.constant(index.element, number))


def zeros(p, like):
    return ops.broadcast(p, p.constant(like.element, 0), like.shape, [])


def clip(p, x):
    for op, limit in (("minimum", 2), ("maximum", -2)):
        x = p.binary(op, x, ops.broadcast(p, p.constant(x.element, limit), x.shape, []))
    return x


def count(p, trips, initial, body, first=0, step=1):
    """A loop on an int32 counter, which `body` gets before the carried values."""
    end, sense = p.constant("i32", first + trips * step), "LT" if step > 0 else "GT"
    return ops.repeat(
        p,
        [p.constant("i32", first), *initial],
        lambda i, *_: [p.compare(sense, i, end)],
        lambda i, *xs: [offset(p, i, "add", step), *body(i, *xs)],
    )[1:]


def donated(p, element, array, output=0):
    value = p.input(element, array)
    p.donations[value] = output
    return value


def layer(p, x, w):
    return p.convert(clip(p, ops.dot(p, x, w, MATMUL, "f32")), "bf16")


def stacked_layers(p, layers=4, rows=2, width=640, is_unrolled=False):
    x, stacks = p.input("bf16", small(rows, width)), []
    for _ in range(2):
        stacks.append(p.input("bf16", small(layers, width, width)))

    def block(i, h):
        return [layer(p, layer(p, h, take(p, stacks[0], i)), take(p, stacks[1], i))]

    if not is_unrolled:
        return count(p, layers, [x], block)
    for i in range(layers):
        (x,) = block(p.constant("i32", i), x)
    return [x]


def stacked_caches(p, is_carried=False, is_donated=True, shape=(3, 4, 512, 128)):
    """Each layer writes a row of its cache, and then reads all of it."""
    cache = donated(p, "bf16", small(*shape), 1) if is_donated else p.input("bf16", small(*shape))
    x, place = p.input("bf16", small(shape[1], 1, shape[3])), p.input("i32", 77)

    def block(i, h, out):
        own = put(p, take(p, out if is_carried else cache, i), place, h, axis=1)
        scores = clip(p, ops.dot(p, h, own, ops.DotAxes([0], [0], [2], [2]), "f32"))
        mixed = ops.dot(p, p.convert(scores, "bf16"), own, ops.DotAxes([0], [0], [2], [1]), "f32")
        return [p.convert(clip(p, mixed), "bf16"), put(p, out, i, own)]

    return count(p, shape[0], [x, cache if is_carried else zeros(p, cache)], block)


def carried_caches(p):
    return stacked_caches(p, is_carried=True)


def kept_caches(p):
    return stacked_caches(p, is_donated=False)


def recurrence(p):
    def step(i, x):
        before = take(p, x, offset(p, i, "subtract", 1))
        return [put(p, x, i, p.binary("add", before, take(p, x, i)))]

    return count(p, 199, [donated(p, "f32", small(200, 512))], step, first=1)


def update_in_branch(p):
    def step(i, x):
        corner = ops.reshape(p, ops.static_slice(p, take(p, x, i), [0], [1], [1]), [])
        test = p.compare("GT", corner, p.constant("f32", 0))
        doubled = lambda: [put(p, x, i, p.binary("add", take(p, x, i), take(p, x, i)))]  # noqa: E731
        return ops.branch(p, test, [doubled, lambda: [x]])

    return count(p, 200, [donated(p, "f32", small(200, 512))], step)


def repeated_attention(p, is_unrolled=False):
    """The query is read by the first matmul, and replaced by the second."""
    query, keys = (p.input("bf16", small(2, steps, 64)) for steps in (512, 1024))

    def attend(_, h):
        scores = clip(p, ops.dot(p, h, keys, ops.DotAxes([0], [0], [2], [2]), "f32"))
        mixed = ops.dot(p, p.convert(scores, "bf16"), keys, ops.DotAxes([0], [0], [2], [1]), "f32")
        return [p.convert(clip(p, mixed), "bf16")]

    return attend(0, query) if is_unrolled else count(p, 2, [query], attend)


def swap_rows(p):
    """The second row is read after the first has been stored."""

    def step(i, x):
        j = p.binary("subtract", p.constant("i32", 199), i)
        once = put(p, x, i, take(p, x, j))
        return [put(p, once, j, take(p, x, i))]

    return count(p, 100, [donated(p, "f32", small(200, 512))], step)


def scatter_add(p, updates=256, rows=5000, width=256, element="f32"):
    table = donated(p, element, small(rows, width))
    places = p.input("i32", RNG.integers(-1, 40, (updates, 1)) ** 3 % (rows + 9) - 1)
    operands = [table, places, p.input(element, RNG.integers(-1, 2, (updates, width)))]
    return ops.scatter(p, operands, BY_ROWS, [1, width], lambda a, b: [p.binary("add", a, b)])


def long_scatter_add(p):
    return scatter_add(p, 1100, 300, 48, "bf16")


def chosen_experts(p, experts=6, width=640):
    w, chosen = p.input("bf16", small(experts, width, width)), p.input("i32", [[4], [1], [9]])
    indexing = ops.Indexing([1, 2], [0], [], [], [0], 1)
    own = ops.gather(p, w, chosen, indexing, [1, width, width])
    x = p.input("bf16", small(3, width))
    return [ops.dot(p, x, own, ops.DotAxes([0], [0], [1], [1]), "f32")]


# Near misses: each still needs values that an update in place would destroy.


def old_value_is_returned(p):
    x = donated(p, "f32", small(9, 300))
    return [put(p, x, p.input("i32", 4), p.input("f32", small(300))), p.binary("add", x, x)]


def both_values_meet(p):
    def step(i, x):
        new = put(p, x, i, take(p, x, offset(p, i, "add", 1)))
        return [clip(p, p.binary("subtract", new, ops.reverse(p, x, [0])))]

    return count(p, 8, [donated(p, "f32", small(9, 300))], step)


def view_from_before_the_loop(p):
    x = donated(p, "f32", small(9, 300))
    first = ops.reshape(p, ops.static_slice(p, x, [0, 0], [1, 300], [1, 1]), [300])
    return count(p, 9, [x], lambda i, y: [put(p, y, i, p.binary("add", take(p, y, i), first))])


def variables_change_places(p):
    x, y = donated(p, "f32", small(9, 300)), p.input("f32", small(9, 300))
    return count(p, 5, [x, y], lambda i, a, b: [put(p, b, i, take(p, a, i)), a])


def variable_is_turned(p):
    x = donated(p, "f32", small(300, 300))
    return count(p, 3, [x], lambda _, a: [p.binary("subtract", a, ops.transpose(p, a, [1, 0]))])


def branch_reads_the_old_value(p):
    x, row = donated(p, "f32", small(9, 300)), p.input("i32", 3)
    new = put(p, x, row, p.input("f32", small(300)))
    sides = [lambda: [p.binary("add", new, x)], lambda: [new]]
    return ops.branch(p, p.compare("GT", row, p.constant("i32", 0)), sides)


def scan_of_slabs(p, trips, read, written):
    x, place = donated(p, "f32", small(5, 6, 40)), p.input("i32", 2)

    def step(i, out):
        row = ops.broadcast(p, p.convert(i, "f32"), [40], [])
        return [put(p, out, written(i), put(p, take(p, x, read(i)), place, row))]

    return count(p, trips, [p.input("f32", small(5, 6, 40))], step)


def scan_leaves_a_slab(p):
    return scan_of_slabs(p, 4, lambda i: i, lambda i: i)


def scan_moves_its_slabs(p):
    return scan_of_slabs(p, 5, lambda i: p.binary("subtract", p.constant("i32", 4), i), lambda i: i)


def scan_writes_a_slab_twice(p):
    return scan_of_slabs(p, 5, lambda i: offset(p, i, "add", 1), lambda i: offset(p, i, "add", 1))


def counter_leaves_the_tensor(p):
    """It runs backwards, past both ends, and is also data."""
    x = p.input("f32", small(6, 300))

    def step(i, total, out):
        scaled = p.binary(
            "multiply", take(p, x, i), ops.broadcast(p, p.convert(i, "f32"), [300], [])
        )
        return [p.binary("add", total, scaled), put(p, out, i, scaled)]

    return count(p, 6, [p.input("f32", small(300)), zeros(p, x)], step, first=8, step=-2)


def nested_counters(p):
    x = donated(p, "f32", small(12, 300))

    def outer(i, y):
        def inner(j, z):
            at = p.binary("add", offset(p, i, "multiply", 4), j)
            return [put(p, z, at, p.binary("add", take(p, z, at), take(p, y, j)))]

        return count(p, 4, [y], inner)

    return count(p, 3, [x], outer)


IN_PLACE = [recurrence, update_in_branch, swap_rows, scatter_add, stacked_caches, carried_caches]
CASES = [
    *IN_PLACE,
    stacked_layers,
    kept_caches,
    long_scatter_add,
    chosen_experts,
    old_value_is_returned,
    both_values_meet,
    repeated_attention,
    view_from_before_the_loop,
    variables_change_places,
    variable_is_turned,
    branch_reads_the_old_value,
    scan_leaves_a_slab,
    scan_moves_its_slabs,
    scan_writes_a_slab_twice,
    counter_leaves_the_tensor,
    nested_counters,
]


def text_of(case, **sizes):
    p = Program()
    return p.text(case(p, **sizes))


@pytest.mark.parametrize("case", CASES)
def test_values(case):
    p = Program()
    outputs = case(p)
    for flags in (["-O0"], ["-O1"], ["-O2"], ["-O3"], ["--target", "trn2"]):
        p.check(outputs, flags)


def shuffle_values(p, seed, values, indices, depth):
    """Random updates, loops and branches. Returns three of the tensors, old or new."""
    chooser, values = random.Random(seed), list(values)

    def value():
        return chooser.choice(values[-2:] if chooser.random() < 0.6 else values)

    def index():
        return offset(p, chooser.choice(indices), "add", chooser.choice([0, 0, 0, 1, -1]))

    def edit_slab():
        x, at = value(), index()
        slab = put(p, take(p, chooser.choice([x, x, value()]), at), index(), row())
        return [put(p, x, chooser.choice([at, at, index()]), slab)]

    def row():
        return take(p, take(p, value(), index()), index())

    def inner(seed, more, counters):
        return shuffle_values(p, seed, [*values[:2], *more], [*indices, *counters], depth + 1)

    def loop(seed, trips):
        initial = [value() for _ in range(3)]
        first = chooser.choice([p.constant("i32", 0)] * 2 + [indices[0]])  # the last is no count
        return ops.repeat(
            p,
            [first, *initial],
            lambda i, *_: [p.compare("LT", i, p.constant("i32", trips))],
            lambda i, *xs: [offset(p, i, "add", 1), *inner(seed, xs, [i, i])],
        )[1:]

    def branch(seed):
        seen = values[-3:]
        sides = [lambda side=side: inner(seed + side, seen, []) for side in range(2)]
        return ops.branch(p, p.compare("GT", index(), p.constant("i32", 1)), sides)

    steps = [
        lambda: [put(p, value(), index(), take(p, value(), index()))],
        lambda: [clip(p, p.binary("subtract", value(), value()))],
        lambda: [ops.reverse(p, value(), [chooser.randrange(3)])],
        edit_slab,
        edit_slab,
        lambda: loop(chooser.getrandbits(30), chooser.choice([2, 4])),
        lambda: branch(chooser.getrandbits(30)),
    ]
    for _ in range(chooser.randint(1, 5 - depth)):
        values += chooser.choice(steps if depth < 2 else steps[:5])()
    return [values[-1], *chooser.sample(values[:-1], 2)]


def random_updates(seed):
    p = Program()
    values = [p.input("f32", small(4, 4, 24)) for _ in range(3)]
    outputs = list(dict.fromkeys(shuffle_values(p, seed, values, [p.input("i32", 1)], 0)))
    p.donations = dict(
        zip(random.Random(seed).sample(values, 2), range(len(outputs)), strict=False)
    )
    return p, outputs


@pytest.mark.parametrize("seed", range(16))
def test_random_updates(seed):
    p, outputs = random_updates(seed)
    p.check(outputs, [f"-O{min(seed % 4, 2)}"])


@pytest.mark.parametrize("stage", ["graph", "isa", "nki", "bir"])
@pytest.mark.parametrize("case", [counter_leaves_the_tensor, chosen_experts, stacked_caches])
def test_saved_stages(case, stage):
    p = Program()
    outputs = case(p)
    assert_matches(run(emit(p.text(outputs), stage), *map(stored_array, p.inputs)), outputs)


@pytest.mark.parametrize("case", IN_PLACE)
def test_only_what_changes_is_written(case):
    p = Program()
    model = p.text(case(p))
    (buffer,) = p.donations
    share = 2.1 if buffer.shape == (200, 512) else 0.2  # those loops change every row
    assert estimate(model)["hbm_write_bytes"] < share * stored_array(buffer).nbytes


@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_scanned_layers_cost_what_unrolled_ones_do(target):
    flags = ["--target", f'{{"base": "{target}", "throttling": 0}}', "--lnc", "1"]
    scanned, unrolled = (
        estimate(text_of(stacked_layers, width=1024, is_unrolled=u), flags) for u in (False, True)
    )
    assert scanned["time_ns"] < 1.05 * unrolled["time_ns"]
    assert traffic(scanned) < 1.01 * traffic(unrolled)


@pytest.mark.parametrize("is_unrolled", [False, True])
def test_assigning_a_variable_hinders_no_fusion(is_unrolled):
    nests = emit(text_of(repeated_attention, is_unrolled=is_unrolled), "graph").split("LoopNest(")
    assert max(nest.count('"contract"') for nest in nests) == 2


def test_a_counted_loop_has_no_barrier():
    assert "AllEngineBarrier" in emit(text_of(update_in_branch), "bir")
    assert "AllEngineBarrier" not in emit(text_of(recurrence), "bir")


def test_chosen_experts_are_read_once():
    report = estimate(text_of(chosen_experts, width=1024))
    assert traffic(report) < 1.05 * 3 * 2 * 1024**2
    assert report["engines"]["gpsimd"]["utilization"] < 0.1


@pytest.mark.parametrize("updates", [100, 700])
def test_a_scatter_keeps_infinities_to_their_places(updates):
    p = Program()
    rows = small(updates, 32).astype(np.float32)
    rows[RNG.integers(0, updates, 60), RNG.integers(0, 4, 60)] = [np.inf, -np.inf, np.nan] * 20
    operands = [p.input("f32", small(30, 32)), p.input("i32", RNG.integers(-1, 31, (updates, 1)))]
    add = lambda a, b: [p.binary("add", a, b)]  # noqa: E731
    p.check(ops.scatter(p, [*operands, p.input("f32", rows)], BY_ROWS, [1, 32], add))


BY_GROUP = (
    "lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [{}], "
    "lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]"
)
WITHIN_GROUPS = (
    "lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0], "
    "lhs_ragged_dimensions = [0]"
)
SIZES = [[150, 150, 150, 150], [0, 431, 1, 100], [0, 0, 0, 0], [600, 0, 0, 0], [300, 290, 40, 7]]


def ragged_dot(numbers, lhs, rhs, groups, result, element="f32"):
    types = [typed(lhs, element), typed(rhs, element), typed([groups], "i32")]
    body = (
        '%0 = "chlo.ragged_dot"(%arg0, %arg1, %arg2) '
        f"{{ragged_dot_dimension_numbers = #chlo.ragged_dot<{numbers}>}}"
        f" : ({', '.join(types)}) -> {typed(result, element)}"
    )
    return module(body, types, {"%0": typed(result, element)})


def membership(sizes, rows):
    ends = np.cumsum(sizes)[:, None]
    return (np.arange(rows) >= ends - np.c_[sizes]) & (np.arange(rows) < ends)


@LEVELS
@pytest.mark.parametrize("summed", [1, 2])
def test_ragged_rows(level, summed):
    x, w = np.float32(small(600, 160)), np.float32(small(4, 160, 160))
    model = emit(ragged_dot(BY_GROUP.format(summed), x.shape, w.shape, 4, x.shape), "bir", [level])
    for sizes in SIZES:
        products = x @ (w if summed == 1 else w.transpose(0, 2, 1))
        expected = (membership(sizes, 600)[..., None] * products).sum(0)
        np.testing.assert_array_equal(run(model, x, w, np.int32(sizes))[0], expected)


@LEVELS
def test_ragged_sums(level):
    x, y = np.float32(small(600, 140)), np.float32(small(600, 36))
    x[599, 0] = np.inf
    model = emit(ragged_dot(WITHIN_GROUPS, x.shape, y.shape, 4, (4, 140, 36)), "bir", [level])
    for sizes in SIZES:
        with np.errstate(invalid="ignore"):
            expected = [np.einsum("mk,mn->kn", x[own], y[own]) for own in membership(sizes, 600)]
        np.testing.assert_array_equal(run(model, x, y, np.int32(sizes))[0], expected)


@pytest.mark.parametrize("stage", ["penguin", "graph", "bir"])
def test_a_ragged_estimate_assumes_even_groups(stage):
    x, w = np.float32(small(512, 64)), np.float32(small(4, 64, 64))
    model = emit(ragged_dot(BY_GROUP.format(1), x.shape, w.shape, 4, x.shape), stage)
    report, even = estimate(model), run_with_report(model, x, w, np.int32([128] * 4)).report
    assert report["time_ns"] == even["time_ns"]
    assert "groups of even size" in report["assumptions"][0]


@pytest.mark.parametrize(
    "shapes",
    [
        (BY_GROUP.format(1), (4096, 2048), (8, 2048, 2048), 8, (4096, 2048)),
        (WITHIN_GROUPS, (4096, 2048), (4096, 2048), 8, (8, 2048, 2048)),
    ],
)
def test_a_ragged_dot_does_only_its_groups_work(shapes):
    report = estimate(ragged_dot(*shapes, "bf16"))
    assert report["flops"] < 1.02 * 2 * 4096 * 2048**2
    assert report["flops"] / report["time_ns"] > 0.4 * 92e3
