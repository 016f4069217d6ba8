"""Memory attention: each head attends to the most recent entries that share the query's last n characters."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .configuration_zslm import ZslmConfig
from .entries import Matches

MASKED_SCORE = -1e4


def rms_norm(values: Tensor) -> Tensor:
    return F.rms_norm(values.float(), values.shape[-1:], eps=1e-6).to(values.dtype)


class Kernel(Protocol):
    """Computes the attention of one batch of queries. Every layer reads the same entries, so they share a kernel."""

    def attend(self, queries: Tensor, key_value: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor, Any]:
        """Compute `softmax(query . key - slope * log(distance))`, with an extra logit of 0 for an empty bucket.

        Args:
            queries: [orders, queries, heads, head_size].
            key_value: [orders, entry_size, 2 * head_size], the projections of an entry.
            slopes: [orders, heads].

        Returns:
            The weighted values, shaped as `queries`; the log normalizers [orders, queries, heads]; and the weights.
        """

    def add_pointers(self, output: Tensor, columns: np.ndarray, weights: Any, gates: Tensor) -> Tensor:
        """Add `gates * weights` to `output` [queries, width], at the index in `columns` of each entry's symbol."""


class GatherKernel:
    """The reference: it gathers each query's entries.

    Args:
        values: [orders, queries, width, entry_size].
        symbols: [orders, queries, width], the entries' symbols.
        distances: The same shape: 1 for the most recent entry, and 0 for padding.
    """

    def __init__(self, values: Tensor, symbols: Tensor, distances: Tensor) -> None:
        self.values, self.symbols = values, symbols
        self.log_distance, self.is_masked = distances[:, :, None].clamp(min=1).log(), distances[:, :, None] == 0

    @classmethod
    def from_matches(cls, matches: Sequence[Matches]) -> "GatherKernel":
        values, symbols, distances = [], [], []
        device, orders = matches[0].entries.values.device, np.arange(len(matches[0].ends))[:, None, None]
        for match in matches:
            rank = np.arange(1, match.counts.max() + 1)
            indices = match.get_indices(orders, np.maximum(match.ends[..., None] - rank, 0))
            values.append(F.embedding(torch.from_numpy(indices).to(device), match.entries.values))
            symbols.append(match.entries.symbols[indices])
            distances.append((match.offsets[..., None] + rank) * (rank <= match.counts[..., None]))
        integers = (torch.from_numpy(np.concatenate(parts, axis=2)).to(device) for parts in (symbols, distances))
        return cls(torch.cat(values, dim=2), *integers)

    def attend(self, queries: Tensor, key_value: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # By associativity the projections apply to the query and the result, instead of to every entry.
        to_key, to_value = key_value.chunk(2, dim=2)
        projected = (queries.flatten(1, 2) @ to_key.mT).unflatten(1, queries.shape[1:3])
        scores = (projected @ self.values.mT).float() - slopes[:, None, :, None] * self.log_distance
        scores = F.pad(scores.masked_fill(self.is_masked, MASKED_SCORE), (1, 0))
        weights = scores.softmax(3)[..., 1:]
        result = (weights.to(self.values.dtype) @ self.values).flatten(1, 2) @ to_value
        return result.view_as(queries), -scores.log_softmax(3)[..., 0], weights

    def add_pointers(self, output: Tensor, columns: np.ndarray, weights: Tensor, gates: Tensor) -> Tensor:
        index = torch.from_numpy(columns).to(output.device)[self.symbols].transpose(0, 1).flatten(1)
        return output.scatter_add(1, index, (weights * gates[..., None]).sum(2).transpose(0, 1).flatten(1))


class MemoryAttention(nn.Module):
    def __init__(self, config: ZslmConfig) -> None:
        super().__init__()
        order_count, self.head_size = len(config.attention_orders), config.head_size
        head_count = order_count * config.heads_per_order
        self.query = nn.Linear(config.embedding_size, head_count * config.head_size, bias=False)
        self.key_value = nn.Parameter(torch.empty(order_count, 2 * config.latent_size, 2 * config.head_size))
        self.recency_slope = nn.Parameter(torch.empty(order_count, config.heads_per_order))
        self.output = nn.Linear(head_count * config.head_size, config.embedding_size, bias=False)
        self.statistics = nn.Linear(3 * head_count, config.embedding_size, bias=False)

    def reset_parameters(self) -> None:
        init.normal_(self.key_value, std=(2 * self.key_value.shape[1]) ** -0.5)
        init.copy_(self.recency_slope, torch.linspace(0, 0.3, self.recency_slope.shape[1]))
        init.zeros_(self.output.weight)

    def forward(self, hidden: Tensor, kernel: Kernel, counts: Tensor) -> tuple[Tensor, Tensor, Any]:
        """Return the new hidden states, and the kernel's log normalizers and weights. `counts` is [orders, queries]."""
        queries = self.query(rms_norm(hidden)) * self.head_size**-0.5
        queries = queries.unflatten(1, (*self.recency_slope.shape, -1)).transpose(0, 1)
        result, log_normalizer, weights = kernel.attend(queries, self.key_value, self.recency_slope.float())
        log_counts = (counts.log1p() / 3)[..., None].expand_as(log_normalizer)
        statistics = torch.cat([log_normalizer.log1p(), (-log_normalizer).exp(), log_counts], dim=2)
        update = self.output(result.transpose(0, 1).flatten(1).to(hidden.dtype))
        update = update + self.statistics(statistics.transpose(0, 1).flatten(1).to(hidden.dtype))
        return hidden + update, log_normalizer, weights
