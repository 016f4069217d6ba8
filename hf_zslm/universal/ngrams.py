"""N-gram counts of the whole memory, and the learned gate that mixes them into the network's distribution.

Attention reads a bounded number of entries in each bucket, and only short contexts. The counts have neither limit.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from transformers import initialization as init

from .configuration_zslm import ZslmConfig
from .hashing import expand_ranges, parallel_map

_SYMBOL_MASK = 0xFFFF  # a key is a context's hash in the high bits and the next symbol in the low bits
_MERGE_RATIO = 8


class _Table(NamedTuple):
    keys: ndarray  # ascending
    counts: ndarray


class Candidates(NamedTuple):
    """The symbols that have followed any context of each position."""

    positions: Tensor  # [candidates]
    symbols: Tensor  # [candidates]
    counts: Tensor  # [candidates, orders]


def _merge_tables(first: _Table, second: _Table) -> _Table:
    indices = first.keys.searchsorted(second.keys)
    is_known = first.keys.take(indices, mode="clip") == second.keys
    counts = first.counts.copy()
    counts[indices[is_known]] += second.counts[is_known]
    new = indices[~is_known]
    return _Table(np.insert(first.keys, new, second.keys[~is_known]), np.insert(counts, new, second.counts[~is_known]))


@dataclass(frozen=True)
class NgramCounts:
    """For each order, a log-structured list of sorted tables. Immutable, so threads and copies of a model share it."""

    tables: tuple[tuple[_Table, ...], ...]
    size: int = 0  # in symbols

    def add(self, hashes: Iterable[ndarray], symbols: ndarray, weight: int = 1) -> "NgramCounts":
        """Count `symbols` after their contexts `hashes` [orders, symbols]. A `weight` of -1 removes counted text."""

        def add_order(old: tuple[_Table, ...], contexts: ndarray) -> tuple[_Table, ...]:
            keys, counts = np.unique(contexts & ~_SYMBOL_MASK | symbols, return_counts=True)
            tables = [*old, _Table(keys, weight * counts.astype(np.int32))]
            while weight > 0 and len(tables) > 1 and len(tables[-2].keys) < _MERGE_RATIO * len(tables[-1].keys):
                tables[-2:] = [_merge_tables(*tables[-2:])]
            return tuple(tables)

        result = parallel_map(add_order, self.tables, hashes, size=len(symbols))
        return NgramCounts(tuple(result), self.size + weight * len(symbols))

    def find_candidates(self, hashes: ndarray, device: torch.device) -> Candidates:
        """Look up the contexts `hashes` [orders, positions]."""
        bounds = np.stack([hashes & ~_SYMBOL_MASK, hashes | _SYMBOL_MASK], axis=1)
        found_keys, found_counts, found_sizes, orders = [], [], [], []
        for order, tables in enumerate(self.tables):
            for table in tables:
                starts, ends = table.keys.searchsorted(bounds[order])
                found_sizes.append(ends - starts)
                indices = expand_ranges(starts, found_sizes[-1])
                found_keys.append(table.keys[indices])
                found_counts.append(table.counts[indices])
                orders.append(order)
        table_index, positions = np.divmod(
            np.arange(np.size(found_sizes)).repeat(np.ravel(found_sizes)), hashes.shape[1]
        )
        pairs, rows = np.unique(positions << 16 | np.concatenate(found_keys) & _SYMBOL_MASK, return_inverse=True)
        cells = rows * len(hashes) + np.array(orders)[table_index]
        counts = np.bincount(cells, np.concatenate(found_counts), len(pairs) * len(hashes)).reshape(-1, len(hashes))
        is_counted = counts.any(1)
        parts = pairs[is_counted] >> 16, pairs[is_counted] & _SYMBOL_MASK, counts[is_counted].astype(np.float32)
        return Candidates(*(torch.from_numpy(part).to(device) for part in parts))


class NgramGate(nn.Module):
    """Rescales each candidate's probability, and adds mass to it, from its counts and its probability."""

    def __init__(self, config: ZslmConfig) -> None:
        super().__init__()
        order_count, size = len(config.ngram_orders), config.ngram_gate_size
        self.position = nn.Linear(4 * order_count + 2, size)
        self.candidate = nn.Linear(2 * order_count + 2, size, bias=False)
        self.pooled = nn.Linear(2 * size, size)
        self.hidden = nn.Linear(size, size, bias=False)
        self.output = nn.Linear(size, 2, bias=False)

    def reset_parameters(self) -> None:
        init.zeros_(self.output.weight)

    def forward(self, probabilities: Tensor, candidates: Candidates, log_sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the candidates' unnormalized probabilities, and each position's normalizer.

        Args:
            probabilities: [candidates], by the network.
            log_sizes: [positions], the logarithm of the number of counted symbols.
        """
        positions, counts, dtype = candidates.positions, candidates.counts, self.output.weight.dtype

        def sum_by_position(values: Tensor) -> Tensor:
            return values.new_zeros(len(log_sizes), *values.shape[1:]).index_add_(0, positions, values)

        is_seen, prior = counts.clamp(max=1), probabilities[:, None]
        sizes = sum_by_position(torch.cat([counts, is_seen], dim=1))
        shares = counts / sizes[:, : counts.shape[1]].clamp(min=1).index_select(0, positions)
        agreement = sum_by_position(prior * torch.cat([shares, is_seen, prior], dim=1))
        position = self.position(torch.cat([sizes.log1p() / 3, agreement, log_sizes[:, None] / 3 - 3.5], 1).to(dtype))
        features = torch.cat([counts.log1p() / 2, shares, prior, (prior + 1e-7).log() / 4], dim=1)
        hidden = (self.candidate(features.to(dtype)) + position.index_select(0, positions)).relu()
        pooled = self.pooled(torch.cat([sum_by_position(prior * hidden), position.relu()], dim=1).to(dtype))
        scale, added = self.output((self.hidden(hidden) + pooled.index_select(0, positions)).relu()).float().unbind(1)
        updated = probabilities * scale.clamp(max=20).exp() + (added - 8).clamp(max=20).exp()
        return updated, (1 - sum_by_position(probabilities)).clamp(min=0) + sum_by_position(updated)
