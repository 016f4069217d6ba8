"""What `generate` carries from one step to the next."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .network import State, select_rows

CONTEXT_LENGTH = 28  # the number of latest symbols that a plain LSTM's output layer is given


@dataclass
class ZslmCache:
    vectors: Tensor  # [rows, width]: each row's language
    length: int

    is_compileable = False
    is_croppable = False

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length

    def select(self, rows: Tensor) -> Any:
        """Return a new cache with these rows, which may repeat."""
        raise NotImplementedError

    def reorder_cache(self, rows: Tensor) -> None:
        vars(self).update(vars(self.select(rows)))


@dataclass
class LstmCache(ZslmCache):
    layers: State
    history: Tensor  # [rows, CONTEXT_LENGTH - 1]

    def select(self, rows: Tensor) -> "LstmCache":
        return LstmCache(self.vectors[rows], self.length, select_rows(self.layers, rows), self.history[rows])


def unfold_contexts(symbols: Tensor) -> Tensor:
    """[..., CONTEXT_LENGTH - 1 + time] to [..., time, CONTEXT_LENGTH]: what has been read at each step, as a view."""
    return symbols.unfold(-1, CONTEXT_LENGTH, 1)
