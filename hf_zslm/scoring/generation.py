"""Makes transformers' `generate` take its steps with the fast kernel."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..model import ZslmForCausalLM
from ..model.attention_cache import AttentionCache
from ..model.state import ZslmCache
from .attention_steps import AttentionState, AttentionStepper


@dataclass
class StepCache(ZslmCache):
    stepper: AttentionStepper
    states: list[AttentionState]

    def select(self, rows: Tensor) -> StepCache:
        return replace(self, vectors=self.vectors[rows], states=[self.states[row] for row in rows.tolist()])

    def compute_logits(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, StepCache]:
        """Return the logits [rows, time, vocabulary], and the cache after `ids`."""
        states, logits = list(self.states), []
        for symbols, is_real in zip(ids.numpy().T, mask.numpy().T, strict=True):
            rows = np.flatnonzero(is_real).tolist()
            for row, state in zip(
                rows, self.stepper.step([states[row] for row in rows], symbols[rows]) if rows else (), strict=True
            ):
                states[row] = state
            logits.append([state.log_probabilities for state in states])
        return torch.from_numpy(np.array(logits)).transpose(0, 1), replace(
            self, length=self.length + ids.shape[1], states=states
        )


def accelerate_cache(model: ZslmForCausalLM, cache: Any) -> Any:
    if not (isinstance(cache, AttentionCache) and cache.vectors.is_cpu and cache.vectors.dtype == torch.float32):
        return cache
    stepper, unknown = (
        AttentionStepper(model.network, model.get_memory_index()),
        np.zeros(model.config.vocab_size, np.float32),
    )
    return StepCache(
        cache.vectors,
        cache.length,
        stepper,
        [stepper.convert(cache, row, unknown) for row in range(len(cache.vectors))],
    )
