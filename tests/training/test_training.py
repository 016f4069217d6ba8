import json
import math
import os
import random
import socket
from itertools import pairwise

import numpy as np
import pytest
import torch
from support import ROOT, generate_lines, python, same_weights
from two_processes import CHANGES

import hf_zslm
from hf_zslm import ZslmConfig, ZslmError, ZslmForCausalLM, ZslmTokenizer
from hf_zslm.data.dataset import LanguageDataset
from hf_zslm.evaluation.results import read_results
from hf_zslm.io.symbols import encode_lines
from hf_zslm.model.vocabulary import UNIVERSAL_SYMBOLS
from hf_zslm.training import loop
from hf_zslm.training.augmentation import Augmenter
from hf_zslm.training.corpus import TrainingCorpus
from hf_zslm.training.episodes import pack_rows
from hf_zslm.training.optimizer import Muon, Whitened
from hf_zslm.training.pretraining import train
from hf_zslm.training.prior import estimate_laplace_prior
from hf_zslm.training.recipe import Recipe
from hf_zslm.training.step import Learner
from hf_zslm.training.validation import validate

QUICK = ["steps=24", "validations=3", "gate_episodes=1", "gate_steps=2", "fisher_lines=9"]
SMALL_PAPER = [
    *QUICK,
    "batch_size=4",
    "model.hidden_size=16",
    "model.embedding_size=8",
    "optimization.learning_rate=0.01",
]


def after_step(monkeypatch, number, action):
    original, taken = Learner.step, []

    def step(learner, *arguments):
        taken.append(original(learner, *arguments))
        if len(taken) == number:
            action(learner)
        return taken[-1]

    monkeypatch.setattr(Learner, "step", step)
    return taken


def interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "recipe",
    [Recipe.load("tiny", QUICK), Recipe.load("paper", SMALL_PAPER)],
    ids=["ours", "paper"],
)
def test_a_resumed_run_equals_an_unbroken_one(recipe, dataset, tmp_path, monkeypatch):
    whole = train(dataset, tmp_path / "whole", recipe, 0, device="cpu")
    taken = after_step(monkeypatch, 13, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(dataset, tmp_path / "broken", recipe, 0, device="cpu")
    assert not (tmp_path / "broken").exists()
    with pytest.raises(ZslmError, match="another run"):
        train(dataset, tmp_path / "broken", Recipe.load("tiny"), 0, device="cpu")
    assert same_weights(train(dataset, tmp_path / "broken", recipe, 0, device="cpu"), whole)
    assert len(taken) == 13 + 16
    assert max(taken[-3:]) < min(taken[:2])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken", "whole"]


def test_each_passage_continues_where_its_last_window_ended(dataset):
    recipe = Recipe.load("ostling-small", ["windows_per_passage=6"])
    corpus = TrainingCorpus.open(dataset, ZslmTokenizer.from_symbols(), 0)
    passages = loop.make_batches(
        ZslmForCausalLM(ZslmConfig(**recipe.model, languages=corpus.languages)), corpus, recipe, 0, 1
    )
    batches = [passages[step] for step in range(13)]
    continues = [torch.equal(earlier.text[-1], later.text[0]) for earlier, later in pairwise(batches)]
    assert continues == [bool(batch.carry.all()) for batch in batches[1:]] == ([True] * 5 + [False]) * 2


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [(True, [[0, 5, 6, 0], [7, 8, 9, 9], [0, 4, 0]]), (False, [[0, 5, 6, 0], [0, 7, 8, 9], [0, 4, 0]])],
)
def test_an_overflowing_line_wraps_or_is_truncated(wrap, expected):
    rows = pack_rows(np.array([5, 6, 0, 7, 8, 9, 9, 0, 4, 0]), 9, 4, wrap)
    assert [row.tolist() for row in rows] == expected


def test_a_nan_stops_the_run_and_keeps_the_checkpoint(dataset, tmp_path, monkeypatch):
    after_step(monkeypatch, 10, lambda learner: learner.network.head.bias.data.fill_(math.nan))
    with pytest.raises(ZslmError, match="last good checkpoint"):
        train(dataset, tmp_path / "run", Recipe.load("tiny", QUICK), 0, device="cpu")
    model = train(dataset, tmp_path / "run", Recipe.load("tiny", QUICK), 0, device="cpu")
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_early_stopping_keeps_the_best_weights(dataset, tmp_path, monkeypatch):
    scores, snapshots = [5, 4, 4.5, 4.2, 1], []

    def validate(model, *_):
        snapshots.append(model.network.head.bias.detach().clone())
        return scores[len(snapshots) - 1]

    monkeypatch.setattr(loop, "validate", validate)
    model = train(
        dataset,
        tmp_path / "run",
        Recipe.load("tiny", [*QUICK, "validations=6", "max_validations_without_improvement=2"]),
        0,
        device="cpu",
    )
    assert len(snapshots) == 4
    assert torch.equal(model.network.head.bias, snapshots[1].half().float())


def test_a_fold_trains_on_neither_held_out_nor_validation_languages(tiny):
    assert tiny.model.config.languages == ["afr", "deu", "fin"]
    assert tiny.model.config.provenance["validation_languages"] == ["ind", "ita"]


