"""tonga plan, on small configs."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import random_plans
import tonga
from browser import in_browser, needs_browser
from tonga._plan import command

HIDDEN, INNER, HEADS, SHARED, LAYERS, WORDS = 256, 512, 4, 1, 5, 1000
LLAMA = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_attention_heads": HEADS,
    "num_key_value_heads": SHARED,
    "num_hidden_layers": LAYERS,
    "vocab_size": WORDS,
}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 4, "num_hidden_layers": 1}
HEAD = HIDDEN // HEADS
SHORT = {"input": 128, "output": 32, "jobs": 1}


@pytest.fixture(scope="module")
def torch():
    os.environ["HF_HUB_OFFLINE"] = "1"
    pytest.importorskip("transformers")
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def saved(torch, tmp_path_factory):
    def save(config):
        folder = tmp_path_factory.mktemp("<i>model")
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return save


@pytest.fixture(scope="module")
def searched(saved):
    """The command's JSON, and the folder of its page."""
    folder = saved(LLAMA)
    flags = ["--instance", "trn1.2xlarge", "--input", "128", "--output", "32", "--batch", "1,64"]
    files = ["--json", str(folder / "plan.json"), "--report", str(folder / "plan #1.html")]
    assert command.main([str(folder), *flags, "--price", "1.8", "--ttft", "1", *files]) == 0
    return json.loads((folder / "plan.json").read_text()), folder


