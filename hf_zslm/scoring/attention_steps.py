"""Advances any batch of independent states of the attention network by one symbol, on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from ..model.alphabet import LINE_END_ID
from ..model.attention_cache import AttentionCache, read_rows
from ..model.attention_network import MIN_PROBABILITY, AttentionNetwork, MemoryIndex
from ..model.entries import Entries, append_table, get_bucket_keys
from ..model.hashing import HISTORY_LENGTH
from ..model.lstm import update_cell
from .packing import get_inference_network
from .sparse_attention import SparseKernel

_MAX_COPIED_ENTRIES = 512  # each step copies a state's latest entries; beyond this they move into a shared table
_BLOCK = 4096  # symbols in one call of the reference path


@dataclass(frozen=True, slots=True, eq=False)
class AttentionState:
    log_probabilities: ndarray  # [vocabulary], of the next symbol
    vector: ndarray  # the language's
    recurrent: ndarray  # [LSTMs, 2, hidden_size]
    history: ndarray  # [HISTORY_LENGTH]: the latest symbols
    values: ndarray  # [entries + 1, entry_size]: the latest entries. The next symbol completes the last one
    keys: ndarray  # [entries + 1, orders + 1]: their context hashes, then their symbol
    tables: tuple[Entries, ...]  # the entries before those


@dataclass
class StepRecurrence:
    """A `RunLstm` for one time step. `initial` is [rows, LSTMs, 2, hidden_size]."""

    initial: Tensor
    final: list[Tensor] = field(default_factory=list)

    def __call__(self, lstm: nn.LSTM, inputs: Tensor) -> Tensor:
        hidden, cell = self.initial[:, len(self.final) // 2].unbind(1)
        self.final += update_cell(lstm.gates(torch.cat([inputs, hidden], dim=1)), cell)  # type: ignore[operator]
        return self.final[-2]

    def get_final(self) -> Tensor:
        return torch.stack(self.final, dim=1).unflatten(1, (-1, 2))


def _move_to_cpu(table: Entries) -> Entries:
    is_ready = table.values.is_cpu and table.values.dtype == torch.float32
    return table if is_ready else replace(table, values=table.values.to("cpu", torch.float32))


class AttentionStepper:
    def __init__(self, network: AttentionNetwork, memory: MemoryIndex) -> None:
        self.network, self.config = get_inference_network(network), network.config
        self.memory = MemoryIndex(tuple(map(_move_to_cpu, memory.tables)), memory.counts)
        self.orders = [*self.config.attention_orders]
        self.orders += self.config.ngram_orders if network.uses_counts(memory.counts) else ()

    def start(self, vector: Tensor) -> AttentionState:
        cache = AttentionCache.create(self.network, vector.to("cpu", torch.float32)[None])
        return self._read_block(cache, np.array([LINE_END_ID]))

    def convert(self, cache: AttentionCache, row: int, log_probabilities: ndarray) -> AttentionState:
        """The state of one row of `cache`."""
        own = cache.entries.select(np.flatnonzero(cache.entries.groups == row))
        entries = _move_to_cpu(Entries.concatenate([own, cache.pending.select(np.array([row]))]))
        stacked = torch.stack([torch.stack([hidden[row], cell[row]]) for hidden, cell in cache.states])
        vector, recurrent, values = (x.float().numpy(force=True) for x in (cache.vectors[row], stacked, entries.values))
        keys = np.vstack([entries.hashes, entries.symbols]).T
        state = AttentionState(log_probabilities, vector, recurrent, cache.history[row], values, keys, cache.shared)
        return self._share_entries(state) if len(values) > _MAX_COPIED_ENTRIES else state

    @staticmethod
    def _get_entries(state: AttentionState, indices: slice) -> Entries:
        keys = state.keys[indices].T
        return Entries(torch.from_numpy(state.values[indices]), keys[-1], keys[:-1], np.zeros_like(keys[-1]))

    def _share_entries(self, state: AttentionState) -> AttentionState:
        tables = append_table(state.tables, self._get_entries(state, slice(-1)), self.config.memory_capacity)
        return replace(state, values=state.values[-1:], keys=state.keys[-1:], tables=tables)

    @torch.inference_mode()
    def _read_block(self, cache: AttentionCache, ids: ndarray) -> AttentionState:
        prediction, positions, after = read_rows(self.network, ids[None], ids[None] >= 0, cache, self.memory)
        assert after is not None
        return self.convert(after, 0, self.network.compute_log_probabilities(prediction, positions[0, -1:])[0].numpy())

    def read(self, state: AttentionState, symbols: Sequence[int]) -> AttentionState:
        """Advance one state by many symbols."""
        for start in range(0, len(symbols), _BLOCK):
            recurrent = [(hidden[None], cell[None]) for hidden, cell in torch.from_numpy(state.recurrent)]
            entries = self._get_entries(state, slice(-1, None)), self._get_entries(state, slice(-1))
            vectors = torch.from_numpy(state.vector[None])
            cache = AttentionCache(vectors, 0, recurrent, state.history[None], *entries, state.tables)
            state = self._read_block(cache, np.array(symbols[start : start + _BLOCK], np.int64))
        return state

    def _make_kernel(
        self, states: Sequence[AttentionState], values: ndarray, keys: ndarray, hashes: ndarray
    ) -> SparseKernel:
        """`values` and `keys` are the states' completed entries, concatenated. `hashes` is [orders, states]."""
        config, (order_count, row_count) = self.config, hashes.shape
        kernel = SparseKernel(order_count, row_count, config.heads_per_order, config.attention_window)
        rows = np.arange(row_count).repeat([len(state.keys) for state in states])
        orders, indices = np.nonzero(hashes[:, rows] == keys[:, :-1].T)
        sizes = np.bincount(orders * row_count + rows[indices], minlength=hashes.size).reshape(hashes.shape)
        kernel.add_table(torch.from_numpy(values), keys[:, -1], indices, sizes.cumsum(), sizes)
        buckets = get_bucket_keys(hashes, 0)

        def add_tables(tables: tuple[Entries, ...], is_reader: ndarray | bool) -> None:
            capacity = config.memory_capacity
            for table in reversed(tables):
                starts, ends = table.find_ranges(buckets, max(0, len(table) - max(0, capacity)))
                flat_ends = ends + len(table) * np.arange(order_count)[:, None]
                kernel.add_table(
                    table.values, table.symbols, table.sorted_keys.ravel(), flat_ends, (ends - starts) * is_reader
                )
                capacity -= len(table)

        for tables in {id(state.tables): state.tables for state in states if state.tables}.values():
            add_tables(tables, np.array([state.tables is tables for state in states]))
        add_tables(self.memory.tables, True)
        return kernel

    @torch.inference_mode()
    def step(self, states: Sequence[AttentionState], symbols: Sequence[int]) -> list[AttentionState]:
        network, size, ids = self.network, self.config.latent_size, np.array(symbols, np.int64)
        embeddings = network.embedding(torch.from_numpy(ids))
        if network.language is not None:
            embeddings += network.language(torch.from_numpy(np.array([state.vector for state in states])))
        recurrence = StepRecurrence(torch.from_numpy(np.array([state.recurrent for state in states])))
        hidden, latent = network.run_encoder(embeddings, recurrence)
        ends = np.cumsum([len(state.keys) for state in states])
        values, keys = np.concatenate([s.values for s in states]), np.concatenate([s.keys for s in states])
        values[ends - 1, size:], keys[ends - 1, -1] = latent.numpy(), ids
        if LINE_END_ID in ids:  # a newline completes its line's last entry, and is then read again from a zero state
            recurrence = StepRecurrence(recurrence.initial * torch.from_numpy(ids != LINE_END_ID).view(-1, 1, 1, 1))
            hidden, latent = network.run_encoder(embeddings, recurrence)

        history = np.column_stack([np.array([state.history[1:] for state in states]), ids])
        length = min(HISTORY_LENGTH, 5 * max(self.orders) + 1)
        is_start = np.arange(len(ids) * length) % length == 0
        all_hashes = network.hash_contexts(history[:, -length:].ravel(), is_start, self.orders)[:, length - 1 :: length]
        hashes, ngram_hashes = np.split(all_hashes, [len(self.config.attention_orders)])
        kernel = self._make_kernel(states, values, keys, hashes)
        counts = torch.from_numpy(kernel.counts).float()
        hidden_states, softmax_weight, gates, weights = network.run_decoder(hidden, kernel, counts, recurrence)
        mixture = network.compute_softmax(hidden_states[-1]).mul_(softmax_weight[:, None])
        mixture = kernel.add_pointers(mixture, None, weights, gates)
        probabilities = network.apply_ngram_gate(mixture, ngram_hashes, self.memory.counts)

        log_probabilities, recurrent = (
            probabilities.add_(MIN_PROBABILITY).log_().numpy(),
            recurrence.get_final().numpy(),
        )
        new_values, new_keys, result = np.tile(latent.numpy(), 2)[:, None], np.vstack([hashes, ids]).T[:, None], []
        for row, (state, end) in enumerate(zip(states, ends.tolist(), strict=True)):
            own = slice(end - len(state.keys), end)
            entries = np.concatenate([values[own], new_values[row]]), np.concatenate([keys[own], new_keys[row]])
            after = AttentionState(
                log_probabilities[row], state.vector, recurrent[row], history[row], *entries, state.tables
            )
            result.append(self._share_entries(after) if len(after.keys) > _MAX_COPIED_ENTRIES else after)
        return result
