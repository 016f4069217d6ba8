"""The text that a model was adapted to. Only the text is saved; its counts are made on first use."""

from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor, nn

from ..model.alphabet import LINE_END_ID
from ..model.memory import Memory
from ..model.state import unfold_contexts
from .contexts import HISTORY, context_keys
from .counts import Counts
from .han import HanSpelling, han_spelling

_BLOCK = 1 << 17


class CountedMemory(Memory):
    config: Any

    def compute_keys(self, contexts: Tensor) -> ndarray:
        return context_keys(contexts.numpy(force=True), self.traits.numpy(force=True))

    def get_statistics(self) -> tuple[Counts, HanSpelling | None]:
        """Count the symbols that are new since the last call."""
        counts, han, device = self.cached or (Counts(np.zeros(len(self.traits), bool)), None, None)
        if (counts.size, device) != (len(self.symbols), self.symbols.device):
            for start in range(counts.size, len(self.symbols), _BLOCK):
                text = self.symbols[max(0, start - HISTORY) : start + _BLOCK].cpu().long()
                text = nn.functional.pad(text, (max(0, HISTORY - start), 0), value=LINE_END_ID)
                counts = counts.added(self.compute_keys(unfold_contexts(text[:-1])), text[HISTORY:].numpy())
            han = han_spelling(self.symbols, self.config.added_symbols)
            self.cached = counts, han, self.symbols.device
        return counts, han
