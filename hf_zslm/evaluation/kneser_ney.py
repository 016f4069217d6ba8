"""The n-gram baseline: interpolated modified Kneser-Ney over decomposed characters, set up as KenLM's figures were."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from ..export.ngrams import estimate_discounts
from ..io.lines import count_characters

PADDED_VOCABULARY = 214
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def select_order(lines: Sequence[str]) -> int:
    return 7 if count_characters(lines) < 100_000 else 10


def _encode_code_points(lines: Sequence[str]) -> np.ndarray:
    text = unicodedata.normalize("NFD", "".join(line + "\n" for line in lines))
    return np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.uint64)


def _mix_hashes(hashes: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    mixed = (hashes + symbols + np.uint64(1)) * _MULTIPLIER
    return mixed ^ (mixed >> np.uint64(29))


def _hash_contexts(symbols: np.ndarray, order: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each length, each position's context and whether its line is long enough to have one."""
    indices = np.arange(len(symbols))
    in_line = indices - np.maximum.accumulate(np.where(np.roll(symbols, 1) == ord("\n"), indices, 0))
    contexts = [(np.zeros_like(symbols), in_line >= 0)]
    for length in range(1, order):
        contexts.append((_mix_hashes(contexts[-1][0], np.roll(symbols, length)), in_line >= length - 1))
    return contexts


def _lookup_values(keys: np.ndarray, values: np.ndarray, expected: np.ndarray, missing: float) -> np.ndarray:
    indices = np.searchsorted(keys, expected).clip(max=len(keys) - 1)
    return np.where(keys[indices] == expected, values[indices], missing)


class KneserNey:
    def __init__(self, lines: Sequence[str], order: int | None = None) -> None:
        symbols = _encode_code_points(lines)
        self.vocabulary = max(PADDED_VOCABULARY, len(np.unique(symbols)) + 1)
        self.levels: list[tuple[np.ndarray, ...]] = []
        counted = np.ones(len(symbols), bool)
        for context, present in reversed(_hash_contexts(symbols, order or select_order(lines))):
            if not present.any():
                continue
            grams, first, entries = np.unique(
                _mix_hashes(~context, symbols)[present], return_index=True, return_inverse=True
            )
            counts = np.bincount(entries, counted[present]).astype(int)
            discounts = estimate_discounts(counts)[counts.clip(max=3)]
            contexts, owners = np.unique(context[present][first], return_inverse=True)
            totals = np.bincount(owners, counts)
            self.levels.insert(
                0, (grams, (counts - discounts) / totals[owners], contexts, np.bincount(owners, discounts) / totals)
            )
            # The next shorter n-grams count each of these once, and their own occurrences at the start of a line.
            counted = ~present
            counted[np.flatnonzero(present)[first]] = True

    def symbol_bits(self, lines: Sequence[str]) -> np.ndarray:
        symbols = _encode_code_points(lines)
        probabilities = np.full(len(symbols), 1 / self.vocabulary)
        for (grams, kept, contexts, passed), (context, present) in zip(
            self.levels, _hash_contexts(symbols, len(self.levels)), strict=True
        ):
            own = _lookup_values(grams, kept, _mix_hashes(~context, symbols), 0)
            probabilities = np.where(
                present, own + _lookup_values(contexts, passed, context, 1) * probabilities, probabilities
            )
        return -np.log2(probabilities)

    def line_bits(self, lines: Sequence[str]) -> list[np.ndarray]:
        """For each line, the bits of its decomposed characters and of its end."""
        return np.split(self.symbol_bits(lines), np.flatnonzero(_encode_code_points(lines) == ord("\n")) + 1)[:-1]

    def bpc(self, lines: Sequence[str]) -> float:
        return float(self.symbol_bits(lines).sum() / count_characters(lines))
