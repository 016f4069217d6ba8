"""The attention kernel for a few queries on a CPU. It reads the entries in place, as sparse products."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from ..model.attention import MASKED_SCORE
from ..model.entries import INDEX_MASK

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta state")


class _Table(NamedTuple):
    values: Tensor  # [entries, entry_size]
    pattern: Tensor  # CSR [orders * queries * heads, entries]: the entries that each head attends to
    slots: Tensor  # for each of those, its index in the flattened scores


@cache
def _get_log_distances(window: int) -> Tensor:
    return torch.arange(window + 1).clamp(min=1).log()


class SparseKernel:
    """Gives the same results as `GatherKernel`. Column 0 of its scores is the sink, and column d is at distance d."""

    def __init__(self, order_count: int, query_count: int, head_count: int, window: int) -> None:
        self.shape, self.window = (order_count, query_count, head_count, window + 1), window
        self.counts = np.zeros((order_count, query_count), np.int64)
        self.symbols = np.zeros(self.shape, np.int64)
        self.tables: list[_Table] = []

    def add_table(self, values: Tensor, symbols: ndarray, keys: ndarray, ends: ndarray, sizes: ndarray) -> None:
        """Add entries that are older than those added so far.

        Args:
            values: [entries, entry_size].
            symbols: [entries].
            keys: Holds entries' indices in its low bits.
            ends: [orders, queries]. A query matches the `sizes` keys before this index, the most recent last.
        """
        sizes = np.minimum(sizes, self.window - self.counts)
        if not sizes.any():
            return
        counts, ends, offsets = (part.repeat(self.shape[2]) for part in (sizes, ends, self.counts))
        bounds = np.append(0, counts.cumsum())
        ascending = np.arange(bounds[-1])
        indices = keys[(ends - bounds[1:]).repeat(counts) + ascending] & INDEX_MASK
        slots = (np.arange(len(counts)) * self.shape[3] + offsets + bounds[1:]).repeat(counts) - ascending
        self.symbols.ravel()[slots] = symbols[indices]
        self.counts += sizes
        parts = torch.from_numpy(bounds), torch.from_numpy(indices), torch.zeros(len(indices))
        pattern = torch.sparse_csr_tensor(*parts, (len(counts), len(values)), check_invariants=False)
        self.tables.append(_Table(values, pattern, torch.from_numpy(slots)))

    def attend(self, queries: Tensor, key_value: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        to_key, to_value = key_value.chunk(2, dim=2)
        projected = torch.bmm(queries.flatten(1, 2), to_key.mT).flatten(0, 1)
        scores = torch.full(self.shape, MASKED_SCORE)
        scores[..., 0] = 0
        for table in self.tables:
            scores.put_(table.slots, torch.sparse.sampled_addmm(table.pattern, projected, table.values.T).values())
        scores -= slopes[:, None, :, None] * _get_log_distances(self.window)
        weights, result = scores.softmax(3), torch.zeros_like(projected)
        for values, pattern, slots in self.tables:
            result += F.embedding_bag(
                pattern.col_indices(),
                values,
                pattern.crow_indices(),
                mode="sum",
                per_sample_weights=weights.take(slots),
                include_last_offset=True,
            )
        result = torch.bmm(result.view(len(to_value), -1, result.shape[1]), to_value).view(queries.shape)
        return result, scores.amax(3) - weights.amax(3).log(), weights

    def add_pointers(self, output: Tensor, columns: ndarray | None, weights: Tensor, gates: Tensor) -> Tensor:
        """`output` has a column for each symbol, so `columns` is not read."""
        mass = weights * gates[..., None]
        mass[..., 0] = 0
        index = torch.from_numpy(self.symbols).transpose(0, 1).flatten(1)
        return output.scatter_add_(1, index, mass.transpose(0, 1).flatten(1))
