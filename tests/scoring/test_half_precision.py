"""Mixed precision must give nearly the float32 results. A processor without bfloat16 emulates it."""

import pytest
import torch
from support import generate_lines, random_attention_model, with_memory

from hf_zslm.io.symbols import encode_lines, split_lines
from hf_zslm.model.segments import Segments
from hf_zslm.scoring import attention
from hf_zslm.scoring.hardware import autocast, cpu_has_bfloat16
from hf_zslm.scoring.score import Score, make_scorer, score_lines
from hf_zslm.training.step import BatchLoss, EpisodeBatch, Optimization


@pytest.fixture(autouse=True)
def emulate_bfloat16(monkeypatch):
    if not cpu_has_bfloat16():
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


def assert_near(found, expected, tolerance=0.04):
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() <= tolerance * other.norm()


def test_the_networks_gradients_are_those_of_float32(lstm_model):
    network, text = lstm_model.network, torch.randint(2, 90, (21, 4))

    def gradients(dtype):
        with autocast(text.device, dtype):
            logits = network.head(network(text[:-1], network.conditioning.vectors(["eng", None] * 2))[0])
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), text[1:].flatten())
        return torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)

    assert_near(gradients(torch.bfloat16), gradients(torch.float32))


def test_the_attention_networks_gradient_is_that_of_float32(lines):
    model = with_memory(random_attention_model(), lines[:20])
    segments = Segments.from_lines(split_lines(encode_lines(model.make_tokenizer(), lines[20:30])))
    batch = EpisodeBatch(segments, model.network.conditioning.describe("eng")[None], model.get_memory_index())

    def compute_gradient(dtype):
        loss, _ = BatchLoss(model.network, Optimization(0), dtype)(batch)
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])

    assert_near([compute_gradient(torch.bfloat16)], [compute_gradient(torch.float32)])


def test_scores_stay_close_to_exact(adapted, lines, monkeypatch):
    monkeypatch.setattr(attention, "_MIN_HALF_PRECISION_SYMBOLS", 0)
    text = generate_lines("new", 400)[120:]
    mixed = Score.total(score_lines(make_scorer(adapted.model, None, torch.bfloat16), adapted.tokenizer, text))
    assert 0 < abs(mixed.bpc - adapted.score(text, exact=True).bpc) < 0.002
