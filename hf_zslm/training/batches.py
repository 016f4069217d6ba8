"""Batches for the plain LSTM. A batch depends only on the seed, the rank and the step, so a run can resume."""

from collections import Counter
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..model.conditioning import Conditioning
from .corpus import Document, TrainingCorpus
from .recipe import Recipe
from .step import Batch


def _descriptions(conditioning: Conditioning, texts: list[Document]) -> Tensor:
    return torch.stack([conditioning.describe(text.code) for text in texts])


class Passages:
    """Each row reads a passage of some language, a window at a time."""

    def __init__(
        self, corpus: TrainingCorpus, recipe: Recipe, conditioning: Conditioning, device: torch.device, rank: int
    ) -> None:
        self.recipe, self.device, self.rank, self.steps = recipe, device, rank, recipe.steps
        self.texts = corpus.documents
        self.descriptions = _descriptions(conditioning, self.texts).to(device)
        document_counts = Counter(text.code for text in self.texts)
        weights = np.array(
            [
                np.sum(text.symbols == 0) if recipe.sampling == "sentences" else 1 / document_counts[text.code]
                for text in self.texts
            ]
        )
        self.probabilities = weights / weights.sum()
        self._get_passages = lru_cache(1)(self._sample_passages)

    def _sample_passages(self, index: int) -> Batch:
        recipe, rng = self.recipe, np.random.default_rng([self.recipe.seed, self.rank, index])
        length = recipe.window * recipe.windows_per_passage + 1
        chosen = rng.choice(len(self.texts), recipe.batch_size, p=self.probabilities)
        text = np.stack([_sample_passage(self.texts[row].symbols, length, rng) for row in chosen], axis=1)
        # Rows that run on into a new language teach the state to forget, which keeps it sound over long texts.
        carry = torch.from_numpy(rng.random(recipe.batch_size) < 0.5).to(self.device)
        return Batch(torch.from_numpy(text).to(self.device).long(), self.descriptions[chosen.tolist()], carry)

    def __getitem__(self, step: int) -> Batch:
        index, window = divmod(step, self.recipe.windows_per_passage)
        whole, start = self._get_passages(index), window * self.recipe.window
        return Batch(whole.text[start : start + self.recipe.window + 1], whole.languages, whole.carry | (window > 0))


def _sample_passage(symbols: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    start = int(rng.integers(len(symbols)))
    start += int((symbols[start : start + 1024] == 0).argmax())
    passage = symbols[start : start + length]
    return passage if len(passage) == length else symbols.take(np.arange(start, start + length), mode="wrap")


class PaperBatches:
    """Section 5: one language a batch, drawn by the amount of its text, read without replacement in windows of m."""

    def __init__(
        self,
        corpus: TrainingCorpus,
        recipe: Recipe,
        conditioning: Conditioning,
        device: torch.device,
        rank: int,
        ranks: int,
    ) -> None:
        self.recipe, self.device, self.texts = recipe, device, corpus.documents
        self.descriptions = _descriptions(conditioning, self.texts).to(device)
        self.rows = rank * recipe.batch_size + np.arange(recipe.batch_size)
        sizes = np.array([len(text.symbols) for text in self.texts])
        self.row_lengths = (sizes - 1) // (recipe.batch_size * ranks)
        rates = sizes.mean() / sizes  # D / (L * D_l), in footnote 13
        self.language_rates = rates.clip(max=recipe.highest_language_rate or None)
        rng = np.random.default_rng(recipe.seed)
        self.plan = [window for _ in range(recipe.epochs) for window in self._epoch(rng)]
        self.steps = min(len(self.plan), recipe.steps or len(self.plan))

    def _epoch(self, rng: np.random.Generator) -> list[tuple[int, int, int]]:
        left, windows = self.row_lengths.copy(), []
        while left.any():
            language = int(rng.choice(len(left), p=left / left.sum()))
            length = max(1, round(rng.normal(self.recipe.window, self.recipe.window_deviation)))
            length = min(length, int(left[language]))
            windows.append((language, int(self.row_lengths[language] - left[language]), length))
            left[language] -= length
        return windows

    def __getitem__(self, step: int) -> Batch:
        language, start, length = self.plan[step]
        indices = self.rows * self.row_lengths[language] + np.arange(start, start + length + 1)[:, None]
        return Batch(
            torch.from_numpy(self.texts[language].symbols[indices]).to(self.device).long(),
            self.descriptions[language][None],
            torch.full((len(self.rows),), bool(start), device=self.device),
            stream=language,
            rate=float(length / self.recipe.window * self.language_rates[language]),
        )
