"""Gives `tonga plan` small configs and options with odd values. Each must end in a plan or a refusal.

usage: random_plans.py FIRST_SEED END_SEED
"""

import contextlib
import io
import json
import math
import os
import random
import sys
import tempfile
import traceback
from pathlib import Path

from tonga._plan import command

INTERNAL = "NCC_IINT"
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "num_hidden_layers": 1,
    "vocab_size": 300,
    "pad_token_id": 0,
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
MODELS = {
    "llama": {"attention_bias": True, "tie_word_embeddings": False, "rope_theta": 1e4},
    "mistral": {"sliding_window": 8},
    "qwen2": {"max_position_embeddings": 64},
    "gemma2": {"sliding_window": 8, "num_hidden_layers": 2, "attn_logit_softcapping": 30.0},
    "phi3": {"hidden_act": "silu", "rms_norm_eps": 1e-5},
    "mixtral": EXPERTS,
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "gpt2": {"n_positions": 64},
}
ODD_VALUES = [0, -1, 1, 2, 3, 5, 7, 33, 130, 10**4, 2**31, 2**70, 0.5, math.nan, None, True, "", "<x>", [], {}]  # fmt: skip
CHOICES = {
    "instance": ["trn1.2xlarge", "inf2.xlarge", "trn2.3xlarge", "trn1", '{"base": "trn3"}'],
    "input": [1, 7, 16, 130],
    "output": [1, 9],
    "tp": [1, 2],
    "batch": [1, 3],
}
EXTRAS = {
    "dtype": ["fp32", "fp16", "fp8", "int8", "int4"],
    "cache-dtype": ["fp8", "int8", "int4"],
    "ep": [1, 2],
    "lnc": [1, 2],
    "price": [1.5],
    "ttft": [1e-3, 10],
}


def random_config(draw):
    name = draw.choice(list(MODELS))
    config = {"model_type": name, "dtype": "bfloat16", **SIZES, **MODELS[name]}
    for key in draw.sample(list(config), draw.choice([0, 1, 1, 2])):
        config[key] = draw.choice(ODD_VALUES)
    return config


def random_options(draw):
    extras = {name: EXTRAS[name] for name in draw.sample(list(EXTRAS), draw.choice([0, 1, 2]))}
    options = {name: draw.choice(values) for name, values in (CHOICES | extras).items()}
    if draw.random() < 0.15:
        options[draw.choice(list(options))] = draw.choice(ODD_VALUES)
    words = [f"--{name}={value}" for name, value in options.items()]
    return [*words, "--jobs=1", *(["--train", "--no-remat"] if draw.random() < 0.15 else [])]


def check_plan(plan):
    for point in plan["points"]:
        assert INTERNAL not in (point["error"] or ""), point["error"]
        for name in "ttft_ms", "tpot_ms", "step_ms", "tokens_per_s", "weight_bytes":
            assert point[name] is None or 0 < point[name] < math.inf, point


def run_command(words):
    """Returns its status and all that it printed."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            return command.main(words), printed.getvalue()
        except SystemExit as refused:  # by the parser of arguments
            return refused.code, printed.getvalue()


def check_seed(seed):
    draw = random.Random(seed)
    config, options = random_config(draw), random_options(draw)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        files = [f"--json={folder}/plan.json", f"--report={folder}/plan.html"]
        try:
            status, printed = run_command([folder, *options, *files])
            if status:
                assert "error" in printed and INTERNAL not in printed, printed
            else:
                check_plan(json.loads(Path(folder, "plan.json").read_text()))
        except Exception as error:
            error.add_note(f"seed {seed}: {config} {options}")
            raise


def main(first, end):
    os.environ["HF_HUB_OFFLINE"] = "1"
    failures = 0
    for seed in range(int(first), int(end)):
        print(f"seed {seed}", flush=True)
        try:
            check_seed(seed)
        except Exception:
            failures += 1
            traceback.print_exc(file=sys.stdout)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
