"""Features of the universal vocabulary's symbols, which share parameters between related symbols during training."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class SymbolFeatures(NamedTuple):
    feature_ids: np.ndarray  # [symbols, 6]: its id, lower-case id, two romanization features, category and script
    scripts: list[str]
    is_vowel: list[bool]


@cache
def load_symbol_features() -> SymbolFeatures:
    """The table is stored, not computed, so that it does not change with the Unicode version."""
    with np.load(Path(__file__).with_name("symbol_features.npz")) as table:
        return SymbolFeatures(table["feature_ids"], table["scripts"].astype(str).tolist(), table["is_vowel"].tolist())


class FactorizedEmbedding:
    """Trains the table `embedding` as a sum of feature vectors. The model itself holds only the sums."""

    def __init__(self, embedding: Tensor) -> None:
        self.embedding = embedding
        self.feature_ids = torch.from_numpy(load_symbol_features().feature_ids).to(embedding.device, torch.long)
        initial = torch.randn(int(self.feature_ids.max()) + 1, embedding.shape[1]) * 0.25
        self.features = nn.Parameter(initial.to(embedding))
        self.update_embedding()

    @torch.no_grad()
    def update_embedding(self) -> None:
        self.embedding.copy_(self.features[self.feature_ids].sum(1))

    def move_gradient(self) -> None:
        """Apply the chain rule from the table's gradient to the features'."""
        assert self.embedding.grad is not None
        rows = self.embedding.grad.repeat_interleave(self.feature_ids.shape[1], dim=0)
        self.features.grad = torch.zeros_like(self.features).index_add_(0, self.feature_ids.flatten(), rows)
        self.embedding.grad = None
