"""The character LSTM with memory attention.

symbols + language -> LSTM -> MLP -+-> attention -> MLP -> LSTM -> attention -> MLP -> softmax + pointers -> n-gram gate
                                   +-> memory entries ----^-------------------^
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .alphabet import describe_characters, resize_traits
from .attention import GatherKernel, Kernel, MemoryAttention, rms_norm
from .conditioning import make_conditioning
from .configuration_zslm import ZslmConfig
from .entries import Entries, find_matches
from .hashing import hash_contexts
from .ngrams import NgramCounts, NgramGate
from .segments import LstmState, Segments, run_lstm
from .tiled_attention import TiledKernel

_MAX_GATHERED_QUERIES = 24
MIN_PROBABILITY = 1e-20
RunLstm = Callable[[nn.LSTM, Tensor], Tensor]  # applies an LSTM to [positions, size], however those are batched


class MemoryIndex(NamedTuple):
    """What the network reads of a text."""

    tables: tuple[Entries, ...] = ()  # oldest first
    counts: NgramCounts | None = None


class Encoding(NamedTuple):
    """The encoder's output at each position. It does not depend on the memory."""

    hidden: Tensor
    entries: Entries  # a segment's last position has no next symbol, so its entry is in group -1, which no query reads
    ngram_hashes: ndarray


@dataclass
class Recurrence:
    """Carries LSTM states into and out of one call. `initial` has each LSTM's, with a row for each segment."""

    initial: list[LstmState]
    kept: ndarray | None  # the segments whose final states go into `final`
    final: list = field(default_factory=list)


def run_segments(segments: Segments, recurrence: Recurrence | None, lstm: nn.LSTM, inputs: Tensor) -> Tensor:
    initial, kept = (recurrence.initial[len(recurrence.final)], recurrence.kept) if recurrence else (None, None)
    outputs, final = run_lstm(lstm, inputs, segments, initial, kept)
    if recurrence:
        recurrence.final.append(final)
    return outputs


class Prediction(NamedTuple):
    """The next-symbol distribution at each position, in a form much smaller than [positions, vocabulary]."""

    hidden_states: list[Tensor]  # the encoder's output, then each later layer's; the last is normalized
    softmax_weight: Tensor  # [positions]
    pointer_mass: Tensor  # [positions, pointer symbols]
    pointer_symbols: Tensor
    ngram_hashes: ndarray
    counts: NgramCounts | None


class LstmBlock(nn.Module):
    def __init__(self, config: ZslmConfig) -> None:
        super().__init__()
        self.lstm = nn.LSTM(config.embedding_size, config.hidden_size)
        self.output = nn.Linear(config.hidden_size, config.embedding_size, bias=False)

    def reset_parameters(self) -> None:
        for weight in self.lstm.parameters():
            init.uniform_(weight, -(self.lstm.hidden_size**-0.5), self.lstm.hidden_size**-0.5)

    def forward(self, hidden: Tensor, run: RunLstm) -> Tensor:
        return hidden + self.output(run(self.lstm, rms_norm(hidden)).to(hidden.dtype))


class MlpBlock(nn.Module):
    def __init__(self, config: ZslmConfig) -> None:
        super().__init__()
        self.up = nn.Linear(config.embedding_size, config.intermediate_size, bias=False)
        self.down = nn.Linear(config.intermediate_size, config.embedding_size, bias=False)

    def reset_parameters(self) -> None:
        init.zeros_(self.down.weight)

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.down(F.relu(self.up(rms_norm(hidden))).square())


