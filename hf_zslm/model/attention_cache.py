"""Runs the attention network on padded rows of text, and keeps what the next call needs to continue them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .alphabet import LINE_END_ID
from .attention_network import AttentionNetwork, MemoryIndex, Prediction, Recurrence
from .entries import Entries, append_table
from .hashing import HISTORY_LENGTH
from .segments import LstmState, Segments
from .state import ZslmCache


@dataclass
class AttentionCache(ZslmCache):
    states: list[LstmState]
    history: ndarray  # [rows, HISTORY_LENGTH]: the latest symbols
    pending: Entries  # each row's last position, whose entry is completed by the next symbol
    entries: Entries  # the rows' earlier positions, with the row as the group
    shared: tuple[Entries, ...] = ()  # the text before those, which all rows have in common

    @classmethod
    def create(cls, network: AttentionNetwork, vectors: Tensor) -> "AttentionCache":
        config, rows = network.config, len(vectors)
        zeros, hashes = (
            vectors.new_zeros(rows, config.hidden_size),
            np.zeros((len(config.attention_orders), rows), np.int64),
        )
        pending = Entries(vectors.new_zeros(rows, 2 * config.latent_size), hashes[0], hashes, hashes[0] - 1)
        states = [(zeros, zeros)] * (1 + config.layer_pattern.count("L"))
        history = np.full((rows, HISTORY_LENGTH), LINE_END_ID)
        return cls(vectors, 0, states, history, pending, pending.select(np.arange(0)))

    def select(self, rows: Tensor) -> "AttentionCache":
        old = rows.numpy(force=True)
        groups, indices = np.nonzero(old[:, None] == self.entries.groups)
        pending = self.pending.select(old, np.where(self.pending.groups[old] < 0, -1, np.arange(len(old))))
        states = [(hidden[rows], cell[rows]) for hidden, cell in self.states]
        entries = self.entries.select(indices, groups)
        return AttentionCache(self.vectors[rows], self.length, states, self.history[old], pending, entries, self.shared)

    def share_entries(self, capacity: int) -> "AttentionCache":
        """Return an equivalent single-row cache whose text so far is not copied by `select` or by later calls."""
        if not len(self.entries):
            return self
        shared = append_table(self.shared, self.entries, capacity)
        return replace(self, entries=self.entries.select(np.arange(0)), shared=shared)


class RowPrediction(NamedTuple):
    prediction: Prediction
    positions: ndarray  # [rows, time]: each token's index in `prediction`; for padding, the previous token's
    cache: AttentionCache | None


def read_rows(
    network: AttentionNetwork,
    ids: ndarray,
    mask: ndarray,
    cache: AttentionCache,
    memory: MemoryIndex,
    embeddings: Tensor | None = None,
    use_cache: bool = True,
) -> RowPrediction:
    """Continue each row of `cache` with the tokens of `ids` [rows, time] where `mask` is true."""
    text, is_text = np.hstack([cache.history, ids]), np.hstack([np.ones_like(cache.history, bool), mask])
    columns = np.nonzero(is_text)[1]
    hashes = network.hash_contexts(text[is_text], columns == 0)[:, columns >= HISTORY_LENGTH]

    # A newline is read twice: at the end of its line, to complete the last entry, and then from a zero state.
    copies = 1 + (ids[mask] == LINE_END_ID)
    tokens, queries = np.arange(len(copies)).repeat(copies), copies.cumsum() - 1
    rows = np.nonzero(mask)[0][tokens]
    is_row_start = np.append(True, rows[1:] != rows[:-1])
    is_start = is_row_start.copy()
    is_start[queries[copies == 2]] = True
    starts, first = np.flatnonzero(is_start), np.flatnonzero(is_row_start)
    segments = Segments(ids[mask][tokens], np.diff(starts, append=len(tokens)), rows[starts])
    active = rows[first]

    continues = torch.from_numpy(is_row_start[starts, None]).to(cache.vectors.device)
    initial = [
        (hidden[segments.groups] * continues, cell[segments.groups] * continues) for hidden, cell in cache.states
    ]
    last_segments = np.flatnonzero(np.roll(is_row_start[starts], -1))
    recurrence = Recurrence(initial, last_segments if use_cache else None)
    if embeddings is not None:
        embeddings = embeddings.flatten(0, 1)[np.flatnonzero(mask)[tokens]]
    encoding = network.encode(segments, cache.vectors, embeddings, hashes[:, tokens], recurrence)

    pending, size = cache.pending.select(active), network.config.latent_size
    values = torch.cat([pending.values[:, :size], encoding.entries.values[first, :size]], dim=1)
    past = Entries.concatenate([cache.entries, replace(pending, values=values, symbols=segments.ids[first])])
    prediction = network.decode(
        segments, encoding, memory._replace(tables=memory.tables + cache.shared), past, recurrence
    )
    positions = queries[np.maximum(mask.cumsum() - 1, 0)].reshape(mask.shape)
    if not use_cache:
        return RowPrediction(prediction, positions, None)

    entries = Entries.concatenate([past, encoding.entries])
    last = encoding.entries.select(np.append(first[1:], len(tokens)) - 1, active)
    updated = np.arange(len(ids))  # indices into the old rows followed by the active ones
    updated[active] = len(ids) + np.arange(len(active))
    states = [
        (torch.cat([old[0], new[0]])[updated], torch.cat([old[1], new[1]])[updated])
        for old, new in zip(cache.states, recurrence.final, strict=True)
    ]
    after = AttentionCache(
        cache.vectors,
        cache.length + ids.shape[1],
        states,
        text[is_text][is_text.sum(1).cumsum()[:, None] + np.arange(-HISTORY_LENGTH, 0)],
        Entries.concatenate([cache.pending, last]).select(updated),
        entries.select(np.flatnonzero(entries.groups >= 0)),
        cache.shared,
    )
    return RowPrediction(prediction, positions, after)
