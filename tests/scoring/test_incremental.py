"""The incremental scorer must give what the model's reference path gives."""

import numpy as np
import pytest
import torch
from support import compute_log_probabilities, generate_lines, random_attention_model, with_memory

from hf_zslm import LanguageModel, ZslmError
from hf_zslm.scoring import attention_steps
from hf_zslm.scoring.packing import get_inference_network

TEXTS = ["Ba kɔ́la.\n\nNa ж 中 ba kɔ́", "", "ba " * 12, "Z"]


@pytest.mark.parametrize("max_copied", [512, 7])
def test_any_mixture_of_steps_and_blocks_equals_forward(any_model, max_copied, monkeypatch):
    monkeypatch.setattr(attention_steps, "_MAX_COPIED_ENTRIES", max_copied)
    lm = LanguageModel(any_model)
    for line in generate_lines("memory", 4) if any_model.has_memory else ():
        lm.learn([line * 3])
        lm.score(["a"])  # leaves several tables in the memory
    scorer, context = lm.incremental_scorer(), "Kola ba na ba.\nBa "
    states, totals = scorer.extend([scorer.start(context)] * len(TEXTS), TEXTS)
    for text, state, total in zip(TEXTS, states, totals, strict=True):
        symbols, following = compute_log_probabilities(lm, context + text)
        assert total == pytest.approx(float(symbols[len(scorer.encode(context)) :].sum()), abs=2e-3)
        np.testing.assert_allclose(state.log_probabilities, following, atol=1e-3)
        expected = compute_log_probabilities(lm, context + text + context)[1]
        np.testing.assert_allclose(scorer.read(state, context).log_probabilities, expected, atol=1e-3)


def test_states_are_values_and_keep_their_memory(lines):
    lm = LanguageModel(with_memory(random_attention_model(memory_capacity=90), lines[:5]))
    scorer, expected = lm.incremental_scorer(), lm.rescore(["ab", "cd"], "Na ")
    state = scorer.start("Na ")
    lm.learn(["Na ab ab ab."])
    assert scorer.extend([state, state], ["ab", "cd"])[1] == pytest.approx(expected, abs=1e-4)
    assert scorer.extend([state, state], ["cd", "ab"])[1] == pytest.approx(expected[::-1], abs=1e-4)


def test_packed_weights_lose_nothing_and_follow_changes(adapted):
    network, inputs = adapted.model.fork().network, torch.randn(3, adapted.model.config.embedding_size)
    for change in (0.0, 0.5, 1e-5):  # the last is not exact in float16
        network.head.weight.data.add_(change)
        torch.testing.assert_close(
            get_inference_network(network).head(inputs), network.head(inputs), atol=1e-5, rtol=1e-5
        )


def test_bad_arguments_are_named(adapted):
    scorer = adapted.incremental_scorer()
    with pytest.raises(ZslmError, match="one for each state"):
        scorer.extend([scorer.start()], ["a", "b"])
    with pytest.raises(ZslmError, match="symbol id"):
        scorer.step([scorer.start()], [-1])
