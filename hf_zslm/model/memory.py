"""The text that a model was adapted to. Only the text is saved; its counts are made on first use."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from transformers import initialization as init

from .alphabet import BASE_SYMBOLS, LINE_END_ID, Kind, describe
from .configuration_zslm import ZslmConfig
from .contexts import HISTORY, context_keys, histories
from .counts import Counts
from .han import HanSpelling, han_spelling

_BLOCK = 1 << 17
MemorySnapshot = tuple[Tensor, tuple[Tensor, Counts] | None]


class Memory(nn.Module):
    symbols: Tensor
    traits: Tensor

    def __init__(self, config: ZslmConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("symbols", torch.zeros(config.memory_size, dtype=torch.int16))
        self.register_buffer("traits", torch.zeros(config.vocab_size, 2, dtype=torch.long))
        self.counted: tuple[Tensor, Counts] | None = None
        self.spelled: tuple[Tensor, HanSpelling | None] | None = None

    def reset_parameters(self) -> None:
        init.copy_(self.traits, self._padded(torch.tensor(describe(BASE_SYMBOLS)), len(self.traits)))

    @staticmethod
    def _padded(traits: Tensor, size: int) -> Tensor:
        padded = torch.stack([torch.arange(size), torch.full((size,), Kind.CONSONANT.value)], dim=1).to(traits)
        padded[: len(traits)] = traits[:size]
        return padded

    def resize(self, vocabulary: int) -> None:
        self.traits = self._padded(self.traits, vocabulary)
        self.replace(self.symbols[self.symbols < vocabulary])

    def describe(self, symbols: Sequence[str]) -> None:
        self.traits = self.traits.new_tensor(describe(symbols))
        self.counted = None

    def replace(self, symbols: Tensor) -> None:
        self.symbols = symbols.to(self.symbols)
        self.config.memory_size = len(symbols)

    def extend(self, symbols: Tensor) -> None:
        """Remember more text. Counts that are already made are kept."""
        before, counted = self.symbols, self.counted
        self.replace(torch.cat([before, symbols.to(before)]))
        if counted and counted[0] is before:
            self.counted = self.symbols, self._count_rest(counted[1])

    def snapshot(self) -> MemorySnapshot:
        return self.symbols, self.counted

    def restore(self, snapshot: MemorySnapshot) -> None:
        if snapshot[0] is not self.symbols:
            self.replace(snapshot[0])
            self.counted = snapshot[1]

    @property
    def counts(self) -> Counts:
        # Loading and moving to a device both replace the buffer, which is how stale counts are noticed.
        if self.counted is None or self.counted[0] is not self.symbols:
            self.counted = self.symbols, self._count_rest(Counts(np.zeros(len(self.traits), bool)))
        return self.counted[1]

    @property
    def han(self) -> HanSpelling | None:
        if self.spelled is None or self.spelled[0] is not self.symbols:
            self.spelled = self.symbols, han_spelling(self.symbols, self.config.added_symbols)
        return self.spelled[1]

    def keys(self, read: Tensor) -> ndarray:
        return context_keys(read.numpy(force=True), self.traits.numpy(force=True))

    def _count_rest(self, counts: Counts) -> Counts:
        for start in range(counts.size, len(self.symbols), _BLOCK):
            text = self.symbols[max(0, start - HISTORY) : start + _BLOCK].cpu().long()
            text = nn.functional.pad(text, (max(0, HISTORY - start), 0), value=LINE_END_ID)
            counts = counts.added(self.keys(histories(text[:-1])), text[HISTORY:].numpy())
        return counts