class AttentionNetwork(nn.Module):
    traits: Tensor

    def __init__(self, config: ZslmConfig) -> None:
        super().__init__()
        self.config, size = config, config.embedding_size
        self.register_buffer("traits", torch.zeros(config.vocab_size, 2, dtype=torch.long))  # see `hash_contexts`
        self.conditioning = make_conditioning(config)
        self.language = nn.Linear(self.conditioning.width, size, bias=False) if self.conditioning.width else None
        self.embedding = nn.Embedding(config.vocab_size, size)
        self.encoder = nn.ModuleList([LstmBlock(config), MlpBlock(config)])
        self.latent = nn.Linear(size, config.latent_size, bias=False)
        layer_types = {"A": MemoryAttention, "M": MlpBlock, "L": LstmBlock}
        self.layers = nn.ModuleList(layer_types[name](config) for name in config.layer_pattern)
        self.projection = nn.Linear(size, size, bias=False)
        self.head = nn.Linear(size, config.vocab_size)
        self.gate = nn.Linear(size, 1 + len(config.attention_orders) * config.heads_per_order)
        self.ngram_gate = NgramGate(config) if config.ngram_gate_size else None

    def reset_parameters(self) -> None:
        traits = torch.tensor(describe_characters(self.config.symbols))
        init.copy_(self.traits, resize_traits(traits, len(self.traits), 0))

    def hash_contexts(self, ids: ndarray, is_start: ndarray, orders: Sequence[int] = ()) -> ndarray:
        """[orders, positions]; by default for the attention orders followed by the n-gram orders."""
        orders = orders or [*self.config.attention_orders, *(self.config.ngram_orders if self.ngram_gate else ())]
        return hash_contexts(ids, is_start, self.traits.numpy(force=True), orders)

    def run_encoder(self, embeddings: Tensor, run: RunLstm) -> tuple[Tensor, Tensor]:
        """Return the hidden states and the latent vectors. `embeddings` include the language's."""
        hidden = self.encoder[1](self.encoder[0](embeddings, run))
        return hidden, rms_norm(self.latent(rms_norm(hidden))).to(hidden.dtype)

    def run_decoder(
        self, hidden: Tensor, kernel: Kernel, counts: Tensor, run: RunLstm
    ) -> tuple[list[Tensor], Tensor, Tensor, Any]:
        """Return each layer's hidden states, the softmax's weight, and the gates and weights of the pointers."""
        hidden_states = [hidden]
        for layer in self.layers:
            if isinstance(layer, MemoryAttention):
                hidden, log_normalizer, weights = layer(hidden, kernel, counts)
            else:
                hidden = layer(hidden, run) if isinstance(layer, LstmBlock) else layer(hidden)
            hidden_states.append(hidden)
        hidden = hidden_states[-1] = rms_norm(hidden)
        # The last attention layer's heads are distributions over next symbols. Their sinks go to the softmax.
        gates = self.gate(hidden).float().softmax(1)
        head_gates = gates[:, 1:].unflatten(1, (-1, self.config.heads_per_order)).transpose(0, 1)
        return hidden_states, gates[:, 0] + (head_gates * (-log_normalizer).exp()).sum((0, 2)), head_gates, weights

    def encode(
        self,
        segments: Segments,
        vectors: Tensor,
        embeddings: Tensor | None = None,
        hashes: ndarray | None = None,
        recurrence: Recurrence | None = None,
    ) -> Encoding:
        """`vectors` has one language vector, or one for each group. `embeddings` and `hashes` replace the ids' own."""
        groups = segments.groups.repeat(segments.lengths)
        hidden = self.embedding(torch.from_numpy(segments.ids).to(vectors.device)) if embeddings is None else embeddings
        if self.language is not None:
            language = self.language(vectors)
            hidden = hidden + (language if len(vectors) == 1 else language[groups])
        hidden, latent = self.run_encoder(hidden, partial(run_segments, segments, recurrence))
        hashes = self.hash_contexts(segments.ids, segments.is_start) if hashes is None else hashes
        attention_hashes, ngram_hashes = np.split(hashes, [len(self.config.attention_orders)])
        values = torch.cat([latent, latent.roll(-1, 0)], dim=1)
        entries = Entries(values, segments.next_ids, attention_hashes, np.where(segments.has_target, groups, -1))
        return Encoding(hidden, entries, ngram_hashes)

    def decode(
        self,
        segments: Segments,
        encoding: Encoding,
        memory: MemoryIndex,
        past: Entries | None = None,
        recurrence: Recurrence | None = None,
    ) -> Prediction:
        """Each position attends to `memory`, and to its group's entries in `past` and before it in `segments`."""
        hidden, config = encoding.hidden, self.config
        own = Entries.concatenate([past, encoding.entries]) if past else encoding.entries
        groups = segments.groups.repeat(segments.lengths)
        matches = find_matches(own, len(hidden), groups, memory.tables, config.attention_window, config.memory_capacity)
        counts = torch.from_numpy(matches[-1].offsets + matches[-1].counts).to(hidden.device, torch.float32)
        is_large = len(hidden) > _MAX_GATHERED_QUERIES and any(match.counts.any() for match in matches)
        kernel: Kernel = TiledKernel(matches) if is_large else GatherKernel.from_matches(matches)
        hidden_states, softmax_weight, head_gates, weights = self.run_decoder(
            hidden, kernel, counts, partial(run_segments, segments, recurrence)
        )
        is_present = np.zeros(config.vocab_size, bool)
        for match in matches:
            is_present[match.entries.distinct_symbols] = True
        symbols = torch.from_numpy(np.flatnonzero(is_present)).to(hidden.device)
        mass = kernel.add_pointers(
            head_gates.new_zeros(len(hidden), len(symbols)), is_present.cumsum() - 1, weights, head_gates
        )
        return Prediction(hidden_states, softmax_weight, mass, symbols, encoding.ngram_hashes, memory.counts)

    def forward(self, segments: Segments, vectors: Tensor, memory: MemoryIndex) -> Prediction:
        return self.decode(segments, self.encode(segments, vectors), memory)

    def compute_softmax(self, hidden: Tensor) -> Tensor:
        return self.head(self.projection(hidden) * self.config.embedding_size**-0.5).float().softmax(1)

    def compute_mixture(self, prediction: Prediction, positions: ndarray, softmax: Tensor) -> Tensor:
        """[positions, vocabulary]: the probabilities before the n-gram gate."""
        weighted = softmax * prediction.softmax_weight[positions, None]
        return weighted.index_add_(1, prediction.pointer_symbols, prediction.pointer_mass[positions])

    def uses_counts(self, counts: NgramCounts | None) -> bool:
        return bool(self.ngram_gate and counts and counts.size >= max(1, self.config.ngram_min_size))

    def apply_ngram_gate(self, mixture: Tensor, hashes: ndarray, counts: NgramCounts | None) -> Tensor:
        """Return the final probabilities. `mixture` is overwritten."""
        if not (self.ngram_gate and counts and self.uses_counts(counts)):
            return mixture
        candidates = counts.find_candidates(hashes, mixture.device)
        log_sizes = mixture.new_full((len(mixture),), math.log(counts.size))
        updated, normalizer = self.ngram_gate(mixture[candidates[:2]], candidates, log_sizes)
        return mixture.index_put_(candidates[:2], updated) / normalizer[:, None]

    def compute_probabilities(self, prediction: Prediction, positions: ndarray) -> tuple[Tensor, Tensor]:
        """[positions, vocabulary]: by the whole network, and by its softmax alone."""
        softmax = self.compute_softmax(prediction.hidden_states[-1][positions])
        mixture = self.compute_mixture(prediction, positions, softmax)
        return self.apply_ngram_gate(mixture, prediction.ngram_hashes[:, positions], prediction.counts), softmax

    def compute_log_probabilities(self, prediction: Prediction, positions: ndarray) -> Tensor:
        return (self.compute_probabilities(prediction, positions)[0] + MIN_PROBABILITY).log()

    def compute_target_probabilities(
        self, prediction: Prediction, positions: ndarray, targets: ndarray
    ) -> tuple[Tensor, Tensor]:
        """The probabilities of `targets`, by the whole network and by its softmax alone."""
        probabilities, softmax = self.compute_probabilities(prediction, positions)
        index = np.arange(len(positions)), targets
        return probabilities[index] + MIN_PROBABILITY, softmax[index] + MIN_PROBABILITY
