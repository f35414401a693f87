"""GPT-2 writes text on a simulated NeuronCore, and PyTorch checks every token.

pip install '.[torch]' transformers
python examples/pretrained/gpt2.py "The capital of France is" --tokens 12
"""

import argparse
import sys

import tonga
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedModel
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

TARGETS = ("trn1", "inf2", "trn2", "trn3")


def export_step(model: PreTrainedModel, context: int) -> torch.export.ExportedProgram:
    """One token in, the next one's logits out. The keys and values stay in the module's buffers."""
    model.generation_config = GenerationConfig(use_cache=True, cache_implementation="static")
    step = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=context)
    example = {"input_ids": torch.tensor([[0]]), "cache_position": torch.tensor([0])}
    # Otherwise the export builds C++ guards that nothing uses.
    with torch.no_grad(), torch._dynamo.config.patch(enable_cpp_symbolic_shape_guards=False):
        return torch.export.export(step, (), example, strict=True)


def generate(program: tonga.Program, prompt: list[int], count: int) -> list[int]:
    """Greedy decoding. The prompt goes through the same program, a token at a time."""
    tokens = list(prompt)
    for position in range(len(prompt) + count - 1):
        logits = program(
            input_ids=torch.tensor([[tokens[position]]]), cache_position=torch.tensor([position])
        )
        if position + 1 == len(tokens):
            tokens.append(int(logits.argmax()))
    return tokens


@torch.no_grad()
def generate_with_pytorch(model: torch.nn.Module, prompt: list[int], count: int) -> list[int]:
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The quickest way to learn a language is")
    parser.add_argument("--tokens", type=int, default=12, help="how many to generate")
    parser.add_argument("--context", type=int, default=128, help="how many the cache holds")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--target", default="trn1", help="the chip that computes the text")
    given = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(given.model)
    model = AutoModelForCausalLM.from_pretrained(given.model).eval()
    prompt = tokenizer.encode(given.prompt) or [tokenizer.bos_token_id]
    limit = model.config.max_position_embeddings
    if not len(prompt) + given.tokens <= given.context <= limit:
        parser.error(f"--context must be from {len(prompt) + given.tokens} to {limit}")

    expected = generate_with_pytorch(model, prompt, given.tokens)
    program = tonga.compile(export_step(model, given.context), target=given.target)
    tokens = generate(program, prompt, given.tokens)
    print(tokenizer.decode(tokens))
    if tokens != expected:
        sys.exit(f"PyTorch wrote something else:\n{tokenizer.decode(expected)}")
    print("PyTorch gives the same tokens.\n")

    for row in tonga.sweep(program, TARGETS):
        print(f"{row['target']}: {1e9 / row['time_ns']:6.0f} tokens/s ({row['bottleneck']})")


if __name__ == "__main__":
    main()