def test_the_paper_recipe_is_section_5(dataset):
    recipe = Recipe.load("paper")
    with torch.device("meta"):
        network = ZslmForCausalLM(ZslmConfig(**recipe.model)).network
    assert [layer.size for layer in network.layers] == [1840, 1840, 400]
    assert (network.conditioning.width, network.dropout) == (115, (0.1, 0.1, 0.4, 0.2))
    assert (recipe.batch_size, recipe.epochs, recipe.optimization["learning_rate"]) == (128, 6, 1e-4)
    assert [recipe.rate_at(step, 90) for step in (0, 29, 30, 60)] == pytest.approx([1, 1, 0.1, 0.01])

    corpus, recipe = (
        TrainingCorpus.open(dataset, ZslmTokenizer.from_symbols(), 0),
        Recipe.load("paper", [*SMALL_PAPER, "steps=0", "epochs=1"]),
    )
    batches = loop.make_batches(ZslmForCausalLM(ZslmConfig(**recipe.model)), corpus, recipe, 0, 1)
    own = [batch for step in range(batches.steps) if (batch := batches[step]).stream == 0]
    read, sizes = (
        torch.cat([batch.text[:-1] for batch in own]).T.flatten(),
        [len(text.symbols) for text in corpus.documents],
    )
    assert read.tolist() == corpus.documents[0].symbols[: (sizes[0] - 1) // 4 * 4].tolist()
    assert own[0].rate == pytest.approx((len(own[0].text) - 1) / 125 * sum(sizes) / (3 * sizes[0]))
    assert len({len(batch.text) for batch in own}) > 3


@pytest.mark.parametrize(
    "change", ["stepz=3", "steps=many", "steps=0", "model.hiden_size=3", "optimization.rate=1", "="]
)
def test_a_bad_recipe_is_refused(change, dataset, tmp_path, run_failing):
    assert "bad recipe" in run_failing("train", "--dataset", dataset, "--out", tmp_path / "run", "--set", change)


def test_the_first_whitened_step_is_the_gradients_polar_factor():
    torch.manual_seed(0)
    weight = torch.zeros(40, 8, requires_grad=True)
    weight.grad = torch.randn(40, 8) * torch.logspace(0, 1, 8)
    left, _, right = torch.linalg.svd(weight.grad, full_matrices=False)
    Whitened([weight], lr=0.1, damping=1e-8).step()
    torch.testing.assert_close(weight.detach(), -0.1 * 40**0.5 * left @ right, atol=1e-4, rtol=0)


def test_muon_orthogonalizes_each_block():
    torch.manual_seed(0)
    weight = torch.zeros(80, 8, requires_grad=True)
    weight.grad = torch.randn(80, 8) * torch.logspace(0, 1, 8)
    Muon([{"params": [weight], "blocks": 2}], lr=0.1).step()
    for update, gradient in zip(weight.detach().chunk(2), weight.grad.chunk(2), strict=True):
        left, _, right = torch.linalg.svd(gradient, full_matrices=False)
        spectrum = left.T @ update @ right.T / (-0.1 * 0.2 * 40**0.5)
        torch.testing.assert_close(spectrum, spectrum.diagonal().diag(), atol=1e-3, rtol=0)
        assert 0.65 < spectrum.diagonal().min() < spectrum.diagonal().max() < 1.25


def test_an_altered_orthography_spells_each_word_one_way():
    tokenizer, augmenter = ZslmTokenizer.from_symbols(UNIVERSAL_SYMBOLS), Augmenter()
    words = " ".join(generate_lines("spelling", 30)).replace(".", " .").split()
    symbols, changed = encode_lines(tokenizer, words), 0
    for seed in range(40):
        altered, is_altered = augmenter.augment(symbols, 1.0, random.Random(seed))
        pairs = set(zip(words, tokenizer.decode(altered).split("\n")[:-1], strict=True))
        assert is_altered
        assert len(pairs) == len(dict(pairs))
        changed += any(old != new for old, new in pairs)
    assert changed >= 35


def test_two_processes_agree_with_one(dataset, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = "-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={port}"
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
    python(*launch, ROOT / "tests" / "two_processes.py", dataset, tmp_path, env=os.environ | loopback, timeout=200)
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2))
    assert first["processes"] == second["processes"] == 2
    assert first["text"] != second["text"]
    assert first["weights"] == second["weights"]

    lm, recipe = hf_zslm.load(tmp_path / "fold0", "cpu"), Recipe.load("tiny", CHANGES)
    corpus = TrainingCorpus.open(dataset, lm.tokenizer, 0)
    alone = estimate_laplace_prior(lm.model, lm.tokenizer, corpus.documents, recipe)
    torch.testing.assert_close(lm.prior.precision, alone.precision, rtol=0.01, atol=0)  # saved to two digits
    bpc = validate(lm.model, lm.tokenizer, corpus.validation_lines(), recipe.validation_characters)
    assert lm.model.config.provenance["validation_bpc"] == pytest.approx(bpc, abs=1e-3)
    results = {code: result.bpc for (code, _), result in read_results(tmp_path / "results.csv").items()}
    expected = {code: lm.score(LanguageDataset.open(dataset).lines(code, "test"), code).bpc for code in ("acu", "zul")}
    assert results == pytest.approx(expected, abs=1e-3)
