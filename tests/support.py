"""Made-up languages, and models with random weights."""

import json
import math
import random
import subprocess
import sys
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
import torch

from hf_zslm import LanguageModel, LaplacePrior, ZslmConfig, ZslmForCausalLM
from hf_zslm.data.languages import bible_languages
from hf_zslm.io.symbols import decode_lines
from hf_zslm.legacy import LegacyConfig, LegacyForCausalLM

ROOT = Path(__file__).parent.parent
# In fold 0: two held out, two for validation and three for training.
CODES = ["acu", "zul", "ind", "ita", "afr", "deu", "fin"]


def generate_lines(name, count):
    rng = random.Random(name)
    consonants, vowels = rng.sample("bdfghklmnprstvwzŋ", 9), rng.sample("aeiouéɔà", 5)
    words = ["".join(rng.choice(consonants) + rng.choice(vowels) for _ in range(rng.randint(1, 4))) for _ in range(120)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return [" ".join(rng.choices(words, weights, k=rng.randint(3, 10))).capitalize() + "." for _ in range(count)]


def write_corpus(directory):
    for code in CODES:
        verses = "".join(
            f'<seg id="b.GEN.{index // 10 + 1}.{index % 10 + 1}" type="verse">\n\t{line}\n</seg>'
            for index, line in enumerate(generate_lines(code, 400))
        )
        (directory / bible_languages()[code].file).write_text(
            f"<cesDoc><text>{verses}</text></cesDoc>", encoding="utf-8"
        )
    return directory


def random_model(conditioning, **changes):
    """A plain LSTM."""
    return create_random_model(ZslmForCausalLM, ZslmConfig, conditioning, changes)


def random_attention_model(conditioning="oest", **changes):
    """Its window is small, and its n-gram gate always applies, so that short texts exercise both."""
    sizes = {"intermediate_size": 10, "latent_size": 5, "head_size": 4, "attention_window": 21, "ngram_gate_size": 6}
    settings = {"architecture": "attention", "ngram_min_size": 0, **sizes} | changes
    return create_random_model(ZslmForCausalLM, ZslmConfig, conditioning, settings)


def random_legacy_model(conditioning="bare", **changes):
    return create_random_model(LegacyForCausalLM, LegacyConfig, conditioning, {"combiner_size": 8} | changes)


def create_random_model(model_class, config_class, conditioning, changes):
    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_size": 12, "language_size": 3}
    model = model_class(
        config_class(conditioning=conditioning, languages=["eng", "deu", "yor"], **sizes | changes)
    ).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.15 * torch.randn_like(weight))
    model.prior = LaplacePrior.standard(model).recenter(model)
    return model


def with_memory(model, lines):
    LanguageModel(model).learn(lines)
    return model


def read_memory_lines(lm):
    return decode_lines(lm.tokenizer, lm.model.memory.symbols.numpy())


def same_weights(first, second, tolerance=0.0):
    pairs = zip(first.network.parameters(), second.network.parameters(), strict=True)
    return all(torch.allclose(one, other, rtol=0, atol=tolerance) for one, other in pairs)


@torch.no_grad()
def bits_from_logits(model, tokenizer, lines, **options):
    """The protocol, from the public transformers interface alone."""
    bits = 0.0
    # The attention network's lines are independent; a plain LSTM reads them as one stream.
    for group in [[line] for line in lines] if model.config.has_attention else [lines]:
        ids = tokenizer("\n".join(group) + "\n", return_tensors="pt").input_ids[0]
        logits = model(ids[None], **options).logits[0, :-1].double()
        bits -= float(logits.log_softmax(1).gather(1, ids[1:, None]).sum()) / math.log(2)
    return bits


def python(*arguments, **options):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


needs_node = pytest.mark.skipif(not (ROOT / "node_modules").exists(), reason="needs Node.js and `npm ci`")


def run_node(script, job, *arguments):
    command = ["node", ROOT / "tests/export" / script, *arguments]
    result = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)


@contextmanager
def serving(handler, port=0):
    server = ThreadingHTTPServer(("127.0.0.1", port), handler)
    Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


@torch.no_grad()
def compute_log_probabilities(lm, text):
    """Of each symbol of the text, and of every symbol after it."""
    ids = lm.tokenizer(text, return_tensors="pt").input_ids
    table = lm.model(ids).logits[0].log_softmax(1)
    return table[:-1].gather(1, ids[0, 1:, None])[:, 0], table[-1]