def matrix_parameters(tp):
    """Of one device's layers. The one head of keys and values is on every device."""
    return LAYERS * HIDDEN * ((2 * HIDDEN + 3 * INNER) // tp + 2 * HEAD)


def test_memory_follows_the_shapes(searched):
    points = searched[0]["points"]
    assert [(x["tp"], x["dp"], x["batch"]) for x in points] == [(1, 2, 1), (1, 2, 64), (2, 1, 1), (2, 1, 64)]  # fmt: skip
    for x in points:
        parameters = matrix_parameters(x["tp"]) + 2 * WORDS * HIDDEN // x["tp"]
        assert x["weight_bytes"] == pytest.approx(2 * parameters, rel=0.003)
        assert x["cache_bytes"] == LAYERS * x["batch"] * 160 * 2 * HEAD * 2
        assert x["hbm_bytes_per_core"] == x["weight_bytes"] + x["cache_bytes"] + x["scratch_bytes"]
        assert x["fits"] and x["dtype"] == "bf16" and x["hbm_capacity_bytes"] == 16 * 2**30


def test_rates_costs_and_limits_follow_the_times(searched):
    plan = searched[0]
    for x in plan["points"]:
        seconds = (x["ttft_ms"] + 31 * x["tpot_ms"]) / 1e3
        assert x["tokens_per_s"] == pytest.approx(x["dp"] * x["batch"] * 32 / seconds)
        assert x["cost_per_million_tokens"] == pytest.approx(500 / x["tokens_per_s"])
        assert x["within_limits"] == (x["ttft_ms"] <= 1) == (x["batch"] == 1)
        assert x["error_band"].keys() == {"prefill", "decode"}
    assert plan["best"] == plan["points"][0]


def test_short_stacks_give_the_time_of_all_the_layers(searched):
    from tonga._plan import architecture, programs
    from tonga._plan.steps import Layout, Step

    plan, folder = searched
    config = architecture.read_config(folder).to_json_string(use_diff=False)
    step = Step(config, "trn1", Layout(2, 1, 1, 1, "bf16", "bf16"), "prefill", 1, 128, 160)
    replica = architecture.replica(config, step.layout)
    whole = replace(replica, layers=[replica.layers[1]] * LAYERS)
    report = tonga.compile(programs.trace(whole, step, range(LAYERS))[0].contents).estimate()
    assert plan["points"][2]["ttft_ms"] == pytest.approx(report.time_ns / 1e6, rel=0.05)
    assert report.json["collectives"]["count"] == 2 * (2 * LAYERS + 2)
    attention = LAYERS * 2 * 128 * HIDDEN // 2
    assert report.flops / 2 == pytest.approx(2 * 128 * (matrix_parameters(2) + attention), rel=0.01)


@needs_browser
def test_each_point_of_the_page_opens_its_profile(searched, monkeypatch):
    monkeypatch.chdir(searched[1])
    links, title, tags = in_browser(
        """const drawn = [...document.querySelectorAll("svg a")].filter((a) => a.getBBox().width);
        return [drawn.map((a) => decodeURIComponent(new URL(a.href.baseVal, location).pathname)),
                document.querySelector("h1").textContent, document.querySelectorAll("i").length];""",
        "plan #1.html",
    )
    assert "<i>model" in title and tags == 0
    assert len(set(links)) == 4
    assert "decode, tp 2, batch 64, 3 of 5 layers" in Path(links[3]).read_text()


def test_narrow_types_take_less_and_what_does_not_fit_says_what_it_needs(saved):
    large = LLAMA | {"num_hidden_layers": 1, "intermediate_size": 2**27}
    with ThreadPoolExecutor(2) as executor:
        types = {"dtype": ["bf16", "fp8", "int4"], "executor": executor}
        plan = tonga.plan(saved(large), "trn1.2xlarge", tp=2, batch=1, **types, **SHORT)
    assert [round(x.weight_bytes / 2**30) for x in plan.points] == [96, 48, 24]
    assert [x.cache_bytes // 320 for x in plan.points] == [2 * HEAD, HEAD + 2, HEAD // 2 + 2]
    assert not any(x.fits or x.tpot_ms for x in plan.points) and plan.best is None
    assert "needs at least 24.3 GiB on each core, which has 16.0" in str(plan)
    assert "about 4 such cores" in str(plan)


def test_experts_are_split_both_ways(saved):
    plan = tonga.plan(saved(MIXTRAL), "trn1.2xlarge", tp=2, batch=1, dtype="int8", **SHORT)
    assert [(x.ep, x.fits) for x in plan.points] == [(1, True), (2, True)]
    others = HIDDEN * (HIDDEN + 2 * HEAD + 3 * WORDS // 2)
    for x in plan.points:
        assert x.weight_bytes == pytest.approx(4 * 3 * HIDDEN * INNER / 2 + others, rel=0.03)


@pytest.mark.parametrize(("chosen", "dtype"), [([[3, 1]], "int4"), ([[0, 1], [2, 3]] * 2, "fp32")])
def test_the_experts_compute_what_transformers_does(torch, chosen, dtype):
    import transformers
    from tonga._plan import groups, sharding, steps

    torch.manual_seed(0)
    config = transformers.MixtralConfig(hidden_size=8, intermediate_size=6, num_local_experts=4, num_attention_heads=1, num_key_value_heads=1, experts_implementation="eager")  # fmt: skip
    whole = transformers.models.mixtral.modeling_mixtral.MixtralExperts(config).requires_grad_(
        False
    )
    layout = steps.Layout(1, 1, 1, 1, dtype, dtype)
    own = sharding.Experts(whole, groups.mesh(1, 1)[0], layout).to_empty(device="cpu")
    for matrix, weight in (own.up, whole.gate_up_proj), (own.down, whole.down_proj):
        levels = torch.randint(-8, 8, weight.mT.shape)
        weight.copy_(levels.mT / 8)
        low, high = (levels + 8).chunk(2, 1)
        matrix.weight.copy_(low + 16 * high if dtype == "int4" else weight.mT)
        if dtype == "int4":
            matrix.scales.fill_(1 / 8)
    arguments = torch.randn(len(chosen), 8), torch.tensor(chosen), torch.rand(len(chosen), 2)
    tonga.testing.assert_matches(tonga.compile(own, *arguments)(*arguments), whole(*arguments))


def test_training_shards_its_state_and_recomputing_takes_time(saved):
    config = saved(LLAMA | {"num_hidden_layers": 1, "vocab_size": 128})
    kept, redone = tonga.plan(config, "trn1.2xlarge", train=True, tp=1, batch=2, **SHORT).points
    parameters = matrix_parameters(1) // LAYERS + 2 * 128 * HIDDEN
    assert kept.weight_bytes == redone.weight_bytes == pytest.approx(12 * parameters / 2, rel=0.01)
    assert (kept.remat, redone.remat) == (False, True)
    assert redone.step_ms > 1.05 * kept.step_ms
    for x in kept, redone:
        flops, peak = 6 * (parameters - 128 * HIDDEN) * 256, 2 * 128 * 128 * 2.8e6
        assert x.peak_share == pytest.approx(flops / x.step_ms / peak, rel=0.15)
        assert x.tokens_per_s == pytest.approx(2 * 256e3 / x.step_ms)


@pytest.mark.parametrize(
    ("config", "flags", "status", "message"),
    [
        (LLAMA, "--tp 4", 2, "has 2 logical cores"),
        (LLAMA, "--batch 0", 2, "whole number"),
        (LLAMA, "--dtype int3", 2, "int4, and not"),
        (LLAMA, "--ep 2", 2, "must divide"),
        (LLAMA, "--price nan", 2, "above 0"),
        (LLAMA, "--train --tpot 5", 2, "for serving"),
        (LLAMA, "--instance trn9", 2, "trn9"),
        (LLAMA, "--json config.json", 2, "the model's config"),
        (LLAMA, "--report absent/plan.html", 1, "cannot write"),
        ({"model_type": "no such thing"}, "", 1, "cannot read a model's config"),
        ({"model_type": "vit"}, "", 1, "no causal language model"),
    ],
)
def test_refusals(saved, capsys, monkeypatch, config, flags, status, message):
    monkeypatch.chdir(saved(config))
    assert command.main([".", "--instance", "trn1.2xlarge", *flags.split()]) == status
    assert message in capsys.readouterr().err


def test_the_binary_hands_the_command_to_python():
    binary = Path(tonga.__file__).parents[2] / "tonga"
    if not binary.is_file():
        pytest.skip("the package is not in a build folder")
    path = {"PATH": str(Path(sys.executable).parent)}
    done = subprocess.run([binary, "plan", "--help"], env=path, capture_output=True, text=True)
    assert (done.returncode, "--instance NAME" in done.stdout) == (0, True)


# The first three once ended in a traceback.
@pytest.mark.parametrize("seed", [4, 11, 112, *range(20, 30)])
def test_odd_configs_and_options_end_in_a_plan_or_a_refusal(torch, seed):
    random_plans.check_seed(seed)


def test_too_many_layers_are_refused_before_they_are_built(saved):
    with pytest.raises(tonga.Error, match="1 to 1024 layers"):
        tonga.plan(
            saved(LLAMA | {"model_type": "gemma2", "num_hidden_layers": 2**40}),
            "trn1.2xlarge",
            **SHORT,
        )
