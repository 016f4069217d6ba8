"""Bits per character of a text, by the protocol in docs/benchmark.md."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import torch

from ..io.errors import ZslmError
from ..io.lines import batch_lines, count_characters
from ..io.symbols import encode_lines, split_lines
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..model.alphabet import LINE_END_ID
from ..model.conditioning import Language
from .attention import AttentionScorer
from .lstm import BLOCK, LstmScorer

type Scorer = AttentionScorer | LstmScorer


@dataclass(frozen=True)
class Score:
    """`characters` counts NFC code points and line ends. `lines` has a score for each line, if that was asked for."""

    bits: float
    characters: int
    lines: tuple[Score, ...] = field(default=(), repr=False)

    @property
    def bpc(self) -> float:
        return self.bits / self.characters if self.characters else math.nan

    @property
    def figures(self) -> dict[str, float]:
        return {"bpc": self.bpc, "bits": self.bits, "characters": self.characters}

    @classmethod
    def total(cls, parts: Iterable[Score], keep: bool = False) -> Score:
        bits, characters, kept = 0.0, 0, []
        for part in parts:
            bits += part.bits
            characters += part.characters
            if keep:
                kept.append(part)
        if not characters:
            raise ZslmError("there is no text to score")
        return cls(bits, characters, tuple(kept))


def align_scores(lines: Iterable[str], scores: Iterator[Score]) -> Iterator[Score]:
    """With an empty score for each blank line, so that results stay beside their lines."""
    return (next(scores) if line else Score(0.0, 0) for line in lines)


def sum_scores_by_line(lines: list[str], symbols: np.ndarray, bits: np.ndarray) -> Iterator[Score]:
    starts = np.flatnonzero(np.roll(symbols, 1) == LINE_END_ID)
    for line, total in zip(lines, np.add.reduceat(bits, starts, dtype=np.float64).tolist(), strict=True):
        yield Score(total, count_characters([line]))


def make_scorer(
    model: ZslmForCausalLM, language: Language = None, dtype: torch.dtype = torch.float32, exact: bool = False
) -> Scorer:
    """A scorer at the start of a text. With `exact`, it makes one float32 pass."""
    with torch.no_grad():
        cache = model.start(1, language)
    if model.config.has_attention:
        return AttentionScorer(model, cache, torch.float32 if exact else dtype)
    return LstmScorer(model, cache, dtype, exact)


def _score_separately(scorer: Scorer, tokenizer: ZslmTokenizer, lines: Iterable[str]) -> Iterator[Score]:
    for batch in batch_lines(lines, BLOCK):
        symbols = encode_lines(tokenizer, batch)
        yield from sum_scores_by_line(batch, symbols, np.concatenate(scorer.score_branches(split_lines(symbols))))


def _score_stream(scorer: Scorer, tokenizer: ZslmTokenizer, lines: Iterable[str]) -> Iterator[Score]:
    """A block ends where it is full, even inside a line. Each new size would get kernels and memory of its own."""
    waiting: list[str] = []
    symbols, bits = np.zeros(0, np.int16), np.zeros(0, np.float32)  # of the waiting lines
    for batch in chain(batch_lines(lines, BLOCK // 8), [[]]):
        waiting += batch
        symbols = np.concatenate([symbols, encode_lines(tokenizer, batch)])
        ready = len(symbols) - ((len(symbols) - len(bits)) % BLOCK if batch else 0)
        if ready > len(bits):
            bits = np.concatenate([bits, scorer.advance(symbols[len(bits) : ready])])
            ends = np.flatnonzero(symbols[:ready] == LINE_END_ID) + 1
            if len(ends):
                yield from sum_scores_by_line(waiting[: len(ends)], symbols[: ends[-1]], bits[: ends[-1]])
                waiting, symbols, bits = waiting[len(ends) :], symbols[ends[-1] :], bits[ends[-1] :]


def score_lines(
    scorer: Scorer, tokenizer: ZslmTokenizer, lines: Iterable[str], separately: bool = False
) -> Iterator[Score]:
    """A score for each clean line. The plain LSTM carries its state from line to line, unless `separately`."""
    is_stream = isinstance(scorer, LstmScorer) and not separately
    return (_score_stream if is_stream else _score_separately)(scorer, tokenizer, lines)
