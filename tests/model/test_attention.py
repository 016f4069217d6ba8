"""Hashing, buckets, kernels and counts against direct computations on strings."""

import math
import unicodedata
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import generate_lines, random_attention_model, with_memory

from hf_zslm import LanguageModel
from hf_zslm.io.symbols import encode_lines, split_lines
from hf_zslm.model import attention_network, memory, tiled_attention
from hf_zslm.model.entries import find_matches
from hf_zslm.model.segments import Segments

LINES = generate_lines("attention", 40)
MODEL = random_attention_model()
TOKENIZER = MODEL.make_tokenizer()


def get_context(text, order):
    """The last `order` lower-case characters of the last line, each with its marks."""
    characters = []
    for point in unicodedata.normalize("NFD", "\n" + text.rpartition("\n")[2].lower()):
        characters.append(characters.pop() + point if unicodedata.combining(point) else point)
    return tuple(characters[max(0, len(characters) - order) :])


def get_prefixes(lines):
    """The text before each symbol, and that symbol."""
    text = unicodedata.normalize("NFD", "".join(line + "\n" for line in lines))
    return [(text[:index], symbol) for index, symbol in enumerate(text)]


@given(st.text("aAbé\u0323ж \n", min_size=1, max_size=30))
def test_hashes_are_equal_exactly_where_contexts_are(text):
    text = unicodedata.normalize("NFD", text)
    ids = np.array(TOKENIZER(text).input_ids)
    orders = [0, 1, 2, 5]
    for order, hashes in zip(orders, MODEL.network.hash_contexts(ids, np.arange(len(ids)) == 0, orders), strict=True):
        contexts = [get_context(text[:end], order) for end in range(len(ids))]
        assert len(set(hashes)) == len(set(contexts)) == len(set(zip(hashes, contexts, strict=True)))


@pytest.mark.parametrize("capacity", [200, 10_000])
@torch.no_grad()
def test_a_query_matches_the_most_recent_entries_of_its_context(capacity):
    model = random_attention_model(memory_capacity=capacity)
    for part in (LINES[:20], LINES[20:21]):
        tables = with_memory(model, part).get_memory_index().tables
    segments = Segments.from_lines(split_lines(encode_lines(TOKENIZER, LINES[30:31])))
    own, config = model.network.encode(segments, model.language_vectors()).entries, model.config
    matches = find_matches(own, len(own), np.zeros(len(own), int), tables, config.attention_window, capacity)
    stored, queries = get_prefixes(LINES[:21])[-capacity:], get_prefixes(LINES[30:31])
    for row, order in enumerate(config.attention_orders):
        for index, (prefix, _) in enumerate(queries):
            context = get_context(prefix, order)
            expected = [symbol for text, symbol in stored + queries[:index] if get_context(text, order) == context]
            found = [
                TOKENIZER.convert_ids_to_tokens(
                    int(match.entries.symbols[match.get_indices(row, match.ends[row, index] - back)])
                )
                for match in matches
                for back in range(1, match.counts[row, index] + 1)
            ]
            assert found == expected[::-1][: config.attention_window]


