"""A back-off n-gram model in sorted arrays: its estimation, its pruning, and scoring with it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..io.inputs import Text, iterate_nonempty_lines
from ..io.lines import batch_lines
from ..scoring.score import Score

UNKNOWN, START, END = range(3)  # the first three tokens
# From states, of which 0 is the empty context, and a token for each: the tokens' probabilities and the next states.
type Source = Callable[[ndarray, ndarray], tuple[ndarray, ndarray]]
_MIN_UNKNOWN_PROBABILITY = 1e-4
_FALLBACK_DISCOUNTS = np.array([0, 0.5, 1, 1.5])


class Level(NamedTuple):
    """The n-grams of one order. A key is `context * len(vocabulary) + token`; `context` indexes the order below."""

    keys: ndarray  # ascending
    log_probabilities: ndarray  # base 10
    log_backoffs: ndarray


def estimate_discounts(counts: ndarray) -> ndarray:
    """Chen and Goodman's estimates for counts of 0, 1, 2 and more."""
    tally = np.bincount(counts.clip(max=5), minlength=5)[1:5]
    if not tally.all():
        return _FALLBACK_DISCOUNTS
    ranks = np.arange(1, 4)
    found = ranks - (ranks + 1) * tally[0] / (tally[0] + 2 * tally[1]) * tally[1:] / tally[:-1]
    return np.r_[0, found] if (found > 0).all() else _FALLBACK_DISCOUNTS


def encode_characters(lines: Sequence[str], vocabulary: Sequence[str]) -> ndarray:
    """Each line's tokens, between START and END."""
    table = np.zeros(0x110001, np.int32)
    table[[ord(character) for character in vocabulary[END + 1 :]]] = np.arange(END + 1, len(vocabulary))
    tokens = table[np.frombuffer("".join(f"  {line}" for line in lines).encode("utf-32-le"), np.uint32)]
    starts = np.cumsum([0, *(len(line) + 2 for line in lines[:-1])])
    tokens[starts], tokens[starts + 1] = END, START
    return np.roll(tokens, -1)


@dataclass(frozen=True)
class NgramModel:
    """`vocabulary` has three placeholders for UNKNOWN, START and END, and then the characters or the words."""

    vocabulary: list[str]
    levels: list[Level]

    @cached_property
    def is_character_model(self) -> bool:
        return all(len(token) == 1 for token in self.vocabulary[END + 1 :])

    def compute_bits(self, tokens: ndarray) -> ndarray:
        """The bits of each of `tokens`, which are whole lines between START and END. That of START has no meaning."""
        indices = tokens.astype(np.int64)
        values, backoffs = (part[indices] for part in self.levels[0][1:])
        for keys, log_probabilities, log_backoffs in (level for level in self.levels[1:] if len(level.keys)):
            expected = np.where(tokens == START, -1, np.roll(indices, 1) * len(self.vocabulary) + tokens)
            found = keys.searchsorted(expected).clip(max=len(keys) - 1)
            is_found = keys[found] == expected
            values = np.where(is_found, log_probabilities[found], values + np.roll(backoffs, 1))
            indices, backoffs = np.where(is_found, found, -1), log_backoffs[found] * is_found
        return values * -math.log2(10)

    def iterate_bits(self, lines: Iterable[str]) -> Iterator[ndarray]:
        """For each clean line, the bits of its characters and of its end, under a character model."""
        for batch in batch_lines(lines, 1 << 17):
            bits, end = self.compute_bits(encode_characters(batch, self.vocabulary)), 0
            for line in batch:
                yield bits[end + 1 : (end := end + len(line) + 2)]

    def iterate_scores(self, lines: Iterable[str]) -> Iterator[Score]:
        return (Score(float(bits.sum()), len(bits)) for bits in self.iterate_bits(lines))

    def score(self, text: Text, *, column: str | None = None, encoding: str | None = None) -> Score:
        """Bits per character of the lines. All unseen characters count as one."""
        return Score.total(self.iterate_scores(iterate_nonempty_lines(text, column, encoding)))


class _Counted(NamedTuple):
    keys: ndarray
    suffixes: ndarray  # the index of each n-gram without its first token, in the order below
    counts: ndarray
    is_initial: ndarray  # whether it begins with START


