"""Sampling the rest of a line."""

import math

import torch

from ..model.alphabet import LINE_END_ID, PAD_ID
from ..scoring.incremental import IncrementalScorer


def sample_symbols(
    scorer: IncrementalScorer, prefix: str, length: int, temperature: float, seed: int | None
) -> list[int]:
    """At most `length` symbols, up to the end of the line. A temperature of 0 takes the likeliest each time."""
    generator, state, symbols = torch.Generator(), scorer.start(prefix), list[int]()
    generator.seed() if seed is None else generator.manual_seed(seed)
    while len(symbols) < length:
        logits = torch.tensor(state.log_probabilities)
        logits[PAD_ID] = -math.inf
        chosen = (
            (logits / temperature).softmax(0).multinomial(1, generator=generator) if temperature else logits.argmax()
        )
        if chosen == LINE_END_ID:
            break
        symbols.append(int(chosen))
        (state,) = scorer.step([state], symbols[-1:])
    return symbols
