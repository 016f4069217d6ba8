"""Formats 1 and 2: Chinese characters that are spelled in bytes."""

import math
import random

import pytest
import torch
from support import bits_from_logits, generate_lines, random_legacy_model, with_memory

import hf_zslm
from hf_zslm import LanguageModel
from hf_zslm.legacy.han import han_spelling
from hf_zslm.model.alphabet import BASE_SYMBOLS

EVERYDAY = [bytes([row, cell]).decode("gb2312") for row in range(0xB0, 0xD7) for cell in range(0xA1, 0xFF)]


def generate_chinese(seed, count):
    rng, weights = random.Random(seed), [1 / rank for rank in range(1, len(EVERYDAY) + 1)]
    return ["".join(rng.choices(EVERYDAY, weights, k=20)) + "。" for _ in range(count)]


def spelled(text):
    return torch.tensor([BASE_SYMBOLS.index(f"<0x{byte:02X}>") for byte in text.encode()])


def probability(spelling, character):
    """From a model that gives every byte nothing."""
    ids = spelled(character)
    read = torch.cat([torch.zeros(2, dtype=torch.long), ids[:2]]).unfold(0, 2, 1)
    return float(spelling.mixed(torch.full((3, 1), -math.inf), read, ids[:, None]).sum().exp())


def test_a_characters_chance_is_its_share_of_the_sightings():
    spelling = han_spelling(spelled("山山山水人"), "大")
    total = 2 + 7.05 + 5 / 2  # for those to come, the groups' head starts, and those seen
    assert probability(spelling, "山") == pytest.approx(0.7 * 2 / 5 * 0.85**2 * 1.5 / total, rel=1e-4)
    assert probability(spelling, "水") == pytest.approx(probability(spelling, "山") / 3, rel=1e-4)
    assert probability(spelling, "大") == 0  # it has a symbol, so it is never spelled
    assert probability(spelling, "天") > 100 * probability(spelling, "龘") > 0


def test_new_characters_are_expected_in_the_texts_own_standard():
    simplified, traditional = han_spelling(spelled("这们说话"), ""), han_spelling(spelled("這們說嗎"), "")
    assert probability(simplified, "书") > 3 * probability(traditional, "书")
    assert probability(traditional, "體") > 3 * probability(simplified, "體")


@pytest.mark.parametrize("extra", [[], ["мама ሰ ꔀ 🙂"], ["山"]])
def test_other_text_is_left_alone(extra):
    assert with_memory(random_legacy_model(), generate_lines("han", 60) + extra).memory.get_statistics()[1] is None


def test_every_route_gives_one_distribution_which_follows_what_is_learned(tmp_path):
    lm, test = LanguageModel(with_memory(random_legacy_model(), ["Abc."])), [*generate_chinese(1, 2), "Aꔀ🙂㐀䀀."]
    assert lm.model.memory.get_statistics()[1] is None
    lm.learn(generate_chinese(0, 5))
    assert lm.model.memory.get_statistics()[1]
    ids = torch.tensor([lm.tokenizer("\n".join(test)).input_ids])
    assert lm.score(test).bits == pytest.approx(bits_from_logits(lm.model, lm.tokenizer, test), rel=1e-5)
    output = lm.model(ids, labels=ids)
    torch.testing.assert_close(output.logits.exp().sum(2), torch.ones(ids.shape))
    output.loss.backward()
    assert lm.model.network.head.bias.grad.isfinite().all()
    lm.save_pretrained(tmp_path / "model")
    assert hf_zslm.load(tmp_path / "model", "cpu").score(test) == lm.score(test)
