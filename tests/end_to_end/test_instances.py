"""Instances, and what their links do to a collective's time."""

import pytest
from harness import estimate, tonga, typed

MIB = 1 << 20


def program(op, groups, elements):
    cores, size = sum(map(len, groups)), len(groups[0])
    ins = typed((elements,), "f32")
    outs = typed((elements * size,), "f32") if op == "all_gather" else ins
    members = f"dense<{groups}> : tensor<{len(groups)}x{size}xi64>"
    details = {
        "all_gather": f"all_gather_dim = 0 : i64, replica_groups = {members}",
        "all_to_all": f"split_dimension = 0 : i64, concat_dimension = 0 : i64, "
        f"split_count = {size} : i64, replica_groups = {members}",
        "collective_permute": f"source_target_pairs = {members}",
    }[op]
    return f"""module attributes {{mhlo.num_replicas = {cores} : i32}} {{
      func.func @main(%x: {ins}) -> {outs} {{
        %y = "stablehlo.{op}"(%x) {{{details}}} : ({ins}) -> {outs}
        return %y : {outs}
      }}
    }}"""


def matmul_and_gather(cores):
    x, whole = typed((1024, 1024), "bf16"), typed((1024 * cores, 1024), "bf16")
    members = f"dense<{[list(range(cores))]}> : tensor<1x{cores}xi64>"
    return f"""module attributes {{mhlo.num_replicas = {cores} : i32}} {{
      func.func @main(%x: {x}) -> {whole} {{
        %0 = stablehlo.dot %x, %x : ({x}, {x}) -> {x}
        %1 = stablehlo.dot %0, %x : ({x}, {x}) -> {x}
        %2 = stablehlo.dot %1, %x : ({x}, {x}) -> {x}
        %y = "stablehlo.all_gather"(%2) {{all_gather_dim = 0 : i64, replica_groups = {members}}} : ({x}) -> {whole}
        return %y : {whole}
      }}
    }}"""


@pytest.mark.parametrize(("target", "lnc"), [("trn1", "1"), ("trn2", "1"), ("trn2", "2")])
def test_one_stack_stands_for_cores_that_are_alike(target, lnc):
    flags = ["--target", target, "--lnc", lnc]
    every, one = (estimate(matmul_and_gather(8), flags + more) for more in ([], ["--alike-cores"]))
    assert one["time_ns"] == pytest.approx(every["time_ns"], rel=0.01)
    for key in "instructions", "flops", "hbm_read_bytes", "collectives", "cores":
        assert one[key] == every[key]
    assert sum(op["flops"] for op in one["ops"]) == sum(op["flops"] for op in every["ops"])
    assert one["engines"]["tensor"]["busy_ns"] == pytest.approx(
        every["engines"]["tensor"]["busy_ns"]
    )


def test_cores_that_send_to_each_other_are_not_alike(tmp_path):
    (tmp_path / "model.mlir").write_text(program("collective_permute", [[0, 1], [2, 3]], 8))
    assert (
        "leave it out"
        in tonga("estimate", tmp_path / "model.mlir", "--alike-cores", status=1).stderr
    )


def time_ns(target, op, groups, elements):
    report = estimate(program(op, groups, elements), ["--target", target, "--lnc", "1"])
    return report["critical_path_ns"]["collective"]


def gather_ns(target, cores, result_bytes):
    return time_ns(target, "all_gather", [list(range(cores))], result_bytes // 4 // cores)


@pytest.mark.parametrize(
    ("instance", "cores"),
    [("trn1.2xlarge", 2), ("inf2.48xlarge", 24), ("trn2.3xlarge", 8), ("trn1.32xlarge", 32)],
)
def test_an_instance_holds_its_cores_and_no_more(instance, cores, tmp_path):
    chip = instance.split(".")[0]
    assert gather_ns(instance, cores, 3 * MIB) == gather_ns(chip, cores, 3 * MIB)
    model = tmp_path / "model.mlir"
    model.write_text(program("all_gather", [list(range(cores + 1))], 8))
    done = tonga("estimate", model, "--target", instance, "--lnc", "1", status=1)
    assert f"{instance} has {cores};" in done.stderr


def test_a_second_instance_is_reached_over_the_network():
    assert gather_ns("trn1", 64, 4096) - gather_ns("trn1", 32, 4096) == pytest.approx(15e3, rel=0.1)
    size = 256 * MIB  # half of it comes in at 800 Gbit/s
    extra = gather_ns("trn1", 64, size) - gather_ns("trn1", 32, size)
    assert extra == pytest.approx(size / 2 / 100, rel=0.1)
    assert gather_ns("trn1n", 64, size) < gather_ns("trn1", 64, size)


def test_an_ultraserver_is_quicker_than_the_network():
    for size in (4096, 256 * MIB):
        assert gather_ns("trn2-ultraserver", 256, size) < gather_ns("trn2", 256, size)


def test_a_switch_speeds_up_all_to_all():
    switched = '{"base": "trn2", "torus_columns": 0}'
    times = [time_ns(t, "all_to_all", [list(range(128))], MIB) for t in ("trn2", switched)]
    assert times[0] > 4 * times[1]


def test_a_permute_slows_with_distance():
    def swap_ns(distance):
        pairs = [[core, core ^ distance] for core in range(32)]
        text = program("collective_permute", pairs, 4 * MIB).replace("= 64 : i32", "= 32 : i32")
        return estimate(text)["critical_path_ns"]["collective"]

    on_chip, neighbour, across = map(swap_ns, (1, 2, 4))
    assert on_chip < neighbour < across / 2
