"""The attention kernel for many queries. Queries in one bucket share their entries, so they form dense products."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from .attention import MASKED_SCORE
from .entries import Matches

# A tile is some queries of one bucket and the entries that they see. Tiles are batched by these size classes.
_HEIGHTS = (1, 4, 12, 32)
_WIDTHS = (2, 8, 24, 64, 128, 192, 256)
_MAX_BATCH_ENTRIES = 1 << 13  # on a CPU, so that a batch's entries stay in the cache
_MAX_PROJECTED_PER_QUERY = 16  # with more distinct entries than this, it is cheaper to project the queries instead
_LOG2_E = math.log2(math.e)  # on a CPU, exp2 is faster than exp, above all for masked scores


class _TileBatch(NamedTuple):
    orders: Tensor  # [tiles]
    queries: Tensor  # [tiles, height]: indices into the flattened [orders, queries]
    entries: Tensor  # [tiles, width]: indices into the table's entries
    symbols: ndarray  # [tiles, 1, width]
    log_distance: Tensor  # [tiles, height, 1, width]
    mask: Tensor  # the same shape: 0 or MASKED_SCORE


def _project_by_order(values: Tensor, matrices: Tensor) -> Tensor:
    """[orders * queries, heads, size] times [orders, size, new size]."""
    return (values.reshape(len(matrices), -1, values.shape[2]) @ matrices).view(*values.shape[:2], -1)


class _TiledTable:
    """The tiles of one table of entries."""

    def __init__(self, matches: Matches) -> None:
        entries, (order_count, query_count) = matches.entries, matches.ends.shape
        self.device = entries.values.device
        all_ends = (matches.ends + len(entries) * np.arange(order_count)[:, None]).ravel()
        queries = np.flatnonzero(matches.counts)
        queries = queries[np.argsort(all_ends[queries], kind="stable")]
        ends, counts, offsets = all_ends[queries], matches.counts.take(queries), matches.offsets.take(queries)
        buckets, index = matches.buckets.take(queries) + queries // query_count, np.arange(len(queries))
        rank = index - np.maximum.accumulate(index * (buckets != np.roll(buckets, 1)))
        first = np.flatnonzero(rank % _HEIGHTS[-1] == 0)
        heights = np.diff(first, append=len(queries))
        tile_ends = ends[first + heights - 1]
        widths = tile_ends - np.minimum.reduceat(ends - counts, first)
        classes = np.searchsorted(_HEIGHTS, heights) * (len(_WIDTHS) + 1) + np.searchsorted(_WIDTHS, widths)

        self.batches: list[_TileBatch] = []
        sorted_indices, output_count = [], 1
        output_index = np.zeros(order_count * query_count, np.int64)  # 0 for a query with no entries in this table
        for tiles in self._group_tiles(classes, widths):
            height, back = np.arange(heights[tiles].max()), np.arange(1, widths[tiles].max() + 1)
            rows = first[tiles, None] + np.minimum(height, heights[tiles, None] - 1)
            is_real = height < heights[tiles, None]
            output_index[queries[rows[is_real]]] = output_count + np.flatnonzero(is_real)
            output_count += rows.size
            sorted_indices.append(tile_ends[tiles, None] - np.minimum(back, widths[tiles, None]))
            shift, limit, offset = (
                self._to_tensor(part[:, :, None, None].astype(np.float32))
                for part in (ends[rows] - tile_ends[tiles, None], counts[rows] * is_real, offsets[rows])
            )
            indices = matches.get_indices(*np.divmod(sorted_indices[-1], len(entries)))
            recency = shift + self._to_tensor(back.astype(np.float32))
            self.batches.append(
                _TileBatch(
                    self._to_tensor(queries[first[tiles]] // query_count),
                    self._to_tensor(queries[rows]),
                    self._to_tensor(indices),
                    entries.symbols[indices][:, None],
                    (recency + offset).clamp_(min=1).log2_(),
                    ((recency < 1) | (recency > limit)) * MASKED_SCORE,
                )
            )
        self.output_index = self._to_tensor(output_index)
        self.query_index = torch.cat([batch.queries.flatten() for batch in self.batches])
        # Only the entries that some tile reads are projected to keys and values.
        gathered = np.concatenate([part.ravel() for part in sorted_indices])
        is_used = np.zeros(order_count * len(entries), bool)
        is_used[gathered] = True
        self.entries, self.used_entries = entries.values, None
        self.gathered: list[Tensor] = []
        if np.count_nonzero(is_used) <= _MAX_PROJECTED_PER_QUERY * query_count:
            self.used_index = self._to_tensor((is_used.cumsum() - 1)[gathered])
            used = matches.get_indices(*np.divmod(np.flatnonzero(is_used), len(entries)))
            sizes = is_used.reshape(order_count, -1).sum(1).tolist()
            self.used_entries = entries.values.index_select(0, self._to_tensor(used)).split(sizes)

    def _group_tiles(self, classes: ndarray, widths: ndarray) -> Iterator[ndarray]:
        for size_class in np.unique(classes):
            tiles = np.flatnonzero(classes == size_class)
            count = math.ceil(widths[tiles].sum() / _MAX_BATCH_ENTRIES) if self.device.type == "cpu" else 1
            yield from np.array_split(tiles, count)

    def _iterate_keys_and_values(self, key_value: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        if self.used_entries is None:
            gathered = self.gathered or (F.embedding(batch.entries, self.entries) for batch in self.batches)
            if torch.is_grad_enabled():  # the backward pass keeps them anyway, so the layers share one copy
                gathered = self.gathered = list(gathered)
            return ((rows, rows) for rows in gathered)
        keys, values = (
            torch.cat([entries @ matrix for entries, matrix in zip(self.used_entries, matrices, strict=True)])
            .index_select(0, self.used_index)
            .split([batch.entries.numel() for batch in self.batches])
            for matrices in key_value.chunk(2, dim=2)
        )
        return zip(keys, values, strict=True)

    def _to_tensor(self, values: ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def attend(self, queries: Tensor, key_value: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """For each query and head: the maximum score, and the sums of the weights and of the weighted values.

        Scores are base-2 logarithms. The weights are `2 ** (score - maximum)`, and are returned too.
        """
        to_key, to_value = key_value.chunk(2, dim=2)
        if self.used_entries is None:
            queries = _project_by_order(queries, to_key.mT)
        all_queries = queries.index_select(0, self.query_index).split([b.queries.numel() for b in self.batches])
        empty = slopes.new_zeros(1, slopes.shape[1])
        maxima, totals, results, all_weights = [empty + MASKED_SCORE], [empty], [torch.zeros_like(queries[:1])], []
        for batch, flat_queries, pair in zip(
            self.batches, all_queries, self._iterate_keys_and_values(key_value), strict=True
        ):
            rows, keys, values = (part.view(len(batch.orders), -1, queries.shape[2]) for part in (flat_queries, *pair))
            bias = torch.addcmul(batch.mask, slopes[batch.orders][:, None, :, None], batch.log_distance, value=-1)
            scores = bias.add_(torch.bmm(rows, keys.mT).view_as(bias))
            maximum = scores.detach().amax(3, keepdim=True)
            weights = scores.sub_(maximum).exp2_()
            all_weights.append(weights)
            maxima.append(maximum.flatten(0, 1)[..., 0])
            totals.append(weights.sum(3).flatten(0, 1))
            results.append(torch.bmm(weights.flatten(1, 2).to(values.dtype), values).view_as(flat_queries))
        maximum, total, result = (torch.cat(x).index_select(0, self.output_index) for x in (maxima, totals, results))
        return maximum, total, _project_by_order(result, to_value) if self.used_entries is None else result, all_weights


class TiledKernel:
    """Gives the same results as `GatherKernel`. `matches` must have at least one entry for some query."""

    def __init__(self, matches: Sequence[Matches]) -> None:
        self.tables = [_TiledTable(match) for match in matches if match.counts.any()]

    def attend(self, queries: Tensor, key_value: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor, list]:
        flattened = (queries * _LOG2_E).flatten(0, 1)
        maxima, totals, results, weights = zip(
            *(t.attend(flattened, key_value, slopes) for t in self.tables), strict=True
        )
        maximum = torch.stack(maxima).amax(0).clamp(min=0)
        scales = (torch.stack(maxima) - maximum).exp2()
        total = (scales * torch.stack(totals)).sum(0) + (-maximum).exp2()
        scales = scales / total
        result = results[0] * scales[0, ..., None]
        for part, scale in zip(results[1:], scales[1:], strict=True):
            result = torch.addcmul(result, part, scale[..., None])
        log_normalizer = total.log() + maximum / _LOG2_E
        return result.view(queries.shape), log_normalizer.view(queries.shape[:3]), [*zip(weights, scales, strict=True)]

    def add_pointers(self, output: Tensor, columns: ndarray, weights: list, gates: Tensor) -> Tensor:
        (query_count, width), flattened = output.shape, output.flatten().clone()
        for table, (table_weights, scale) in zip(self.tables, weights, strict=True):
            factors = F.embedding(table.query_index, gates.flatten(0, 1) * scale)
            sizes = [batch.queries.numel() for batch in table.batches]
            for batch, part, factor in zip(table.batches, table_weights, factors.split(sizes), strict=True):
                mass = (part * factor.view(*part.shape[:3], 1)).sum(2) * (batch.mask[:, :, 0] == 0)
                index = (batch.queries % query_count * width)[..., None] + table._to_tensor(columns[batch.symbols])
                flattened.scatter_add_(0, index.flatten(), mass.flatten())
        return flattened.view_as(output)
