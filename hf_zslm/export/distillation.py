"""Samples millions of characters from a model, through a fast student.

The network writes about a thousand symbols a second, and an n-gram model needs millions. So a variable-order Markov
model writes the text, the network labels each position of it with a whole distribution, and the student is fitted to
those labels. It then stands in for the network.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from scipy.sparse import coo_array
from tqdm.auto import tqdm

from ..io.errors import ZslmError
from ..io.symbols import decode_lines, split_lines
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..model.alphabet import LINE_END_ID
from ..model.segments import Segments
from ..scoring.attention import AttentionScorer, get_batch_size
from .ngrams import END, START, Source

LABELLED_SYMBOLS, SAMPLED_CHARACTERS = 160_000, 3_000_000  # at an effort of 1
CONTEXT_CHARACTERS = 6
ROUND_SHARES = (0.2, 0.8)  # of the labelled symbols; each round's text is from the student of the rounds before
SEED_SMOOTHING, SMOOTHING = 1.5, 0.5  # the weight of the next shorter context, in positions
_MAX_SEED_SYMBOLS = 300_000
_MAX_STREAMS, _STREAM_LENGTH = 4096, 1000
_MIN_SYMBOL_PROBABILITY = 2e-5


class Student(NamedTuple):
    """An automaton whose state is the longest known context. Symbol 0 is the newline, and state 0 the empty context."""

    probabilities: ndarray  # [states, symbols]
    transitions: ndarray  # [states, symbols]

    def sample(self, size: int, rng: np.random.Generator) -> ndarray:
        """About `size` symbols, in whole lines."""
        count = min(_MAX_STREAMS, math.ceil(size / _STREAM_LENGTH))
        cumulative, states = self.probabilities.cumsum(1), np.full(count, self.transitions[0, 0])
        streams = np.empty((math.ceil(size / count), count), np.int16)
        for symbols in streams:
            rows = cumulative[states]
            symbols[:] = (rows < rng.random((count, 1), np.float32) * rows[:, -1:]).sum(1)
            states = self.transitions[states, symbols]
        streams[-1, (streams != 0).all(0)] = 0
        return np.concatenate([stream[: np.flatnonzero(stream == 0)[-1] + 1] for stream in streams.T])


def _sum_rows(groups: ndarray, count: int, rows: ndarray, values: ndarray) -> ndarray:
    """[count, width]: the sum of `values[rows]` in each of `groups`."""
    return coo_array((np.ones(len(rows), np.float32), (groups, rows)), (count, len(values))).tocsr() @ values


def fit_student(text: ndarray, labels: ndarray, order: int, smoothing: float) -> Student:
    """`labels` [symbols, alphabet] is the distribution of each symbol of `text`. Contexts seen once are left out."""
    width, previous = labels.shape[1], np.roll(text, 1).astype(np.int64)
    states, deepest, bounds = np.zeros(len(text), np.int64), np.zeros(len(text), np.int64), [0, 1]
    keys, suffixes = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
    for length in range(order):
        prefixes = np.roll(states, 1)
        positions = np.flatnonzero((prefixes >= 0) & (states >= 0) & ((previous != 0) | (length == 0)))
        unique, first, inverse, counts = np.unique(prefixes[positions] * width + previous[positions], True, True, True)
        is_kept = (counts > 1) | (length == 0)
        keys.append(unique[is_kept])
        suffixes.append(states[positions[first[is_kept]]])
        states = np.full(len(text), -1)
        states[positions] = np.where(is_kept, bounds[-1] + is_kept.cumsum() - 1, -1)[inverse]
        deepest = np.maximum(deepest, states)
        bounds.append(bounds[-1] + int(is_kept.sum()))
    table, levels = (
        _sum_rows(deepest, bounds[-1], np.arange(len(text)), labels),
        list(map(slice, bounds[1:], bounds[2:], strict=False)),
    )
    # As in Kneser-Ney, a context matters where its extensions are new, so each extension counts once.
    for level, shorter, suffix in reversed(list(zip(levels, [slice(0, 1), *levels], suffixes[1:], strict=False))):
        means = table[level] / table[level].sum(1, keepdims=True)
        table[shorter] += _sum_rows(suffix - shorter.start, shorter.stop - shorter.start, np.arange(len(suffix)), means)
    table[0] /= table[0].sum()
    transitions = np.zeros(table.shape, np.int32)
    transitions.ravel()[keys[1]] = np.arange(1, bounds[2])
    for level, suffix, longer in zip(levels, suffixes[1:], [*keys[2:], keys[0][:0]], strict=True):
        table[level] += smoothing * table[suffix]
        table[level] /= table[level].sum(1, keepdims=True)
        transitions[level] = transitions[suffix]
        transitions.ravel()[longer] = level.stop + np.arange(len(longer))
    return Student(table, transitions)


@torch.no_grad()
def _label_text(scorer: AttentionScorer, text: ndarray, columns: ndarray, progress: tqdm) -> ndarray:
    """[symbols, columns]: the network's distribution for each symbol of the lines `text`."""
    labels, lines, ends = [], split_lines(text), np.flatnonzero(text == LINE_END_ID)
    batch_size = get_batch_size(scorer.model.device)
    for indices in np.split(np.arange(len(lines)), np.flatnonzero(np.diff(ends // batch_size)) + 1):
        segments = Segments.from_lines([lines[index] for index in indices])
        prediction, positions = (
            scorer.network(segments, scorer.cache.vectors, scorer.memory),
            np.flatnonzero(segments.has_target),
        )
        for block in np.array_split(positions, math.ceil(len(positions) / 512)):
            labels.append(scorer.network.compute_probabilities(prediction, block)[0].numpy(force=True)[:, columns])
        progress.update(len(positions))
    return np.concatenate(labels)


def distill_student(
    model: ZslmForCausalLM, tokenizer: ZslmTokenizer, size: int, rng: np.random.Generator
) -> tuple[Student, ndarray, float]:
    """Return the student after `size` labelled symbols, the ids of its symbols, and the symbols in a character."""
    text = model.memory.symbols.numpy(force=True)[-_MAX_SEED_SYMBOLS:]
    expansion, scorer = len(text) / len(tokenizer.decode(text.tolist())), AttentionScorer(model, model.start())
    order, texts, labels = round(CONTEXT_CHARACTERS * expansion), [], []
    with tqdm(total=size, desc="distilling", unit=" symbols", leave=False, delay=2, disable=None) as progress:
        # Reversed text is unfamiliar, so there the network shows which unseen symbols it expects.
        probe = np.pad(text[:2000][::-1], (0, 1), constant_values=LINE_END_ID)
        means = _label_text(scorer, probe, np.arange(model.config.vocab_size), progress).mean(0)
        ids = np.union1d(
            text, [index for index in np.argsort(-means)[:150] if means[index] > _MIN_SYMBOL_PROBABILITY]
        ).astype(np.int64)
        seed = ids.searchsorted(text)
        student = fit_student(seed, np.eye(len(ids), dtype=np.float32)[seed], order, SEED_SMOOTHING)
        for share in ROUND_SHARES:
            texts.append(student.sample(math.ceil(share * size), rng))
            labels.append(_label_text(scorer, ids[texts[-1]], ids, progress))
            student = fit_student(np.concatenate(texts), np.concatenate(labels), order, SMOOTHING)
    return student, ids, expansion


class Distillation:
    """`own_lines` are the memory's, and `lines` the student's. `effort` scales their amount, and the time."""

    def __init__(self, model: ZslmForCausalLM, tokenizer: ZslmTokenizer, effort: float = 1.0) -> None:
        if not 0 < effort <= 10:
            raise ZslmError(f"effort must be above 0 and at most 10, not {effort}")
        if not model.config.memory_size:
            raise ZslmError("this model keeps no text, which the export starts from: run `zslm adapt` first")
        self.own_lines = decode_lines(tokenizer, model.memory.symbols.numpy(force=True))
        self.tokenizer, rng = tokenizer, np.random.default_rng(0)
        self.student, self.ids, expansion = distill_student(model, tokenizer, math.ceil(effort * LABELLED_SYMBOLS), rng)
        sampled = self.student.sample(math.ceil(effort * SAMPLED_CHARACTERS * expansion), rng)
        self.lines = [line for line in decode_lines(tokenizer, self.ids[sampled]) if line.strip("\ufffd")]
        # The student has seen only so much; of a larger text, the counts know more.
        self.student_share = LABELLED_SYMBOLS / (LABELLED_SYMBOLS + model.config.memory_size)

    def make_character_source(self, vocabulary: Sequence[str]) -> Source:
        """The student's probabilities of NFC characters, each of which is one symbol or several."""
        columns, encode = (
            {symbol: index for index, symbol in enumerate(self.ids.tolist())},
            self.tokenizer.backend_tokenizer.encode,
        )
        spellings = [
            tuple(columns.get(symbol, -1) for symbol in encode(token, add_special_tokens=False).ids)
            for token in vocabulary
        ]
        spellings[START] = spellings[END] = (LINE_END_ID,)
        padded = np.array([[*spelling, *[-2] * (max(map(len, spellings)) - len(spelling))] for spelling in spellings])
        # After a letter, a mark that composes with it makes another character, whose probability is not the letter's.
        extends, indices = (
            np.zeros((len(vocabulary), len(columns)), bool),
            {spelling: i for i, spelling in enumerate(spellings)},
        )
        for spelling in spellings:
            for length in range(1, len(spelling)):
                if spelling[:length] in indices and spelling[length] >= 0:
                    extends[indices[spelling[:length]], spelling[length]] = True
        (table, transitions), size = self.student, len(vocabulary)

        def get_ending_probability(states: ndarray, tokens: ndarray) -> ndarray:
            result = np.ones(len(states))
            for column in np.flatnonzero(extends.any(0)):
                result -= table[states, column] * extends[tokens, column]
            return result.clip(min=1e-6)

        def read_tokens(contexts: ndarray, tokens: ndarray) -> tuple[ndarray, ndarray]:
            """A context is `state * size + its last token`."""
            states, previous = np.divmod(contexts, size)
            values = (
                (padded[tokens, 0] >= 0)
                * ~extends[previous, padded[tokens, 0].clip(min=0)]
                / get_ending_probability(states, previous)
            )
            for symbols in padded[tokens].T:  # -1 is a symbol that the student lacks, and -2 is padding
                values *= np.where(symbols >= 0, table[states, symbols.clip(min=0)], symbols == -2)
                states = np.where(symbols >= 0, transitions[states, symbols.clip(min=0)], states)
            return values * get_ending_probability(states, tokens), states * size + tokens

        return read_tokens