@pytest.mark.parametrize("remembered", [0, 30])
@pytest.mark.parametrize(("window", "max_projected"), [(3, math.inf), (255, math.inf), (255, 0)])
def test_the_tiled_kernel_has_the_gather_kernels_outputs_and_gradients(remembered, window, max_projected, monkeypatch):
    monkeypatch.setattr(tiled_attention, "_MAX_PROJECTED_PER_QUERY", max_projected)
    model = with_memory(random_attention_model(attention_window=window), LINES[:remembered])
    batch = TOKENIZER(["\n".join(LINES[30:38]), "a" * 300, "\n\nKa"], padding=True, return_tensors="pt")
    results = []
    for threshold in (0, math.inf):
        monkeypatch.setattr(attention_network, "_MAX_GATHERED_QUERIES", threshold)
        output = model(**batch, labels=batch.input_ids)
        results.append((output.logits, torch.autograd.grad(output.loss, [*model.parameters()], materialize_grads=True)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(results[0][0].exp().sum(2), torch.ones(batch.input_ids.shape))


@torch.no_grad()
def test_a_line_in_the_memory_acts_as_it_does_in_the_prompt():
    taught, prompted = (random_attention_model(ngram_gate_size=0) for _ in range(2))
    ids, prompt = (TOKENIZER(text, return_tensors="pt").input_ids for text in (LINES[9], "\n".join(LINES[:10])))
    expected = prompted(prompt).logits[:, -ids.shape[1] :]
    torch.testing.assert_close(with_memory(taught, LINES[:9])(ids).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("lines_at_once", [1, 30])
def test_ngram_counts_equal_a_dictionarys(lines_at_once, monkeypatch):
    monkeypatch.setattr(memory, "_HASHED_BLOCK", 97)
    monkeypatch.setattr(memory, "_COUNTED_BLOCK", 500)
    monkeypatch.setattr("hf_zslm.model.hashing._MIN_PARALLEL_SIZE", 400)
    network, counts, orders = MODEL.network, None, MODEL.config.ngram_orders
    for start in range(0, 30, lines_at_once):
        counts = memory.count_ngrams(network, encode_lines(TOKENIZER, LINES[start : start + lines_at_once]), counts)
    counts = memory.count_ngrams(
        network, encode_lines(TOKENIZER, LINES[:5]), counts, np.ones(len(encode_lines(TOKENIZER, LINES[:5])), bool)
    )
    counted = Counter((n, get_context(text, n), symbol) for text, symbol in get_prefixes(LINES[5:30]) for n in orders)
    ids = np.array(TOKENIZER("\n".join(LINES[4:6])).input_ids)
    candidates = counts.find_candidates(
        network.hash_contexts(ids, np.arange(len(ids)) == 0, orders), torch.device("cpu")
    )
    expected = {
        (index, symbol): row
        for index, (text, _) in enumerate(get_prefixes(LINES[4:6]))
        for symbol in {key[2] for key in counted}
        if any(row := [counted[n, get_context(text, n), symbol] for n in orders])
    }
    keys = zip(candidates.positions.tolist(), TOKENIZER.convert_ids_to_tokens(candidates.symbols), strict=True)
    assert dict(zip(keys, candidates.counts.tolist(), strict=True)) == expected


def test_excluding_any_part_of_a_line_subtracts_exactly_its_counts():
    model = with_memory(random_attention_model(), [" ".join(LINES[:20]), *LINES[20:], " ".join(LINES[5:15])])
    text, rng = model.memory.symbols.numpy(), np.random.default_rng(0)
    is_excluded, index = (rng.random(len(text)) < 0.3).repeat(97)[: len(text)], model.get_memory_index()
    for mask in (is_excluded, ~is_excluded):
        index = memory.exclude_symbols(model.network, index, text, mask)
    hashes = model.network.hash_contexts(text, np.arange(len(text)) == 0, model.config.ngram_orders)
    assert index.counts.size == len(index.counts.find_candidates(hashes, torch.device("cpu")).counts) == 0


def test_the_memory_is_encoded_again_when_the_encoder_or_the_language_changes():
    model = with_memory(random_attention_model(), LINES[:10])
    before = LanguageModel(model).score(LINES[30:])
    fresh = random_attention_model()
    for each in (model, fresh):
        each.network.latent.weight.data.mul_(-1)
        each.config.adapted_language = "deu"
    assert (
        LanguageModel(model).score(LINES[30:])
        == LanguageModel(with_memory(fresh, LINES[:10])).score(LINES[30:])
        != before
    )


def test_counts_reach_text_beyond_the_attentions_capacity(tiny):
    lines, model = generate_lines("large", 700), tiny.model.fork()
    model.config.memory_capacity = 300
    counted = LanguageModel(with_memory(model, lines[:600])).score(lines[600:]).bpc
    model.config.ngram_min_size = 10**9
    assert counted < 0.9 * LanguageModel(model).score(lines[600:]).bpc
