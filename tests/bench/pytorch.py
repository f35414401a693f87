"""Hugging Face layers at full size: their simulated time, and the wait for them.

usage: pytorch.py [JAX_LLAMA_LAYER.mlir]
"""

import sys
import time

import tonga
import torch
import transformers

TOKENS = 2048
LLAMA_3_8B = {"intermediate_size": 14336, "num_key_value_heads": 8}


def on_meta(kind, layers, **settings):
    config = kind.config_class(num_hidden_layers=layers, use_cache=False, **settings)
    with torch.device("meta"):
        embeddings = torch.empty(1, TOKENS, config.hidden_size, dtype=torch.bfloat16)
        return kind(config).bfloat16().eval(), {"inputs_embeds": embeddings}


def one_layer(kind, **settings):
    """With the model's rotary table and final norm."""
    model, inputs = on_meta(kind, 1, **settings)
    return tonga.compile(model, kwargs=inputs).estimate()


def seconds(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def print_wait(model, inputs):
    export, _ = seconds(lambda: torch.export.export(model, (), inputs).run_decompositions())
    whole, _ = seconds(lambda: tonga.compile(model, kwargs=inputs))
    print(f"{type(model).__name__}: tonga.compile takes {whole:.1f} s in all, {whole / export:.2f}"
          " times PyTorch's export and one decomposition")  # fmt: skip


def main():
    llama = one_layer(transformers.LlamaModel, **LLAMA_3_8B)
    print(f"Llama-3-8B layer: {llama.time_ns / 1e6:.2f} ms")
    for path in sys.argv[1:]:
        print(f"  {llama.time_ns / tonga.compile(path).estimate().time_ns:.3f} times {path}")
    mixtral = one_layer(transformers.MixtralModel)
    expert_flops = 2 * TOKENS * 2 * 3 * 4096 * 14336  # two experts a token, of three matrices each
    share = mixtral.peak_flops_share * expert_flops / mixtral.flops
    print(
        f"Mixtral layer: {mixtral.time_ns / 1e6:.2f} ms, {share:.0%} of peak on its experts' FLOPs"
    )
    print_wait(*on_meta(transformers.LlamaModel, 8, **LLAMA_3_8B))
    print_wait(*on_meta(transformers.BertModel, 12, max_position_embeddings=TOKENS))


if __name__ == "__main__":
    main()
