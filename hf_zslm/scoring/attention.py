"""The bits of each symbol under the attention network."""

import math
from collections.abc import Sequence
from copy import copy

import numpy as np
import torch
from torch import Tensor

from ..model import ZslmForCausalLM
from ..model.alphabet import LINE_END_ID
from ..model.attention_cache import AttentionCache, read_rows
from ..model.attention_network import AttentionNetwork, MemoryIndex, Prediction
from ..model.memory import exclude_symbols
from ..model.segments import Segments
from .hardware import autocast
from .packing import get_inference_network

_MIN_HALF_PRECISION_SYMBOLS = 8192  # symbols: in fewer, rounding errors do not average out


def get_batch_size(device: torch.device) -> int:
    """The number of symbols in one call of the network."""
    return 1 << 16 if device.type == "cuda" else 4096


def compute_nats(
    network: AttentionNetwork, prediction: Prediction, positions: np.ndarray, targets: np.ndarray
) -> tuple[Tensor, Tensor]:
    """The negative log probabilities of `targets` at `positions`: by the whole network, and by its softmax alone."""
    step = get_batch_size(prediction.softmax_weight.device) // 8
    blocks = [
        network.compute_target_probabilities(prediction, positions[start : start + step], targets[start : start + step])
        for start in range(0, len(positions), step)
    ]
    whole, softmax = (-torch.cat(parts).log() for parts in zip(*blocks, strict=True))
    return whole, softmax


class AttentionScorer:
    """A position in a text, from which to score what follows."""

    def __init__(self, model: ZslmForCausalLM, cache: AttentionCache, dtype: torch.dtype = torch.float32) -> None:
        self.model, self.cache, self.dtype = model, cache, dtype
        self.network = (
            get_inference_network(model.network)
            if model.device.type == "cpu" and dtype == torch.float32
            else model.network
        )
        self.memory: MemoryIndex = model.get_memory_index()
        self.unread = LINE_END_ID  # scored already, and the first input for what comes next

    def exclude(self, is_excluded: np.ndarray) -> AttentionScorer:
        """Return a copy that does not read the memory's symbols where `is_excluded`."""
        scorer, text = copy(self), self.model.memory.symbols.numpy(force=True)
        scorer.memory = exclude_symbols(self.model.network, self.memory, text, is_excluded)
        return scorer

    def _autocast(self, symbol_count: int) -> torch.autocast:
        return autocast(self.model.device, self.dtype if symbol_count >= _MIN_HALF_PRECISION_SYMBOLS else torch.float32)

    def _to_bits(self, prediction: Prediction, positions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return compute_nats(self.network, prediction, positions, targets)[0].cpu().numpy() / math.log(2)

    @torch.no_grad()
    def _read(self, cache: AttentionCache, symbols: np.ndarray) -> tuple[np.ndarray, AttentionCache]:
        inputs, bits, step = (
            np.append(self.unread, symbols[:-1].astype(np.int64)),
            [],
            get_batch_size(self.model.device),
        )
        for start in range(0, len(symbols), step):
            ids = inputs[None, start : start + step]
            with self._autocast(len(symbols)):
                prediction, positions, after = read_rows(self.network, ids, ids >= 0, cache, self.memory)
                bits.append(self._to_bits(prediction, positions[0], symbols[start : start + step].astype(np.int64)))
            assert after is not None
            cache = after.share_entries(self.model.config.memory_capacity)
        return np.concatenate(bits), cache

    def advance(self, symbols: np.ndarray) -> np.ndarray:
        """Move past `symbols`, and return their bits. Each one attends to all that has been read."""
        bits, self.cache = self._read(self.cache, symbols)
        self.unread = int(symbols[-1])
        return bits

    @torch.no_grad()
    def score_branches(self, lines: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each line's bits if it alone came next. The position does not change."""
        results: dict[int, np.ndarray] = {}
        order = sorted(range(len(lines)), key=lambda index: len(lines[index]))
        batch_size, total = get_batch_size(self.model.device), sum(map(len, lines))
        while order:
            row_count = batch_size // len(lines[order[-1]])
            rows = [order.pop() for _ in range(min(len(order), max(1, row_count)))]
            with self._autocast(total):
                batch = [lines[row] for row in rows]
                bits = self._score_batch(batch) if row_count else self._read(self.cache, batch[0])[0]
            results.update(zip(rows, np.split(bits, np.cumsum([len(line) for line in batch])[:-1]), strict=True))
        return [results[index] for index in range(len(lines))]

    def _score_batch(self, lines: list[np.ndarray]) -> np.ndarray:
        lengths, targets = np.array([len(line) for line in lines]), np.concatenate(lines).astype(np.int64)
        if not self.cache.length and not np.delete(targets == LINE_END_ID, lengths.cumsum() - 1).any():
            segments = Segments.from_lines(lines)  # whole lines with no context need no cache
            prediction = self.network(segments, self.cache.vectors, self.memory)
            return self._to_bits(prediction, np.flatnonzero(segments.has_target), targets)
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.roll(targets, 1)
        ids[:, 0] = self.unread
        cache = self.cache.select(torch.zeros(len(lines), dtype=torch.long, device=self.model.device))
        prediction, positions, _ = read_rows(self.network, ids, mask, cache, self.memory, use_cache=False)
        return self._to_bits(prediction, positions[mask], targets)
