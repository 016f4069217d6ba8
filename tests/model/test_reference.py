"""Equality with the separate implementation that trained the shipped weights.

`fixtures/reference_nats.json` holds its outputs. The tests that run it need ZSLM_PROTOTYPE, the path of its directory.
"""

import importlib
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, generate_lines, with_memory

import hf_zslm
from hf_zslm import ZslmConfig, ZslmForCausalLM
from hf_zslm.io.symbols import encode_lines
from hf_zslm.training.augmentation import Augmenter
from hf_zslm.training.corpus import Document
from hf_zslm.training.episodes import Episodes
from hf_zslm.training.recipe import Recipe
from hf_zslm.training.step import Learner, Optimization

CASES = json.loads((ROOT / "tests/fixtures/reference_nats.json").read_text("utf-8"))


@pytest.fixture
def import_reference(monkeypatch):
    if "ZSLM_PROTOTYPE" not in os.environ:
        pytest.skip("needs the separate implementation")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.syspath_prepend(Path(os.environ["ZSLM_PROTOTYPE"]))
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize("case", CASES, ids=[case["sample"] for case in CASES])
@torch.no_grad()
def test_the_shipped_logits_equal_the_references(case):
    lm = hf_zslm.load(device="cpu")
    lm.model.config.adapted_language = case["language"]
    with_memory(
        lm.model, (hf_zslm.SAMPLES / f"{case['sample']}.txt").read_text("utf-8").splitlines()[: case["memory_lines"]]
    )
    ids = lm.tokenizer(case["text"], return_tensors="pt").input_ids
    nats = -lm.model(ids).logits[0, :-1].gather(1, ids[0, 1:, None])[:, 0]
    torch.testing.assert_close(nats, torch.tensor(case["nats"]), atol=2e-4, rtol=0)


def test_the_augmentation_equals_the_references(import_reference):
    data, augmenter = import_reference("data"), Augmenter()
    sampler, symbols = data.EpisodeSampler([], 0, 0.6, 192), data.encode_text("\n".join(generate_lines("a", 20)) + "\n")
    for seed in range(60):
        sampler.rng = random.Random(seed)
        pair = sampler.augment(symbols)[0], augmenter.augment(symbols, 0.6, random.Random(seed))[0]
        # Which spaces become line ends is drawn from another generator.
        np.testing.assert_array_equal(*(np.where(ids == 0, data.SYMBOL_IDS[" "], ids) for ids in pair))


def test_the_universal_recipe_has_the_references_loss_curve(import_reference):
    """From the same initial weights and batches, at a smaller width."""
    data, reference, defaults = import_reference("data"), import_reference("model"), import_reference("train").DEFAULTS
    sizes = dict.fromkeys(["embedding_size", "hidden_size", "intermediate_size", "latent_size"], 64) | {"head_size": 32}
    changes = [f"model.{name}={size}" for name, size in sizes.items()]
    recipe = Recipe.load(
        "universal", [*changes, "model.ngram_gate_size=0", "steps=16", "batch_size=6", "warmup_steps=3"]
    )
    whole = Recipe.load("universal")
    assert (whole.batch_size, whole.window, whole.max_episode_rows, whole.warmup_steps) == (
        defaults["rows"],
        data.ROW_LENGTH,
        defaults["max_episode_rows"],
        defaults["warmup_steps"],
    )
    torch.manual_seed(0)
    theirs = reference.Model(reference.Config(len(data.SYMBOLS), 64, 64, 64, 64, 32), data.ATTRIBUTES)
    optimizer, ours = import_reference("optimizer").Optimizer(theirs), ZslmForCausalLM(ZslmConfig(**recipe.model))
    learner = Learner(ours.network, Optimization(**recipe.optimization), torch.float32, factorize_embedding=True)
    learner.load_weights(import_reference("convert_reference").rename_weights(theirs.state_dict()))
    documents = [
        Document(code, encode_lines(ours.make_tokenizer(), generate_lines(code, 200))) for code in ("deu", "fin")
    ]
    episodes, expected, found = Episodes(documents, recipe, ours.network.conditioning), [], []
    for step in range(recipe.steps):
        batch = episodes[step]
        rows = np.split(batch.segments.ids, batch.segments.starts[1:])
        ids = np.stack([np.pad(row, (0, recipe.window - len(row)), constant_values=data.PAD_ID) for row in rows])
        groups = torch.from_numpy(batch.segments.groups)
        loss, softmax_loss = theirs(torch.from_numpy(ids), groups, batch.languages[groups])
        rate = defaults["learning_rate"] * min(1, (step + 1) / 3, (1 - step / recipe.steps) / 0.8)
        optimizer.step(loss + defaults["softmax_loss_weight"] * softmax_loss, rate, defaults["weight_decay"])
        expected.append(float(loss.detach()))
        found.append(float(learner.step(batch, recipe.rate_at(step, recipe.steps))))
    assert found == pytest.approx(expected, abs=2e-3)
    assert found[-1] < found[0] - 0.5
