"""Training batches for the attention network. An episode is text from one document, whose rows share a memory."""

import math
import random
from collections import Counter
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..io.symbols import split_lines
from ..model.alphabet import LINE_END_ID
from ..model.conditioning import Conditioning
from ..model.segments import Segments
from .augmentation import Augmenter
from .corpus import Document
from .recipe import Recipe
from .step import EpisodeBatch

_MIN_EPISODE_ROWS = 4
_MAX_WEIGHTED_SIZE = 600_000  # symbols: a longer document is not sampled more often


class Episode(NamedTuple):
    symbols: np.ndarray  # whole lines
    description: Tensor  # from `Conditioning.describe`


def pack_rows(symbols: np.ndarray, row_count: int, row_length: int, wrap: bool) -> list[np.ndarray]:
    """Fill rows with lines. A line that overflows continues in the next row if `wrap`, and is truncated otherwise."""
    if wrap:
        stream = np.insert(symbols, 0, LINE_END_ID)[: row_count * row_length]
        rows = np.split(stream, range(row_length, len(stream), row_length))
    else:
        rows = [np.array([LINE_END_ID], symbols.dtype)]
        for line in split_lines(symbols):
            if len(rows[-1]) > row_length - 2:
                if len(rows) == row_count:
                    break
                rows.append(rows[0][:1])
            rows[-1] = np.concatenate([rows[-1], line])[:row_length]
    return [row for row in rows if len(row) > 1]


class Episodes:
    """A batch depends only on the seed, the rank and the step, so a run can resume."""

    def __init__(self, documents: list[Document], recipe: Recipe, conditioning: Conditioning, rank: int = 0) -> None:
        self.documents, self.recipe, self.rank, self.steps = documents, recipe, rank, recipe.steps
        self.describe, self.augmenter = cache(conditioning.describe), Augmenter()
        self.is_typological = conditioning.config.conditioning == "oest"
        self.get_line_bounds = cache(lambda index: np.flatnonzero(np.insert(documents[index].symbols, 0, 0) == 0))
        counts = Counter(document.code for document in documents)
        weights = (min(len(item.symbols), _MAX_WEIGHTED_SIZE) ** 0.5 / counts[item.code] ** 0.4 for item in documents)
        self.cumulative_weights = list(accumulate(weights))

    def _sample_lines(self, index: int, symbol_count: int, rng: random.Random) -> np.ndarray:
        symbols, bounds = self.documents[index].symbols, self.get_line_bounds(index)
        total = len(bounds) - 1
        count = min(total, symbol_count * total // len(symbols) + 2)
        if rng.random() < 0.4:  # a contiguous passage
            start = rng.randint(0, total - count)
            return symbols[bounds[start] : bounds[start + count]]
        span = total if rng.random() < 0.6 else min(total, int(count * rng.uniform(1, 8)))
        start = rng.randint(0, total - span)
        population = range(start, start + span)
        chosen = rng.choices(population[:count], k=count) if rng.random() < 0.015 else rng.sample(population, count)
        return np.concatenate([symbols[bounds[line] : bounds[line + 1]] for line in chosen])

    def _sample_description(self, code: str | None, is_altered: bool, rng: random.Random) -> Tensor:
        """Often dropped or mixed with another's, so that a typology describes a language without naming it."""
        known = self.describe(code)
        if not known.any() or rng.random() < (0.85 if is_altered else 0.3):
            return self.describe(None)
        if not self.is_typological:
            return known
        share, other = rng.uniform(0, 0.5), self.describe(rng.choice(self.documents).code)
        is_replaced = torch.tensor([rng.random() < share for _ in known], device=known.device)
        return other.where(is_replaced & other.any(), known)

    def sample_episode(self, symbol_count: int, rng: random.Random) -> Episode:
        """About `symbol_count` symbols before augmentation, or a whole shorter document."""
        (index,) = rng.choices(range(len(self.documents)), cum_weights=self.cumulative_weights)
        symbols = self._sample_lines(index, symbol_count, rng)
        is_altered = False
        if self.recipe.augmented_share:
            symbols, is_altered = self.augmenter.augment(symbols, self.recipe.augmented_share, rng)
        return Episode(symbols, self._sample_description(self.documents[index].code, is_altered, rng))

    def __getitem__(self, step: int) -> EpisodeBatch:
        recipe, rng = self.recipe, random.Random(f"{self.recipe.seed}/{self.rank}/{step}")
        rows: list[np.ndarray] = []
        groups: list[int] = []
        descriptions: list[Tensor] = []
        while len(rows) < recipe.batch_size:
            size = int(math.exp(rng.uniform(math.log(_MIN_EPISODE_ROWS), math.log(recipe.max_episode_rows))))
            size = min(size, recipe.batch_size - len(rows))
            episode = self.sample_episode(size * recipe.window * 3 // 2, rng)
            rows += pack_rows(episode.symbols, size, recipe.window, wrap=rng.random() < 0.25)
            groups += [len(descriptions)] * (len(rows) - len(groups))
            descriptions.append(episode.description)
        segments = Segments(np.concatenate(rows).astype(np.int64), np.array(list(map(len, rows))), np.array(groups))
        return EpisodeBatch(segments, torch.stack(descriptions))
