"""Advances any batch of independent states of the plain LSTM, through the model's own `forward`."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from numpy import ndarray
from torch import Tensor

from ..model import ZslmForCausalLM
from ..model.alphabet import LINE_END_ID
from ..model.state import LstmCache


@dataclass(frozen=True, slots=True, eq=False)
class LstmState:
    log_probabilities: ndarray  # [vocabulary], of the next symbol
    cache: LstmCache  # of one row


class LstmStepper:
    def __init__(self, model: ZslmForCausalLM) -> None:
        self.model = model

    @torch.inference_mode()
    def _forward(self, cache: LstmCache, rows: list[list[int]]) -> list[LstmState]:
        ids = torch.tensor(rows, device=self.model.device)
        output = self.model(ids, cache=cache, use_cache=True, logits_to_keep=1, return_dict=True)
        table = output.logits[:, -1].float().log_softmax(1).numpy(force=True)
        return [LstmState(values, output.cache.select(slice(row, row + 1))) for row, values in enumerate(table)]

    def start(self, vector: Tensor) -> LstmState:
        return self._forward(self.model.start(1, vector if len(vector) else None), [[LINE_END_ID]])[0]

    def read(self, state: LstmState, symbols: Sequence[int]) -> LstmState:
        for start in range(0, len(symbols), 4096):
            (state,) = self._forward(state.cache, [list(symbols[start : start + 4096])])
        return state

    def step(self, states: Sequence[LstmState], symbols: Sequence[int]) -> list[LstmState]:
        caches = [state.cache for state in states]
        layers = [
            (torch.cat([hidden for hidden, _ in rows]), torch.cat([cell for _, cell in rows]))
            for rows in zip(*(cache.layers for cache in caches), strict=True)
        ]
        vectors, history = torch.cat([cache.vectors for cache in caches]), torch.cat([c.history for c in caches])
        return self._forward(LstmCache(vectors, 0, layers, history), [[symbol] for symbol in symbols])
