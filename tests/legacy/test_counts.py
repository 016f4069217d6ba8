"""Formats 1 and 2: the hashed tables against dictionaries of strings."""

import re
from collections import Counter

import numpy as np
import pytest
import torch
from support import generate_lines, random_legacy_model, with_memory

from hf_zslm.io.symbols import encode_lines
from hf_zslm.legacy.combiner import smooth_distribution
from hf_zslm.legacy.contexts import CONTEXTS, EXACT, FOLDED, HISTORY, ORDERS
from hf_zslm.legacy.counts import Tallies
from hf_zslm.legacy.evidence import kneser_ney
from hf_zslm.model.alphabet import BASE_SYMBOLS, get_kind
from hf_zslm.model.state import unfold_contexts

LINES = generate_lines("counts", 40)


def spelled_out(before, context):
    before = ("\n" * HISTORY + before)[-HISTORY:]
    words = {0: "", 1: r"[^ .\n]*", 2: r"[^ \n]*([ \n][^ \n]*)?"}[context.words]
    length = min(HISTORY, re.match(words, before[::-1]).end() + context.length)
    text = before[HISTORY - length : HISTORY - context.skip]
    return text if context.view == EXACT else text.lower() if context.view == FOLDED else tuple(map(get_kind, text))


class Dictionary:
    def __init__(self):
        self.counts, self.continuations = Counter(), Counter()

    def add(self, before, symbol):
        keys = {name: (name, spelled_out(before, context), symbol) for name, context in CONTEXTS.items()}
        self.continuations.update(
            keys[name] for name, each in CONTEXTS.items() if not self.counts[keys[each.longer or name]]
        )
        self.counts.update(keys.values())

    def lookup(self, before, symbol):
        keys = [(name, spelled_out(before, context), symbol) for name, context in CONTEXTS.items()]
        return [[self.counts[key] for key in keys], [self.continuations[key] for key in keys]]


def prepared(model, lines):
    ids = torch.from_numpy(encode_lines(model.make_tokenizer(), lines)).long()
    read = unfold_contexts(torch.nn.functional.pad(ids[:-1], (HISTORY, 0)))
    return ids, read, "".join(BASE_SYMBOLS[index] for index in ids)


@pytest.mark.parametrize("lines_at_once", [1, 7, 30])
def test_counts_equal_a_dictionarys(lines_at_once):
    model, dictionary = random_legacy_model(), Dictionary()
    for start in range(0, 30, lines_at_once):
        assert with_memory(model, LINES[start : min(30, start + lines_at_once)]).memory.get_statistics()[0].size
    _, _, support = prepared(model, LINES[:30])
    for position, symbol in enumerate(support):
        dictionary.add(support[:position], symbol)

    _, read, query = prepared(model, [*LINES[30:], "Qux qux."])
    rows, index, columns = model.memory.get_statistics()[0].lookup(model.memory.compute_keys(read))
    for position, symbol in enumerate(query):
        for asked in (symbol, " "):
            column = columns[BASE_SYMBOLS.index(asked)]
            assert rows[:, index[position], column].tolist() == dictionary.lookup(query[:position], asked)


def test_kneser_ney_equals_its_recursion():
    torch.manual_seed(0)
    counts = torch.randint(0, 4, (1, len(ORDERS), 6)).float()
    counts[:, -3:], counts[:, :, 0] = 0, 0
    columns = torch.tensor([0, 1, 2, 0, 3, 4, 5])
    expected = torch.full((7,), 1 / 7)
    for order in counts[0, :-3, columns]:
        expected = ((order - 0.8).clamp(min=0) + 0.8 * (order > 0).sum() * expected) / order.sum()
    tallies = Tallies(counts.expand(2, -1, -1).numpy(), np.arange(len(ORDERS))[None], columns.numpy())
    assert kneser_ney(tallies)[0] == pytest.approx(expected.numpy(), rel=1e-5)


def test_gradients_pass_through_the_combiner():
    model = with_memory(random_legacy_model(), LINES[:10] * 10)
    ids, read, _ = prepared(model, LINES[30:31])
    outputs = torch.randn(len(ids), model.config.embedding_size, requires_grad=True)

    def loss(outputs):
        return torch.nn.functional.nll_loss(model.predict(outputs, read), ids)

    (gradient,) = torch.autograd.grad(loss(outputs), outputs)
    with torch.no_grad():
        step = 0.02 * gradient / gradient.norm()
        slope = (loss(outputs + step) - loss(outputs - step)) / 0.04
    torch.testing.assert_close(slope, gradient.norm(), rtol=0.01, atol=0)


@torch.no_grad()
def test_many_positions_at_once_get_what_each_does_alone():
    model = with_memory(random_legacy_model(), LINES[:10] * 10)
    _, read, _ = prepared(model, LINES[10:])
    outputs = torch.randn(len(read), model.config.embedding_size)
    assert len(read) > 500
    few = torch.cat(list(map(model.predict, outputs.split(1), read.split(1), strict=True)))
    torch.testing.assert_close(model.predict(outputs, read), few, atol=1e-4, rtol=0)


@pytest.mark.parametrize("foreign", [0, 30, 50])
def test_hedging_keeps_a_distribution_and_fades_as_the_text_grows(foreign):
    torch.manual_seed(foreign)
    first_added = len(BASE_SYMBOLS)
    combined, *both = torch.randn(3, 5, first_added + 20).softmax(2)
    text = torch.cat([torch.randint(10, (50 - foreign,)), first_added + torch.randint(10, (foreign,))])
    kinds = torch.zeros(first_added + 20, dtype=torch.long)
    short, long = (smooth_distribution(combined.log(), torch.stack(both), text.repeat(n), kinds).exp() for n in (1, 20))
    torch.testing.assert_close(short.sum(1), torch.ones(5))
    torch.testing.assert_close(long, combined)
    if foreign:
        assert short[:, -10:].sum(1).min() > 0.4  # the letters of its script that are still to come
        both[0][:, -10:] = both[0][:, -10:].mean(1, keepdim=True)  # so that the LSTM prefers none of them
        assert smooth_distribution(combined.log(), torch.stack(both), text, kinds).exp()[:, -10:].min() > 5 / len(kinds)
    else:
        torch.testing.assert_close(short, 0.05 * combined + 0.95 * both[0])
