"""Memory entries, and finding the most recent ones in each query's n-gram bucket."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .hashing import MULTIPLIER

# A sorted key is a bucket's hash in the high bits and an entry's index in the low bits.
MAX_ENTRIES = 1 << 22
INDEX_MASK = MAX_ENTRIES - 1
_MERGE_RATIO = 8


@dataclass(frozen=True)
class Entries:
    """One entry for each symbol of a text, in text order. Immutable, so threads and copies of a model share it."""

    values: Tensor  # [entries, 2 * latent_size]: the encoder's latent vectors before the symbol and at it
    symbols: ndarray  # [entries]
    hashes: ndarray  # [orders, entries]: the contexts before the symbol
    groups: ndarray  # [entries]: only queries of the same group see the entry

    def __len__(self) -> int:
        return len(self.symbols)

    def select(self, indices: ndarray, groups: ndarray | None = None) -> "Entries":
        values = self.values.index_select(0, torch.from_numpy(indices).to(self.values.device))
        groups = self.groups[indices] if groups is None else groups
        return Entries(values, self.symbols[indices], self.hashes[:, indices], groups)

    @classmethod
    def concatenate(cls, parts: Sequence["Entries"]) -> "Entries":
        if len(parts) == 1:
            return parts[0]
        return cls(
            torch.cat([part.values for part in parts]),
            np.concatenate([part.symbols for part in parts]),
            np.concatenate([part.hashes for part in parts], axis=1),
            np.concatenate([part.groups for part in parts]),
        )

    @cached_property
    def distinct_symbols(self) -> ndarray:
        return np.flatnonzero(np.bincount(self.symbols))

    @cached_property
    def sorted_keys(self) -> ndarray:
        if len(self) > MAX_ENTRIES:
            raise ValueError(f"one call can read at most {MAX_ENTRIES:,} symbols, not {len(self):,}: split the input")
        return np.sort(get_bucket_keys(self.hashes, self.groups) | np.arange(len(self)), axis=1)

    def find_ranges(self, buckets: ndarray, first: int, last: ndarray | int = INDEX_MASK) -> ndarray:
        """[2, orders, queries]: the bounds in `sorted_keys` of each bucket's entries from index `first` to `last`."""
        bounds = np.stack([buckets | first, buckets | last], axis=1)
        return np.stack([keys.searchsorted(pair) for keys, pair in zip(self.sorted_keys, bounds, strict=True)], axis=1)


def append_table(tables: tuple[Entries, ...], entries: Entries, capacity: int) -> tuple[Entries, ...]:
    """Append to a log-structured list, so that adding a line copies little. At least `capacity` entries are kept."""
    result = [*tables, entries]
    while len(result) > 1 and len(result[-2]) < _MERGE_RATIO * len(result[-1]):
        merged = Entries.concatenate(result[-2:])
        result[-2:] = [merged.select(np.arange(len(merged))[-capacity:]) if len(merged) > capacity else merged]
    return tuple(result)


def get_bucket_keys(hashes: ndarray, groups: ndarray | int) -> ndarray:
    return (hashes + groups * MULTIPLIER) & ~INDEX_MASK


class Matches(NamedTuple):
    """The entries of one table that each query attends to. The arrays are [orders, queries].

    They are the `counts` keys before index `ends` in `entries.sorted_keys`, and `offsets` entries in other tables are
    more recent.
    """

    entries: Entries
    ends: ndarray
    counts: ndarray
    offsets: ndarray
    buckets: ndarray  # the query's bucket key

    def get_indices(self, orders: ndarray, sorted_indices: ndarray) -> ndarray:
        return self.entries.sorted_keys[orders, sorted_indices] & INDEX_MASK


def find_matches(
    own: Entries, query_count: int, groups: ndarray, tables: Sequence[Entries], window: int, capacity: int
) -> list[Matches]:
    """Find the `window` most recent entries of each query's buckets.

    Args:
        own: The entries of this call. The last `query_count` belong to the queries, which see only earlier ones.
        groups: [queries], the group of each query in `own`.
        tables: Entries that every query sees, oldest first. Only the last `capacity` of them are visible.
    """
    first_query = len(own) - query_count
    hashes, offsets = own.hashes[:, first_query:], np.zeros((len(own.hashes), query_count), np.int64)
    sources = [(own, get_bucket_keys(hashes, groups), 0, np.arange(first_query, len(own)))]
    for table in reversed(tables):
        if capacity > 0:
            sources.append((table, get_bucket_keys(hashes, 0), max(0, len(table) - capacity), INDEX_MASK))  # type: ignore[arg-type]
        capacity -= len(table)
    matches = []
    for entries, buckets, first, last in sources:
        starts, ends = entries.find_ranges(buckets, first, last)
        counts = np.minimum(ends - starts, window - offsets)
        matches.append(Matches(entries, ends, counts, offsets, buckets))
        offsets = offsets + counts
    return matches
