"""Scoring while learning: every character is scored first and learned afterwards."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from ..io.lines import batch_lines, count_characters
from ..io.symbols import encode_lines, split_lines
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..scoring.score import Score, make_scorer, sum_scores_by_line
from .adapt import AdaptationConfig, update_weights

ONLINE_CONFIG = AdaptationConfig(effort=0.25, posterior=False)
GROWTH = 1.0  # MAP inference runs whenever the text has grown by this share
MIN_CHARACTERS = 4000  # between two runs
BLOCK = 3000  # characters between two updates of the n-gram counts; attention also reads within a block


def score_online(
    model: ZslmForCausalLM,
    tokenizer: ZslmTokenizer,
    lines: Iterable[str],
    language: str | None,
    dtype: torch.dtype,
) -> Iterator[Score]:
    """Score each line by a copy of `model` that has learned the earlier ones."""
    model = model.fork()
    model.config.adapted_language = language
    scorer = make_scorer(model, None, dtype)
    earlier = split_lines(model.memory.symbols.cpu().numpy())
    pending: list[np.ndarray] = []
    read, pending_characters = 0, 0
    for block in batch_lines(lines, BLOCK if model.config.has_attention else 1):
        if pending_characters >= max(MIN_CHARACTERS, GROWTH * read) and ONLINE_CONFIG.effort and model.prior:
            update_weights(model, pending, earlier, pending_characters, ONLINE_CONFIG, dtype)
            model.config.adapted_characters += pending_characters
            earlier, pending, read, pending_characters = earlier + pending, [], read + pending_characters, 0
        if model.config.has_attention:  # the earlier blocks are in the memory, so they leave the cache
            scorer = make_scorer(model, None, dtype)
        symbols = encode_lines(tokenizer, block)
        yield from sum_scores_by_line(block, symbols, scorer.advance(symbols))
        if model.has_memory:
            model.memory.extend(torch.from_numpy(symbols))
        pending += split_lines(symbols)
        pending_characters += count_characters(block)
