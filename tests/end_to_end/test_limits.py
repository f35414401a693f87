import zipfile

import extremes
import numpy as np
import pytest
from harness import estimate, module, refusal, run, save_model, tonga

X = np.float32([1, -2, 3, -4])


@pytest.mark.parametrize(
    ("build", "size", "code"),
    [
        (extremes.splat, 2**40, "NCC_EOOM001"),
        (extremes.big_input, 2**40, "NCC_EOOM001"),
        (extremes.reduced_splat, 2**40 + 1, "NCC_EPRS002"),
        (extremes.reduced_iota, 2**31 + 1, "NCC_EDEC002"),
        (extremes.nested_cases, 101, "NCC_EPRS002"),
        (extremes.nested_whiles, 101, "NCC_EPRS002"),
        (extremes.doubling_calls, 60, "NCC_EPRS002"),
        (extremes.doubling_empty_calls, 60, "NCC_EPRS002"),
        (extremes.chained_types, 60, "NCC_EPRS002"),
        (extremes.chained_attributes, 60, "NCC_EPRS002"),
        (extremes.deep_json, 100_000, "NCC_EBVF020"),
    ],
)
def test_past_a_limit_is_refused(build, size, code):
    assert code in refusal(build(size))


def test_the_longest_iota_is_right_and_needs_no_memory():
    assert estimate(extremes.reduced_iota(2**31))["hbm_read_bytes"] < 2**20
    long, short = f"tensor<{2**31}xi64>", "tensor<2xi64>"
    body = f"""%0 = stablehlo.iota dim = 0 : {long}
        %1 = stablehlo.slice %0 [{2**31 - 2}:{2**31}] : ({long}) -> {short}"""
    assert run(module(body, [], {"%1": short}))[0].tolist() == [2**31 - 2, 2**31 - 1]


def test_the_deepest_nesting_runs():
    assert run(extremes.nested_whiles(95), np.int32(3))[0] == 3
    assert (run(extremes.nested_cases(95), np.int32(0), X)[0] == -X).all()


@pytest.mark.parametrize("count", [1, 3, 300])
def test_a_case_of_any_width_finds_its_branch(count, tmp_path):
    program = tmp_path / "case.json"
    tonga("compile", save_model(tmp_path, extremes.many_branches(count)), "-o", program)
    for index in {-(2**31), -1, 0, count // 2, count - 2, count - 1, 2**31 - 1}:
        taken = index if 0 <= index < count else count - 1
        assert (run(program, np.int32(index))[0] == taken).all()


def test_a_long_chain_and_many_arrays():
    assert (run(extremes.chain(2000), X)[0] == abs(X) + 2000 * X).all()
    inputs = np.arange(4000, dtype=np.float32).reshape(1000, 4)
    assert (np.stack(run(extremes.many_arrays(1000), *inputs)) == -inputs).all()


def test_the_instruction_limit_holds_before_and_during_a_run():
    limit = ["--instruction-limit", "200"]
    assert "runs about" in refusal(extremes.reduced_iota(2**31), flags=limit)
    assert "has not ended" in refusal(extremes.nested_whiles(2), np.int32(-1), flags=limit)
    assert run(extremes.nested_whiles(2), np.int32(2), flags=limit)[0] == 2


def test_a_run_larger_than_the_computer_is_refused(tmp_path):
    flags = ["--target", tmp_path / "chip.json"]
    flags[1].write_text(f'{{"hbm_bytes": {2**44}}}')
    assert "NCC_ESYS001" in refusal(extremes.splat(2**40), flags=flags)
    assert "NCC_ESYS001" in refusal(extremes.carried(2**40), np.bool_(False), flags=flags)


def test_a_zip_bomb_is_refused_before_it_is_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("arr_0.npy", "arr_1.npy"):
            archive.writestr(name, bytes(1000))
            archive.getinfo(name).file_size = 2**29 + 2**20  # as the directory will say
    model = save_model(tmp_path, extremes.many_arrays(2))
    assert "unpacks to" in tonga("run", model, "--inputs", tmp_path / "bomb.npz", status=1).stderr
