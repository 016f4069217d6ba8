"""Endless batches of a user's text, for MAP inference."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..model import ZslmForCausalLM
from ..model.attention_network import MemoryIndex
from ..model.memory import exclude_symbols, make_segments, split_segments
from ..training.ngram_gate import MAX_SEGMENT_LENGTH
from ..training.step import Batch, EpisodeBatch

_REENCODED_SHARE = 0.5  # the memory is encoded again after training on this share of its capacity or size


def iterate_windows(
    lines: list[np.ndarray], language: Tensor, rows: int, window: int, restart_share: float, rng: np.random.Generator
) -> Iterator[Batch]:
    """For the plain LSTM. Each epoch shuffles the lines, in runs if there are many, and divides them into rows."""
    run = min(16, 1 + len(lines) // 200)
    pending = np.zeros((0, rows), np.int64)
    while True:
        starts = rng.permutation(range(0, len(lines), run))
        text = np.concatenate([line for start in starts for line in lines[start : start + run]])
        pending = np.concatenate([pending, np.resize(np.roll(text, 1), (rows, math.ceil(len(text) / rows))).T])
        while len(pending) > window:
            carry = torch.from_numpy(rng.random(rows) >= restart_share).to(language.device)
            yield Batch(torch.from_numpy(pending[: window + 1].copy()).to(language.device), language, carry)
            pending = pending[window:]


class HeldOutSegments:
    """Makes batches from the segments of `lines`. A batch reads the model's memory less every copy of its segments."""

    def __init__(self, model: ZslmForCausalLM, lines: list[np.ndarray], language: Tensor) -> None:
        self.model, self.language, self.text = model, language, np.concatenate(lines)
        self.memory_text = model.memory.symbols.numpy(force=True)
        self.bounds, memory_bounds = (
            split_segments(text, MAX_SEGMENT_LENGTH) for text in (self.text, self.memory_text)
        )
        content_ids: dict[bytes, int] = {}
        self.content_ids, self.memory_content_ids = (
            np.array(
                [content_ids.setdefault(part.tobytes(), len(content_ids)) for part in np.split(text, bounds[1:])[:-1]]
            )
            for text, bounds in ((self.text, self.bounds), (self.memory_text, memory_bounds))
        )
        self.lengths, self.memory_lengths = np.diff(self.bounds), np.diff(memory_bounds)

    def make_batch(self, indices: np.ndarray, memory: MemoryIndex) -> EpisodeBatch:
        is_excluded = np.isin(self.memory_content_ids, self.content_ids[indices]).repeat(self.memory_lengths)
        if is_excluded.any():
            memory = exclude_symbols(self.model.network, memory, self.memory_text, is_excluded)
        return EpisodeBatch(
            make_segments(self.text, self.bounds[indices], self.bounds[indices + 1]), self.language, memory
        )


def iterate_held_out_batches(
    model: ZslmForCausalLM, lines: list[np.ndarray], language: Tensor, batch_size: int, rng: np.random.Generator
) -> Iterator[EpisodeBatch]:
    """For the attention network: about `batch_size` symbols at a time, in which no line attends to its own copy."""
    segments, network = HeldOutSegments(model, lines, language), model.network
    encoded_size = min(model.config.memory_size, model.config.memory_capacity)
    memory, trained = model.memory.get_index(network), 0
    while True:
        order = rng.permutation(len(segments.lengths))
        batch_count = max(1, round(len(segments.text) / batch_size))
        ends = segments.lengths[order].cumsum()
        for indices in np.split(order, ends.searchsorted(np.arange(1, batch_count) * ends[-1] / batch_count, "right")):
            if trained > _REENCODED_SHARE * encoded_size and network.latent.weight.requires_grad:
                memory, trained = model.memory.get_index(network), 0
            if len(indices):
                trained += int(segments.lengths[indices].sum())
                yield segments.make_batch(indices, memory)
