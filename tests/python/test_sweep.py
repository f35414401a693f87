"""tonga.sweep, in turn and on executors."""

import csv
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
import tonga
from samples import KERNEL, MATMUL, doubling

MODELS = {"matmul": MATMUL, "kernel": (KERNEL, "bf16[128,128]", "bf16[128,512]", "f32[1,512]")}
GRID = (MODELS, ["trn1", "trn2"], {"launch_ns": [0, 1000], "tensor_ghz": [1.0]})


@pytest.fixture(scope="module")
def table():
    return tonga.sweep(*GRID)


def test_each_point_is_that_programs_estimate(table):
    points = [(row["model"], row["target"], row["launch_ns"]) for row in table]
    assert points == [(m, t, ns) for m in MODELS for t in ("trn1", "trn2") for ns in (0, 1000)]
    target = {"base": "trn2", "launch_ns": 1000, "tensor_ghz": 1}
    report = tonga.compile(MATMUL, target=target).estimate()
    assert (table[3]["time_ns"], table[3]["dma"]) == (
        report.time_ns,
        report.engines["dma"].utilization,
    )


def test_the_table_prints_and_saves(table, tmp_path):
    assert str(table).splitlines()[1].split()[:3] == ["matmul", "trn1", "0"]
    table.to_csv(tmp_path / "sweep.csv")
    with open(tmp_path / "sweep.csv") as file:
        assert [float(row["time_ns"]) for row in csv.DictReader(file)] == [
            row["time_ns"] for row in table
        ]


def test_constants_apply_over_a_target_file(tmp_path):
    (tmp_path / "chip.json").write_text('\ufeff{"base": "trn2", "launch_ns": 0}', encoding="utf-8")
    (row,) = tonga.sweep(MATMUL, tmp_path / "chip.json", {"tensor_ghz": [1]})
    target = {"base": "trn2", "launch_ns": 0, "tensor_ghz": 1}
    assert row["time_ns"] == tonga.compile(MATMUL, target=target).estimate().time_ns


def test_a_program_keeps_its_options():
    program = tonga.compile(doubling("8xf64"), demote_f64=True, target="trn3")
    (row,) = tonga.sweep(program)
    assert (row["target"], row["time_ns"]) == ("trn3", program.estimate().time_ns)


def test_a_refused_point_is_a_row_but_a_wrong_constant_is_an_error():
    small, large = tonga.sweep(doubling("1024x1024xf32"), constants={"hbm_bytes": [2**21, 2**30]})
    assert small["time_ns"] is None and small["error"].startswith("NCC_EOOM001")
    assert large["time_ns"] > 0 and large["error"] is None
    with pytest.raises(tonga.UsageError, match="hbm_size"):
        tonga.sweep(MATMUL, constants={"hbm_size": [1]})


def test_threads_and_processes_give_the_same_table(table):
    spawn = multiprocessing.get_context("spawn")
    for executor in (ThreadPoolExecutor(2), ProcessPoolExecutor(2, spawn)):
        with executor:
            assert tonga.sweep(*GRID, executor=executor) == table


def test_a_dask_cluster_gives_the_same_table(table):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its HTTP server starts anyway
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        executor = client.get_executor()
        with distributed.get_task_stream(client) as stream:
            assert tonga.sweep(*GRID, executor=executor) == table
        assert len(stream.data) == len(table)
        with pytest.raises(tonga.UsageError, match="trn9") as caught:
            tonga.sweep(MATMUL, "trn9", executor=executor)
        assert caught.value.code.startswith("NCC_ETGT")
