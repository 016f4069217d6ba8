"""Finds lines that are unlike the language, and the characters that make them so."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ..io.lines import batch_lines
from ..io.symbols import encode_lines, split_lines, sum_bits_by_character
from ..model import ZslmTokenizer
from ..scoring.lstm import BLOCK
from .folds import MemoryFolds

ORDINARY_BITS = 4.0  # what a character may cost without adding to a line's surprise
MARKED_BITS = 9.0


@dataclass(frozen=True)
class CheckedLine:
    number: int
    text: str
    bits: np.ndarray  # for each character, then the line's end

    @property
    def bpc(self) -> float:
        return float(self.bits.mean())

    @property
    def surprise(self) -> float:
        return compute_max_excess(self.bits)

    @property
    def spans(self) -> list[tuple[str, bool]]:
        """The text in runs, and whether each is surprising. A mark goes with its letter."""
        letters: list[tuple[str, float]] = []
        for character, bits in zip(self.text, self.bits.tolist(), strict=False):
            if letters and unicodedata.category(character)[0] == "M":
                before, line_bits = letters.pop()
                character, bits = before + character, bits + line_bits
            letters.append((character, bits))
        runs = groupby(letters, lambda letter: letter[1] >= MARKED_BITS)
        return [("".join(letter for letter, _ in run), marked) for marked, run in runs]


def compute_max_excess(bits: np.ndarray, ordinary: float = ORDINARY_BITS) -> float:
    """The most bits beyond the ordinary in any stretch. One measure finds both a short typo and a foreign line."""
    excess = np.concatenate([[0], np.cumsum(bits - ordinary, dtype=np.float64)])
    return float((excess - np.minimum.accumulate(excess)).max())


def check_lines(folds: MemoryFolds, tokenizer: ZslmTokenizer, lines: Iterable[str]) -> Iterator[np.ndarray]:
    """The bits of each character of each clean line. No line is predicted from its own copy in the memory."""
    for batch in batch_lines(lines, BLOCK // 4):
        symbols = split_lines(encode_lines(tokenizer, batch))
        homes = [folds.get_fold(line) for line in symbols]
        bits: dict[int, np.ndarray] = {}
        for fold in set(homes):
            members = [index for index, home in enumerate(homes) if home == fold]
            bits.update(zip(members, folds.get_scorer(fold).score_branches([symbols[i] for i in members]), strict=True))
        yield from sum_bits_by_character(tokenizer, batch, [bits[index] for index in range(len(batch))])