def _count_ngrams(tokens: ndarray, size: int, order: int) -> list[_Counted]:
    unigrams, indices = np.arange(size), tokens.astype(np.int64)
    levels = [_Counted(unigrams, unigrams * 0, np.bincount(tokens, minlength=size), unigrams == START)]
    for _ in range(1, order):
        positions = np.flatnonzero((np.roll(indices, 1) >= 0) & (tokens != START))
        keys, inverse, counts = np.unique(
            indices[positions - 1] * size + tokens[positions], return_inverse=True, return_counts=True
        )
        suffixes = np.empty_like(keys)
        suffixes[inverse] = indices[positions]
        levels.append(_Counted(keys, suffixes, counts, levels[-1].is_initial[keys // size]))
        indices = np.full(len(tokens), -1)
        indices[positions] = inverse
    return levels


def estimate_ngrams(
    tokens: ndarray,
    vocabulary: list[str],
    order: int,
    max_ngrams: int,
    source: Source | None = None,
    source_share: float = 0.0,
) -> NgramModel:
    """Interpolated modified Kneser-Ney, pruned to the `max_ngrams` that matter most. Every unigram stays.

    Args:
        source: The model that `tokens` were sampled from. Its own probabilities have no sampling noise.
        source_share: Their weight beside the estimates.
    """
    size, counted = len(vocabulary), _count_ngrams(tokens, len(vocabulary), order)
    probabilities, priorities, states = [np.array([1 / (size - 1)])], [], np.zeros(1, np.int64)
    for (keys, suffixes, raw, is_initial), longer in zip(counted, [*counted[1:], None], strict=True):
        counts = np.where(is_initial, raw, np.bincount(longer.suffixes, minlength=len(keys))) if longer else raw
        counts, contexts = counts * (keys % size != START), keys // size
        discounts = estimate_discounts(counts)[counts.clip(max=3)]
        totals, reserved = (np.bincount(contexts, values)[contexts] for values in (counts, discounts))
        lower = probabilities[-1][suffixes]
        values, backed_off = (counts - discounts + reserved * lower) / totals, lower * reserved / totals
        if source:
            exact, states = source(states[contexts], keys % size)
            values, backed_off = (
                values + source_share * (exact - values),
                backed_off + source_share * (lower - backed_off),
            )
        if len(probabilities) == 1:
            values[UNKNOWN] = max(values[UNKNOWN], _MIN_UNKNOWN_PROBABILITY)
            values /= values.sum() - values[START]
        probabilities.append(values)
        # The relative entropy that dropping each n-gram would add.
        priorities.append(
            np.bincount(contexts, raw)[contexts] * (values * np.log(values / backed_off) - values + backed_off)
        )
    probabilities = probabilities[1:]
    for index in range(order - 1, 0, -1):  # an n-gram needs its context and its suffix
        for shorter in (counted[index].keys // size, counted[index].suffixes):
            np.maximum.at(priorities[index - 1], shorter, priorities[index])
    candidates, budget = np.concatenate([np.zeros(0), *priorities[1:]]), max(0, max_ngrams - size)
    threshold = np.partition(candidates, -budget - 1)[-budget - 1] if budget < len(candidates) else -math.inf
    kept = [np.ones(size, bool), *(priority > threshold for priority in priorities[1:])]

    levels = []
    for index, (level, is_kept) in enumerate(zip(counted, kept, strict=True)):
        backoffs = np.ones(len(is_kept))
        if index + 1 < order:
            contexts, suffixes = (
                part[kept[index + 1]] for part in (counted[index + 1].keys // size, counted[index + 1].suffixes)
            )
            parts = probabilities[index + 1][kept[index + 1]], probabilities[index][suffixes]
            remaining, lower_remaining = (
                (1 - np.bincount(contexts, part, len(is_kept))).clip(min=1e-12) for part in parts
            )
            backoffs = remaining / lower_remaining
        contexts, last = np.divmod(level.keys[is_kept], size)
        keys = (kept[index - 1].cumsum() - 1)[contexts] * size + last if index else last
        levels.append(Level(keys, np.log10(probabilities[index][is_kept]), np.log10(backoffs[is_kept])))
    levels[0].log_probabilities[START] = -99
    return NgramModel(vocabulary, [level for level in levels if len(level.keys)])
