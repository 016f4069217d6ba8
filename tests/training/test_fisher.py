import datasets
import numpy as np
import pytest
import torch
from support import generate_lines, random_attention_model, random_model, with_memory

import hf_zslm
from hf_zslm import LaplacePrior, ZslmError
from hf_zslm.adaptation.batches import HeldOutSegments
from hf_zslm.io.symbols import encode_lines, split_lines
from hf_zslm.training.prior import make_line_batch, sum_squared_gradients
from hf_zslm.training.step import Batch, Learner, Optimization


@pytest.mark.parametrize("projection", [True, False])
@pytest.mark.parametrize("conditioning", ["bare", "oest", "plat", "vectors"])
def test_fisher_equals_one_backward_pass_a_line(conditioning, projection):
    model = random_model(conditioning, projection=projection, output_dropout=0.5)
    tokenizer, texts = model.make_tokenizer(), generate_lines("fisher", 7)
    languages = ["eng", "deu", None, "eng", "yor", "eng", "deu"]
    expected = {name: torch.zeros_like(weight) for name, weight in model.network.named_parameters()}
    for text, language in zip(texts, languages, strict=True):
        ids = tokenizer(text + "\n", return_tensors="pt").input_ids
        model.zero_grad()
        logits = model(ids, language=language).logits
        torch.nn.functional.cross_entropy(logits[0, :-1], ids[0, 1:], reduction="sum").backward()
        for name, weight in model.network.named_parameters():
            expected[name] += weight.grad**2
    descriptions = [model.network.conditioning.describe(code)[None] for code in languages]
    lines = map(make_line_batch, split_lines(encode_lines(tokenizer, texts)), descriptions, strict=True)
    torch.testing.assert_close(sum_squared_gradients(model.network, lines), expected, rtol=1e-3, atol=1e-5)


def test_the_penalty_is_the_gaussians_negative_log_density(any_model):
    weights = dict(any_model.network.named_parameters())
    prior = LaplacePrior(
        {name: torch.randn_like(weight) for name, weight in weights.items()},
        {name: torch.rand_like(weight) + 0.5 for name, weight in weights.items()},
    )
    expected = 0
    for name, weight in weights.items():
        normal = torch.distributions.Normal(prior.mean[name], prior.precision[name] ** -0.5)
        expected += (normal.log_prob(prior.mean[name]) - normal.log_prob(weight)).sum()
    torch.testing.assert_close(prior.penalty(any_model), expected, rtol=1e-4, atol=0)


def test_a_map_step_follows_the_gradient_of_equation_10(lstm_model):
    network, prior = lstm_model.network, LaplacePrior.standard(lstm_model)
    text = torch.randint(2, 90, (9, 2))
    logits = lstm_model(text[:-1].T, language="eng").logits
    loss = (
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), text[1:].T.flatten()) + prior.penalty(lstm_model) / 50
    )
    expected = torch.autograd.grad(loss, list(network.parameters()))
    before = [weight.detach().clone() for weight in network.parameters()]

    learner = Learner(network, Optimization(1.0, max_gradient_norm=1e9), torch.float32)
    learner.optimizers = [torch.optim.SGD(network.parameters(), 1.0)]
    learner.add_penalty(prior, 1 / 50)
    learner.step(Batch(text, network.conditioning.describe("eng")[None], torch.zeros(2)), 1.0)
    moved = [old - new.detach() for old, new in zip(before, network.parameters(), strict=True)]
    torch.testing.assert_close(moved, list(expected), atol=1e-5, rtol=1e-4)


def test_the_attention_fisher_equals_the_gradients_of_each_line_given_the_others():
    texts = generate_lines("fisher", 5)
    model = with_memory(random_attention_model(), texts)
    tokenizer, weights = model.make_tokenizer(), dict(model.network.named_parameters())
    expected = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    for text in texts:
        others = with_memory(random_attention_model(), [line for line in texts if line != text])
        ids = tokenizer(text + "\n", return_tensors="pt").input_ids
        torch.nn.functional.cross_entropy(others(ids).logits[0, :-1], ids[0, 1:], reduction="sum").backward()
        for name, weight in others.network.named_parameters():
            expected[name] += weight.grad**2
    lines = split_lines(encode_lines(tokenizer, texts))
    segments = HeldOutSegments(model, lines, model.network.conditioning.describe(None)[None])
    batches = [segments.make_batch(np.array([index]), model.get_memory_index()) for index in range(len(texts))]
    torch.testing.assert_close(sum_squared_gradients(model.network, batches), expected, rtol=2e-3, atol=1e-4)


def test_estimate_prior_makes_a_model_adaptable(any_model, lines):
    any_model.prior = None
    table = datasets.Dataset.from_dict({"text": lines[:40], "language": ["eng", "deu"] * 20})
    prior = hf_zslm.estimate_prior(any_model, table, line_count=8)
    by_code = hf_zslm.estimate_prior(any_model, {"eng": lines[:40:2], "German": lines[1:40:2]}, line_count=8)
    torch.testing.assert_close(vars(prior), vars(by_code), atol=0, rtol=0)
    torch.testing.assert_close(prior.mean, dict(any_model.network.named_parameters()), atol=0, rtol=0)
    used, unused = any_model.make_tokenizer().convert_tokens_to_ids([" ", "~"])
    assert prior.precision["head.bias"][used] > prior.precision["head.bias"][unused] >= 1
    lm = hf_zslm.LanguageModel(any_model)
    with pytest.raises(ZslmError, match="estimate_prior"):
        lm.adapt(lines[:20])
    any_model.prior = hf_zslm.estimate_prior(lm, lines[:20], line_count=4)
    assert lm.adapt(lines[:20]).score(lines[80:]).bpc < lm.score(lines[80:]).bpc
