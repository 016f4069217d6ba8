"""How often each symbol followed each context, in sorted arrays. Values never change, so threads can share them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .contexts import LONGER, SYMBOL_MASK

_FIRST_AND_LAST = np.array([[0], [SYMBOL_MASK]])


class Tallies(NamedTuple):
    """What followed the contexts of some positions. Equal contexts may share a row, and so may all unseen ones."""

    rows: ndarray  # [2, rows, columns]: the counts, then the continuation counts
    row_of: ndarray  # [positions, contexts]
    columns: ndarray  # [vocabulary]: each symbol's. Column 0 is always empty, and stands for all unseen symbols


def _ranges(starts: ndarray, sizes: ndarray) -> ndarray:
    """`sizes[i]` consecutive numbers from each `starts[i]`, joined."""
    ends = sizes.cumsum()
    return (starts + sizes - ends).repeat(sizes) + np.arange(ends[-1])


@dataclass(frozen=True)
class Table:
    keys: ndarray  # [entries]: context | symbol, ascending
    values: ndarray  # [2, entries]: the count, and the continuation count of Kneser and Ney

    def find(self, keys: ndarray) -> tuple[ndarray, ndarray]:
        """Where each key is or would go, and whether it is there."""
        indices = self.keys.searchsorted(keys)
        return indices, self.keys.take(indices, mode="clip") == keys

    def merged(self, other: "Table") -> "Table":
        indices, known = self.find(other.keys)
        added = ~known
        indices += added.cumsum() - added
        old = np.ones(len(self.keys) + added.sum(), bool)
        old[indices[added]] = False
        keys, values = np.empty(len(old), np.int64), np.zeros((2, len(old)), np.float32)
        keys[old], keys[indices] = self.keys, other.keys
        for both, own, others in zip(values, self.values, other.values, strict=True):
            both[old] = own
            both[indices] += others
        return Table(keys, values)


@dataclass(frozen=True)
class Counts:
    """A few tables, each much smaller than the one before, so that adding a line to a long text costs little."""

    seen: ndarray  # [vocabulary]: whether the symbol has a column in what `lookup` returns
    tables: tuple[Table, ...] = ()
    size: int = 0

    @cached_property
    def width(self) -> int:
        return int(self.seen.sum()) + 1

    @cached_property
    def columns(self) -> ndarray:
        return self.seen.cumsum() * self.seen

    def added(self, contexts: ndarray, symbols: ndarray) -> "Counts":
        """These counts, and `symbols` [positions] after their `contexts` [positions, contexts]."""
        if not len(symbols):
            return self
        keys, entries = np.unique((contexts | symbols[:, None]).ravel(), return_inverse=True)
        occurrences, first = np.arange(len(entries)), np.full(len(keys), len(entries))
        np.minimum.at(first, entries, occurrences)
        for table in self.tables:
            first[table.find(keys)[1]] = -1
        novel = (first[entries] == occurrences).reshape(contexts.shape).take(LONGER, 1).ravel()
        tallies = [np.bincount(part, minlength=len(keys)) for part in (entries, entries[novel])]
        tables = [*self.tables, Table(keys, np.array(tallies, np.float32))]
        while len(tables) > 1 and len(tables[-2].keys) < 6 * len(tables[-1].keys):
            tables[-2:] = [tables[-2].merged(tables[-1])]
        return Counts(self.seen | np.isin(np.arange(len(self.seen)), symbols), tuple(tables), self.size + len(symbols))

    def lookup(self, contexts: ndarray) -> Tallies:
        keys, index = contexts.ravel(), np.arange(contexts.size)
        if len(contexts) > 1:
            keys, index = np.unique(keys, return_inverse=True)
        spans = [table.keys.searchsorted(keys | _FIRST_AND_LAST) for table in self.tables]
        found = np.zeros(len(keys), bool)
        for starts, ends in spans:
            found |= starts < ends
        row = found.cumsum() * found
        rows = np.zeros((2, (np.count_nonzero(found) + 1) * self.width), np.float32)
        for table, (starts, ends) in zip(self.tables, spans, strict=True):
            sizes = ends - starts
            entries = _ranges(starts, sizes)
            indices = self.columns[table.keys[entries] & SYMBOL_MASK] + (row * self.width).repeat(sizes)
            for tallies, values in zip(rows, table.values, strict=True):
                tallies[indices] += values[entries]
        return Tallies(rows.reshape(2, -1, self.width), row[index].reshape(contexts.shape), self.columns)
