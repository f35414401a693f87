"""Times the default search of `tonga plan`, or compares its times with programs written by hand.

usage: plan.py           the search for Llama-3-70B on trn2.48xlarge
       plan.py CORPUS    the Llama rows of CORPUS/silicon-models, against CORPUS/tools/check-silicon

It needs the package, torch and transformers, and for the second form JAX and build/tonga.
"""

import json
import resource
import runpy
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONFIG = ROOT / "examples" / "plan" / "llama-3-70b.json"
SIZES = "hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim vocab_size num_hidden_layers"


def time_search(*flags):
    started = time.monotonic()
    plan = ["plan", CONFIG.relative_to(ROOT), "--instance", "trn2.48xlarge", *flags]
    subprocess.run([sys.executable, "-m", "tonga", *plan], check=True, cwd=ROOT)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{time.monotonic() - started:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of processors"
    )


def planned_us(row, sizes):
    import transformers
    from tonga._plan.measure import measure
    from tonga._plan.steps import Layout, Step

    given = row["params"]
    config = transformers.LlamaConfig(**dict(zip(SIZES.split(), sizes, strict=True)))
    layout = Layout(given["tp"], dp=1, ep=1, lnc=1, dtype="bf16", cache_dtype="bf16")
    phase = "decode" if "cache" in given else "prefill"
    shape = given["batch"], given["tokens"], given.get("cache", 2 * given["tokens"])
    step = Step(config.to_json_string(use_diff=False), row["target"], layout, phase, *shape)
    return measure(step, with_page=False).figures["time_ns"] / 1e3


def compare(corpus):
    silicon, ratios = runpy.run_path(corpus / "tools" / "check-silicon"), []
    for row in json.loads((corpus / "silicon-models" / "measurements.json").read_text()):
        if row["group"] and row["builder"] == "llm" and "llama" in row["params"]["model"]:
            sizes = silicon["programs"].LLMS[row["params"]["model"]]
            ratios.append(planned_us(row, sizes) / silicon["predicted_us"](row))
            print(f"{row['id']:44} x {ratios[-1]:.3f}", flush=True)
    print(f"{len(ratios)} rows, from {min(ratios):.3f} to {max(ratios):.3f}")
    return max(abs(ratio - 1) for ratio in ratios) > 0.1


if __name__ == "__main__":
    is_corpus = sys.argv[1:] and not sys.argv[1].startswith("-")
    sys.exit(compare(Path(sys.argv[1])) if is_corpus else time_search(*sys.argv[1:]))
