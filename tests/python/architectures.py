"""Hugging Face architectures, small with random weights or at full width on the meta device.

As a command, it rewrites the table in docs/pytorch.md.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

import diffusers
import tonga
import torch
import transformers

PAGE = Path(__file__).resolve().parents[2] / "docs" / "pytorch.md"

TEXT = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | TOKENS | {"num_key_value_heads": 2, "head_dim": 8}
IMAGE = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "image_size": 32, "patch_size": 8}  # fmt: skip
TWO_LAYERS = {"num_hidden_layers": 2}


def text(is_small):
    ids = torch.randint(3, 96, (2, 11) if is_small else (1, 2048))
    return {"input_ids": ids}


def padded_text(is_small):
    ids = torch.randint(3, 96, (2, 11) if is_small else (8, 512))
    lengths = torch.arange(ids.shape[1], 0, -3)[: len(ids), None]
    return {"input_ids": ids, "attention_mask": (torch.arange(ids.shape[1]) < lengths).long()}


def images(is_small):
    return {"pixel_values": torch.randn((2, 3, 32, 32) if is_small else (8, 3, 224, 224))}


def translation(is_small):
    return padded_text(is_small) | {"decoder_input_ids": padded_text(is_small)["input_ids"]}


def speech(is_small):
    features = torch.randn((2, 80, 40) if is_small else (1, 80, 3000))
    return {"input_features": features, "decoder_input_ids": torch.randint(96, (len(features), 7))}


def captioned(is_small):
    return images(is_small) | {"input_ids": padded_text(is_small)["input_ids"][:, :77]}


def noisy(is_small):
    sample = torch.randn((2, 4, 8, 8) if is_small else (2, 4, 64, 64))
    prompt = torch.randn(2, 77, 32 if is_small else 1280)
    return {"sample": sample, "timestep": torch.tensor([500, 20]), "encoder_hidden_states": prompt}


def labelled(is_small):
    latents = torch.randn((2, 4, 8, 8) if is_small else (8, 4, 32, 32))
    steps = torch.arange(len(latents))
    return {"hidden_states": latents, "timestep": steps * 100, "class_labels": steps}


@dataclass
class Architecture:
    model: str  # its class
    inputs: object
    small: dict
    both: dict = field(default_factory=lambda: TWO_LAYERS)  # otherwise, the class's defaults

    def build(self, is_small):
        settings = self.both | self.small if is_small else self.both
        if hasattr(diffusers, self.model):
            return getattr(diffusers, self.model)(**settings).eval()
        kind = getattr(transformers, self.model)
        return kind(kind.config_class(**settings)).eval()


EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
UNET = {
    "block_out_channels": (32, 64),
    "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
    "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
    "layers_per_block": 1,
    "cross_attention_dim": 32,
}
WHISPER = {"vocab_size": 96, "d_model": 48, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "max_source_positions": 20, "decoder_start_token_id": 1}  # fmt: skip
ARCHITECTURES = {
    "Llama": Architecture("LlamaForCausalLM", text, DECODER),
    "Qwen3": Architecture("Qwen3ForCausalLM", text, DECODER),
    "Gemma 3": Architecture("Gemma3ForCausalLM", text, DECODER | {"sliding_window": 4}),
    "Phi-3": Architecture("Phi3ForCausalLM", text, DECODER),
    "Mixtral": Architecture("MixtralForCausalLM", text, DECODER | EXPERTS),
    "Qwen3-MoE": Architecture("Qwen3MoeForCausalLM", text, DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    "gpt-oss": Architecture("GptOssForCausalLM", text, DECODER | EXPERTS | {"sliding_window": 4}, TWO_LAYERS | {"num_local_experts": 32}),
    "Mamba": Architecture("MambaForCausalLM", lambda small: {"input_ids": text(small)["input_ids"][:, :128]}, {"vocab_size": 96, "hidden_size": 32}),
    "BERT": Architecture("BertModel", padded_text, TEXT),
    "ModernBERT": Architecture("ModernBertModel", padded_text, TEXT | TOKENS | {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2}),
    "DeBERTa-v2": Architecture("DebertaV2Model", padded_text, TEXT, TWO_LAYERS | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8}),
    "T5": Architecture("T5ForConditionalGeneration", translation, {"vocab_size": 96, "d_model": 32, "d_kv": 8, "d_ff": 48}, {"num_layers": 2}),
    "Whisper": Architecture("WhisperForConditionalGeneration", speech, WHISPER | TOKENS, {"encoder_layers": 2, "decoder_layers": 2}),
    "CLIP": Architecture("CLIPModel", captioned, {"text_config": TEXT | TOKENS | TWO_LAYERS, "vision_config": IMAGE | TWO_LAYERS}, {"text_config": TWO_LAYERS, "vision_config": TWO_LAYERS}),
    "ViT": Architecture("ViTForImageClassification", images, IMAGE),
    "Swin": Architecture("SwinForImageClassification", images, {"image_size": 32, "patch_size": 2, "embed_dim": 12, "window_size": 4}, {"depths": [2, 2], "num_heads": [3, 6]}),
    "ConvNeXt": Architecture("ConvNextForImageClassification", images, {"hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}, {}),
    "MobileNetV2": Architecture("MobileNetV2ForImageClassification", images, {"depth_multiplier": 0.25, "initializer_range": 0.3}, {}),
    "UNet": Architecture("UNet2DConditionModel", noisy, UNET, {}),
    "DiT": Architecture("DiTTransformer2DModel", labelled, {"num_attention_heads": 2, "attention_head_dim": 8, "sample_size": 8}, {"num_layers": 2}),
}  # fmt: skip


@torch.no_grad()
def error_of(architecture):
    """The largest difference from PyTorch in any result, as a share of that result's largest value."""
    torch.manual_seed(0)
    model, inputs = architecture.build(is_small=True), architecture.inputs(True)
    got, wanted = tonga.compile(model, kwargs=inputs)(**inputs), model(**inputs)
    assert type(got) is type(wanted) and got.keys() == wanted.keys()
    pairs = [(got[key], value) for key, value in wanted.items() if torch.is_tensor(value)]
    return max(float((a - b).abs().max() / b.abs().max()) for a, b in pairs)


def report_of(architecture):
    inputs = {
        name: x.to("meta", torch.bfloat16 if x.is_floating_point() else x.dtype)
        for name, x in architecture.inputs(False).items()
    }
    with torch.device("meta"):
        model = architecture.build(is_small=False).to(torch.bfloat16)
    return tonga.compile(model, kwargs=inputs).estimate(), next(iter(inputs.values())).shape


def row(name, architecture):
    report, shape = report_of(architecture)
    cells = f"{error_of(architecture):.0e} | {' x '.join(map(str, shape))} | {report.time_ns / 1e6:.2f} ms"
    return f"| {name} | {cells} | {report.peak_flops_share:.0%} |\n"


if __name__ == "__main__":
    rows = "".join(row(*entry) for entry in ARCHITECTURES.items())
    table = r"(\| Architecture .*\n\|[-|]+\n)(?:\|.*\n)*"
    PAGE.write_text(re.sub(table, lambda found: found[1] + rows, PAGE.read_text()))
