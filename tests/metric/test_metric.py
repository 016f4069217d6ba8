import math

import evaluate
import pytest
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

import hf_zslm


@pytest.fixture(scope="module")
def metric():
    return evaluate.load(hf_zslm.METRIC)


@pytest.fixture(scope="module")
def gpt(lines):
    backend = ByteLevelBPETokenizer()
    backend.train_from_iterator(lines, vocab_size=300, special_tokens=["<end>"])
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=300, n_positions=64, n_embd=8, n_layer=1, n_head=1, initializer_range=0.5)
    return GPT2LMHeadModel(config).eval(), PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer, eos_token="<end>"
    )


def test_our_models_get_our_score(metric, adapted, adapted_directory, lines):
    for model in (adapted, adapted.model, str(adapted_directory)):
        assert metric.compute(predictions=lines, model=model) == pytest.approx(adapted.score(lines).figures)


def test_another_model_gets_the_bits_of_its_own_loss(metric, gpt, lines):
    model, tokenizer = gpt
    ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer(lines[0] + "\n").input_ids]])
    bits = model(ids, labels=ids).loss.item() * (ids.shape[1] - 1) / math.log(2)
    result = metric.compute(predictions=["", *lines[:5]], model=model, tokenizer=tokenizer, per_line=True)
    assert result["lines"][1] == pytest.approx(bits / (len(lines[0]) + 1), rel=1e-5)


@pytest.mark.parametrize("per_line", [False, True])
def test_batch_size_and_padding_side_change_nothing(metric, gpt, lines, per_line):
    model, tokenizer = gpt
    found = []
    for tokenizer.padding_side, batch_size in (("left", 1), ("left", 7), ("right", 3)):
        options = {"tokenizer": tokenizer, "batch_size": batch_size, "per_line": per_line}
        found.append(metric.compute(predictions=lines[:20], model=model, **options)["bpc"])
    assert found == pytest.approx([found[0]] * 3, rel=1e-5)


def test_a_long_stream_pays_for_every_token_once(metric, gpt, lines):
    uniform, tokenizer = GPT2LMHeadModel(gpt[0].config), gpt[1]
    torch.nn.init.zeros_(uniform.lm_head.weight)
    tokens = len(tokenizer("\n".join(lines) + "\n").input_ids)
    assert metric.compute(predictions=lines, model=uniform, tokenizer=tokenizer)["bits"] == pytest.approx(
        tokens * math.log2(300)
    )
    assert uniform.training
