"""Hugging Face's models as users call them, against PyTorch's own results."""

import pytest
import tonga
from tonga.testing import assert_matches

pytest.importorskip("diffusers")
import torch
import transformers
from architectures import ARCHITECTURES, error_of


@pytest.fixture
def llama():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield ARCHITECTURES["Llama"].build(is_small=True)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture(name):
    assert error_of(ARCHITECTURES[name]) < 1e-4


def test_hidden_states_attentions_and_the_default_cache(llama):
    llama.set_attn_implementation("eager")
    ids, flags = (
        torch.randint(96, (2, 7)),
        {"output_hidden_states": True, "output_attentions": True},
    )
    got, wanted = tonga.compile(llama, ids, kwargs=flags)(ids, **flags), llama(ids, **flags)
    assert len(got.attentions) == 2
    assert_matches([got.hidden_states, got.attentions], [wanted.hidden_states, wanted.attentions])
    following = [llama(ids[:, :1], past_key_values=x.past_key_values) for x in (got, wanted)]
    assert_matches(following[0].logits, following[1].logits)


def test_one_program_decodes_into_a_static_cache(llama):
    ids, cache = torch.randint(96, (2, 7)), transformers.StaticCache(llama.config, max_cache_len=8)
    llama(ids[:, :4], past_key_values=cache)
    step = tonga.compile(llama, ids[:, :1], kwargs={"past_key_values": cache})
    logits = [step(ids[:, at, None], past_key_values=cache).logits for at in (4, 5, 6)]
    assert_matches(torch.cat(logits, 1), llama(ids).logits[:, 4:])


def test_generate_with_a_static_cache(llama):
    ids = torch.randint(3, 96, (2, 5))
    settings = {"max_new_tokens": 5, "min_new_tokens": 5, "cache_implementation": "static"}
    wanted = llama.generate(ids, **settings)
    llama.forward = torch.compile(llama.forward, backend="tonga", fullgraph=True)
    with tonga.profile() as profile:
        assert torch.equal(llama.generate(ids, **settings), wanted)
    assert profile.report.runs == 5 and len(profile.programs) == 1
