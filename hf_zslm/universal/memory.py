"""The text that a model has learned. Only its symbols are saved; its entries and counts are computed on first use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from transformers import initialization as init

from .alphabet import LINE_END_ID, describe, resize_traits
from .attention_network import AttentionNetwork, MemoryIndex
from .configuration_zslm import ZslmConfig
from .entries import Entries, append_table
from .hashing import HISTORY_LENGTH, parallel_map
from .ngrams import NgramCounts
from .segments import Segments

_MAX_SEGMENT_LENGTH = 4096  # the encoder restarts within a longer line
_ENCODED_BLOCK, _HASHED_BLOCK, _COUNTED_BLOCK = 1 << 14, 1 << 14, 1 << 22  # symbols processed at once


class _Indexed(NamedTuple):
    size: int  # the number of symbols that `memory` covers
    fingerprint: list  # of the weights that encoded them
    memory: MemoryIndex


class MemorySnapshot(NamedTuple):
    symbols: Tensor
    cached: Any


class Memory(nn.Module):
    """`symbols` holds whole lines, each with its newline. `traits` has each symbol's lower-case id and `Kind`."""

    symbols: Tensor
    traits: Tensor

    def __init__(self, config: ZslmConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("symbols", torch.zeros(config.memory_size, dtype=torch.int16))
        self.register_buffer("traits", torch.zeros(config.vocab_size, 2, dtype=torch.long))
        self.cached: Any = None  # derived from a prefix of `symbols`, and never modified in place
        self.register_load_state_dict_post_hook(_clear_cached)

    def reset_parameters(self) -> None:
        init.copy_(self.traits, resize_traits(torch.tensor(describe(self.config.symbols)), len(self.traits)))

    def resize(self, vocab_size: int) -> None:
        self.traits = resize_traits(self.traits, vocab_size)
        self.replace(self.symbols[self.symbols < vocab_size])

    def replace(self, symbols: Tensor) -> None:
        self.restore(MemorySnapshot(symbols.to(self.symbols), None))

    def extend(self, symbols: Tensor) -> None:
        self.restore(MemorySnapshot(torch.cat([self.symbols, symbols.to(self.symbols)]), self.cached))

    def snapshot(self) -> MemorySnapshot:
        return MemorySnapshot(self.symbols, self.cached)

    def restore(self, snapshot: MemorySnapshot) -> None:
        self.symbols, self.cached = snapshot
        self.config.memory_size = len(self.symbols)

    @torch.inference_mode(False)
    @torch.no_grad()
    def get_index(self, network: AttentionNetwork) -> MemoryIndex:
        """Index the symbols that are new since the last call. If the encoder has changed, encode all of them again."""
        if not len(self.symbols):
            return MemoryIndex()
        symbols, fingerprint = self.symbols, _compute_fingerprint(network)
        size, encoded_by, (tables, counts) = self.cached or _Indexed(0, fingerprint, MemoryIndex())
        if size < len(symbols) or encoded_by != fingerprint:
            text = symbols.numpy(force=True)
            tables, encoded = (tables, size) if encoded_by == fingerprint else ((), 0)
            with torch.autocast(symbols.device.type, enabled=False):
                vectors = network.conditioning.vectors([self.config.adapted_language]).to(network.head.bias)
                entries = encode_entries(network, text[encoded:], vectors)
            tables = append_table(tables, entries, self.config.memory_capacity)
            counts = count_ngrams(network, text[size:], counts)
            self.cached = _Indexed(len(symbols), fingerprint, MemoryIndex(tables, counts))
        return MemoryIndex(tables, counts)


def _clear_cached(memory: Memory, _: Any) -> None:
    memory.cached = None


def _compute_fingerprint(network: AttentionNetwork) -> list:
    """Changes with the encoder: it holds a sample of each weight, since optimizers update them in place."""
    modules = [network.embedding, network.encoder, network.latent, network.conditioning, network.language]
    sample = torch.cat(
        [w.flatten()[:: 1 + w.numel() // 31] for module in modules if module for w in module.parameters()]
    )
    return [network.config.adapted_language, sample.dtype, sample.device, sample.tolist()]


def _hash_text(network: AttentionNetwork, text: ndarray, start: int, end: int, orders: Sequence[int]) -> ndarray:
    """[orders, end - start]: the contexts before `text[start:end]`."""
    hashes = np.empty((len(orders), end - start), np.int64)

    def hash_block(first: int) -> None:
        last = min(end, first + _HASHED_BLOCK)
        ids = np.insert(text[max(0, first - HISTORY_LENGTH) : last - 1], 0, LINE_END_ID)
        block = network.hash_contexts(ids, np.arange(len(ids)) == 0, orders)
        hashes[:, first - start : last - start] = block[:, first - last :]

    parallel_map(hash_block, range(start, end, _HASHED_BLOCK), size=end - start)
    return hashes


def split_segments(text: ndarray, max_length: int) -> ndarray:
    """The boundaries of the lines in `text`, from 0 to its length, with long lines split every `max_length` symbols."""
    bounds = np.append(0, np.flatnonzero(text == LINE_END_ID) + 1)
    long_lines = np.flatnonzero(np.diff(bounds) > max_length)
    return np.unique(np.concatenate([bounds, *(np.arange(bounds[i], bounds[i + 1], max_length) for i in long_lines)]))


def make_segments(text: ndarray, starts: ndarray, ends: ndarray) -> Segments:
    """Independent segments that predict `text[start:end]`. The last symbol of `text`, a newline, precedes the first."""
    segments = Segments.from_lines([text[start:end] for start, end in zip(starts, ends, strict=True)])
    segments.ids[segments.starts] = text[starts - 1]
    return segments


def _iterate_blocks(bounds: ndarray) -> Iterator[ndarray]:
    while len(bounds) > 1:
        count = max(1, int(bounds.searchsorted(bounds[0] + _ENCODED_BLOCK)) - 1)
        yield bounds[: count + 1]
        bounds = bounds[count:]


def encode_entries(network: AttentionNetwork, text: ndarray, vectors: Tensor) -> Entries:
    """The entries of the last `memory_capacity` symbols of `text`, in the language `vectors` [1, width]."""
    config = network.config
    first, bounds = max(0, len(text) - config.memory_capacity), split_segments(text, _MAX_SEGMENT_LENGTH)
    bounds = bounds[bounds.searchsorted(first, "right") - 1 :]
    values = vectors.new_empty(len(text) - bounds[0], 2 * config.latent_size)
    for block in _iterate_blocks(bounds):
        segments = make_segments(text, block[:-1], block[1:])
        encoded = network.encode(segments, vectors).entries.values
        values[block[0] - bounds[0] : block[-1] - bounds[0]] = encoded[np.flatnonzero(segments.has_target)]
    hashes = _hash_text(network, text, first, len(text), config.attention_orders)
    return Entries(
        values[first - bounds[0] :], text[first:].astype(np.int64), hashes, np.zeros(len(text) - first, np.int64)
    )


def count_ngrams(
    network: AttentionNetwork, text: ndarray, counts: NgramCounts | None = None, removed: ndarray | None = None
) -> NgramCounts | None:
    """Add the lines `text` to `counts`. None for a network with no n-gram gate.

    With the mask `removed`, those symbols are subtracted instead, and the others serve only as their context.
    """
    if network.ngram_gate is None:
        return None
    orders = network.config.ngram_orders
    counts = counts or NgramCounts(((),) * len(orders))
    for start in range(0, len(text), _COUNTED_BLOCK):
        block = slice(start, min(len(text), start + _COUNTED_BLOCK))
        hashes = _hash_text(network, text, block.start, block.stop, orders)
        if removed is None:
            counts = counts.add(hashes, text[block])
        else:
            counts = counts.add(hashes[:, removed[block]], text[block][removed[block]], -1)
    return counts


def exclude_symbols(network: AttentionNetwork, index: MemoryIndex, text: ndarray, is_excluded: ndarray) -> MemoryIndex:
    """Return `index`, the index of `text`, without the symbols that are marked in `is_excluded`."""
    tables, end = [], len(text)
    for table in reversed(index.tables):
        is_hidden = is_excluded[max(0, end - len(table)) : end]
        tables.append(replace(table, groups=-is_hidden.astype(np.int64)) if is_hidden.any() else table)
        end -= len(table)
    is_read = is_excluded.copy()
    for start in np.flatnonzero(is_excluded[1:] & ~is_excluded[:-1] & (text[:-1] != LINE_END_ID)) + 1:
        is_read[max(0, start - HISTORY_LENGTH) : start] = True  # the context of a part of a line
    is_read[:-1] |= is_read[1:] & (text[:-1] == LINE_END_ID)
    return MemoryIndex(
        tuple(reversed(tables)), count_ngrams(network, text[is_read], index.counts, is_excluded[is_read])
    )
