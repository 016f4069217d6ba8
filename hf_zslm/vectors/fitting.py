"""Finds the vector of a text's language by backpropagation, with every weight frozen."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ..adaptation.map import MapSettings, maximize_posterior
from ..io.symbols import encode_lines, split_lines
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..model.alphabet import LINE_END_ID
from ..model.conditioning import Conditioning
from ..scoring.score import make_scorer
from ..training.step import Optimization

_STEPS, _ROWS, _WINDOW = 32, 16, 32
_RATE = 0.5  # of the spread of the known languages' vectors
_FULL_RATE_SYMBOLS = 2000  # symbols: fewer move the vector less far


class _FreeVector(Conditioning):
    """Stands in for a model's conditioning, so that the MAP loop learns the vector itself."""

    def __init__(self, model: ZslmForCausalLM, start: Tensor) -> None:
        super().__init__(model.config)
        original = model.network.conditioning
        self.width, self.appended, self.part = original.width, original.appended, original.part  # type: ignore[method-assign]
        self.vectors = original.vectors  # type: ignore[method-assign]
        self.vector = nn.Parameter(start.clone())

    def forward(self, descriptions: Tensor) -> Tensor:
        return self.vector[None]


def fit_vector(
    model: ZslmForCausalLM, tokenizer: ZslmTokenizer, lines: list[str], start: Tensor, spread: float, dtype: torch.dtype
) -> Tensor:
    model, symbols = model.fork(), encode_lines(tokenizer, lines)
    original, free = model.network.conditioning, _FreeVector(model, start)
    model.network.conditioning = free
    frozen = tuple(name for name, weight in model.network.named_parameters() if weight is not free.vector)
    rate = _RATE * spread * min(1, len(symbols) / _FULL_RATE_SYMBOLS)
    rows = min(_ROWS, math.ceil(len(symbols) / _WINDOW))
    settings = MapSettings(_STEPS, rows, _WINDOW, Optimization(rate, momentum=0.7), frozen=frozen)
    maximize_posterior(model, split_lines(symbols), len(symbols), None, settings, dtype)

    sample = split_lines(
        np.insert(symbols[:-1][:_FULL_RATE_SYMBOLS], min(len(symbols) - 1, _FULL_RATE_SYMBOLS), LINE_END_ID)
    )

    def bits(vector: Tensor) -> float:
        return float(sum(map(np.sum, make_scorer(model, vector, dtype).score_branches(sample))))

    model.network.conditioning = original
    return min(free.vector.detach(), start, key=bits)  # under PLAT, a step can overshoot
