"""Which language a line is in, with "none of these" as an answer."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..io.errors import ZslmError
from ..io.symbols import encode_lines, split_lines
from ..model import ZslmTokenizer
from ..scoring.score import Scorer
from .lexicon import ADDRESS, is_letter
lazy from .classifier import load_classifier

# "None of these" is the universal prior's claim to a line. It pays these bits a character, because it may know a
# language about as well as a model adapted to a few lines of it does.
BACKGROUND_PENALTY = 0.1
MAX_LENGTH = 300  # characters: the start of a line is enough
_TEMPERATURE = 2.0  # the bits of neighbouring characters are not independent evidence
_BATCH_SIZE = 512
type NamedScorer = tuple[Scorer, ZslmTokenizer]


class Identified(NamedTuple):
    language: str | None  # None for none of these
    probability: float


def extract_words(line: str) -> str:
    """What shows the language of a clean line: its start in one case, without addresses or tokens that lack letters."""
    tokens = (
        token for token in line[: 10 * MAX_LENGTH].split(" ") if not ADDRESS.match(token) and any(map(is_letter, token))
    )
    # Upper case comes first, so that ß and SS, or ı and I, give one result.
    text = unicodedata.normalize("NFC", re.sub(r"\d{2,}|\0", "", " ".join(tokens)).upper().replace("İ", "I").lower())
    return text[:MAX_LENGTH]


def _compute_bits(scorer: Scorer, tokenizer: ZslmTokenizer, lines: list[str]) -> Tensor:
    """Without the line's end, since a snippet may stop anywhere."""
    symbols = [line[:-1] for line in split_lines(encode_lines(tokenizer, map(str.capitalize, lines)))]
    return torch.tensor([bits.sum(dtype=np.float64) for bits in scorer.score_branches(symbols)])


class Identifier:
    """Chooses among named `models`, or with None among the training languages of `background`, the shipped model."""

    def __init__(self, models: Mapping[str, NamedScorer] | None, background: NamedScorer) -> None:
        if models is not None and not models:
            raise ZslmError("there are no models to choose from: pass some, or None for the shipped languages")
        self.models, self.background = models, background
        self.names = [*(models or load_classifier().languages), None]

    def compute_log_probabilities(self, lines: list[str]) -> Tensor:
        """[lines, names], for non-empty results of `extract_words`."""
        if self.models is None:
            return load_classifier().compute_log_probabilities(self.background[0].model, self.background[1], lines)
        bits = torch.stack([_compute_bits(*pair, lines) for pair in (*self.models.values(), self.background)], dim=1)
        bits[:, -1] += BACKGROUND_PENALTY * torch.tensor([len(line) for line in lines])
        return (-bits * math.log(2) / _TEMPERATURE).log_softmax(1)

    def __call__(self, lines: Iterable[str]) -> Iterator[Identified]:
        for batch in batched(map(extract_words, lines), _BATCH_SIZE, strict=False):
            rows = iter(self.compute_log_probabilities(list(filter(None, batch))).exp() if any(batch) else ())
            for line in batch:
                probability, index = next(rows).max(0) if line else (1.0, -1)
                yield Identified(self.names[int(index)], float(probability))
