"""The bits of each symbol under the plain LSTM, whose state continues from line to line."""

import math
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..model import ZslmForCausalLM
from ..model.alphabet import LINE_END_ID
from ..model.network import Network, State, select_rows
from ..model.state import CONTEXT_LENGTH, LstmCache, unfold_contexts
from .hardware import autocast

IGNORED = -100
BLOCK = 1 << 18  # symbols held at once
_PREFIX_LENGTH = 768  # symbols that are read alone, so that every piece starts out knowing the language
_MIN_CHUNK_LENGTH = 2048
_OVERLAP_WINDOW = 64
_OVERLAP_TOLERANCE = 1.5e-4  # nats for each symbol of the stream
_OUTPUT_BLOCK = 1024  # positions
_MIN_HALF_PRECISION_SYMBOLS = 8192  # below this, rounding errors do not average out, and there is little time to win


class _BatchShape(NamedTuple):
    chunks: int  # the fewest that reach full speed, since each costs a seam
    lines: int
    symbols: int  # in one call


def _get_batch_shape(device: torch.device) -> _BatchShape:
    """On a CPU each call repacks the weights, so calls are as long as the cache allows."""
    return _BatchShape(128, 256, 1 << 16) if device.type == "cuda" else _BatchShape(16, 64, 4096)


def pad_lines(lines: Sequence[np.ndarray], device: torch.device, first: int = LINE_END_ID) -> tuple[Tensor, Tensor]:
    """The inputs and targets, [time, lines], for predicting each line after the symbol `first`."""
    targets = np.full((max(map(len, lines)), len(lines)), IGNORED)
    for column, line in enumerate(lines):
        targets[: len(line), column] = line
    padded = torch.from_numpy(targets).to(device)
    return F.pad(padded[:-1].clamp(min=0), (0, 0, 1, 0), value=first), padded


def _run(network: Network, inputs: Tensor, vectors: Tensor, state: State, dtype: torch.dtype, out: Tensor) -> State:
    """Fills `out` [time, rows, embedding]. It is the caller's, as joining a long text's outputs would copy them all."""
    window = min(2048, max(16, _get_batch_shape(inputs.device).symbols // inputs.shape[1]))
    with autocast(inputs.device, dtype):
        for start in range(0, len(inputs), window):
            out[start : start + window], state = network(inputs[start : start + window], vectors, state)
    return [(hidden.to(out), cell.to(out)) for hidden, cell in state]


def _allocate_outputs(network: Network, inputs: Tensor) -> Tensor:
    return network.head.bias.new_empty(*inputs.shape, network.config.embedding_size)


def _run_in_chunks(
    network: Network, inputs: Tensor, vector: Tensor, state: State, dtype: torch.dtype, out: Tensor
) -> State | None:
    """One stream, cut into pieces that run side by side, since a batch is several times faster than a single row.

    Every piece starts from the given state. Then each runs on into the next piece, replacing its predictions, until
    the two agree. So the warm-up is as long as this model's memory of this text needs. If they never agree, which
    happens in a language that the model has not been adapted to, there is no result.
    """
    chunks = min(len(inputs) // _MIN_CHUNK_LENGTH, _get_batch_shape(inputs.device).chunks)
    length = len(inputs) // chunks
    whole = chunks * length
    body, outputs = (part[:whole, 0].unflatten(0, (chunks, length)).transpose(0, 1) for part in (inputs, out))
    first = torch.zeros(chunks, dtype=torch.long, device=inputs.device)
    ends = _run(network, body, vector, select_rows(state, first), dtype, outputs)
    state, running = select_rows(ends, slice(-1, None)), select_rows(ends, slice(-1))
    for start in range(0, length, _OVERLAP_WINDOW):
        overlap = slice(start, start + _OVERLAP_WINDOW), slice(1, None)
        cold_log_probabilities = network.head(outputs[overlap]).log_softmax(2)
        running = _run(network, body[overlap], vector, running, dtype, outputs[overlap])
        warm_log_probabilities = network.head(outputs[overlap]).log_softmax(2)
        divergence = (
            F.kl_div(cold_log_probabilities, warm_log_probabilities, reduction="none", log_target=True).sum(2).mean()
        )
        if divergence * (start + _OVERLAP_WINDOW) < _OVERLAP_TOLERANCE * length:
            return _run(network, inputs[whole:], vector, state, dtype, out[whole:])
    return None


@torch.no_grad()
def read_stream(
    model: ZslmForCausalLM, symbols: Tensor, cache: LstmCache, dtype: torch.dtype = torch.float32, exact: bool = False
) -> tuple[Tensor, Tensor, LstmCache, bool]:
    """Read one long row. Returns the two inputs of `model.predict`, the cache, and whether pieces failed."""
    network, row, prefix_length = model.network, symbols[:, None], max(0, _PREFIX_LENGTH - cache.length)
    outputs = _allocate_outputs(network, row)
    layers = _run(network, row[:prefix_length], cache.vectors, cache.layers, torch.float32, outputs[:prefix_length])
    rest, out = (network, row[prefix_length:], cache.vectors, layers), outputs[prefix_length:]
    tried = not exact and len(symbols) - prefix_length >= 3 * _MIN_CHUNK_LENGTH
    chunked = _run_in_chunks(*rest, dtype, out) if tried else None
    layers = chunked or _run(*rest, torch.float32, out)
    text = torch.cat([cache.history[0], symbols])
    after = LstmCache(cache.vectors, cache.length + len(symbols), layers, text[None, 1 - CONTEXT_LENGTH :].clone())
    return outputs[:, 0], unfold_contexts(text), after, tried and not chunked


def compute_target_bits(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), targets, reduction="none") / math.log(2)


def _compute_bits(model: ZslmForCausalLM, outputs: Tensor, contexts: Tensor, targets: Tensor) -> Tensor:
    blocks = zip(*(part.split(_OUTPUT_BLOCK) for part in (outputs, contexts, targets)), strict=True)
    return torch.cat([compute_target_bits(model.predict(*inputs), block) for *inputs, block in blocks])


class LstmScorer:
    """A position in a text, from which to score what follows."""

    def __init__(
        self, model: ZslmForCausalLM, cache: LstmCache, dtype: torch.dtype = torch.float32, exact: bool = False
    ) -> None:
        self.model, self.cache, self.exact = model, cache, exact
        self.dtype = dtype if model.device.type == "cuda" else torch.float32  # bfloat16 would round the memory cells
        self.unread = LINE_END_ID  # scored already, and the first input for what comes next

    def _select_dtype(self, symbols: int) -> torch.dtype:
        return self.dtype if symbols >= _MIN_HALF_PRECISION_SYMBOLS and not self.exact else torch.float32

    def exclude(self, is_excluded: np.ndarray) -> LstmScorer:
        """Return a copy that does not read the memory's symbols where `is_excluded`."""
        scorer = copy(self)
        scorer.model = self.model.fork()
        scorer.model.memory.replace(self.model.memory.symbols[~is_excluded])
        return scorer

    @torch.no_grad()
    def advance(self, symbols: np.ndarray) -> np.ndarray:
        """Move past `symbols`, and return their bits."""
        bits = []
        for block in np.array_split(symbols, math.ceil(len(symbols) / BLOCK)):
            targets = torch.from_numpy(block.astype(np.int64)).to(self.model.device)
            inputs = F.pad(targets[:-1], (1, 0), value=self.unread)
            outputs, contexts, self.cache, failed = read_stream(self.model, inputs, self.cache, self.dtype, self.exact)
            self.exact |= failed  # the pieces would most likely fail again, and waste as much time
            self.unread = int(block[-1])
            bits.append(_compute_bits(self.model, outputs, contexts, targets).cpu().numpy())
        return np.concatenate(bits)

    @torch.no_grad()
    def score_branches(self, lines: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each line's bits if it alone came next. The position does not change."""
        model = self.model
        results: dict[int, np.ndarray] = {}
        order = sorted(range(len(lines)), key=lambda index: len(lines[index]))
        dtype = self._select_dtype(sum(map(len, lines)))
        while order and len(lines[order[-1]]) > 2 * _MIN_CHUNK_LENGTH:
            longest = order.pop()
            results[longest] = copy(self).advance(lines[longest])
        while order:
            rows = order[-_get_batch_shape(model.device).lines :]
            # Rows much shorter than the longest would be mostly padding, but a small batch is slow too.
            similar = sum(len(lines[row]) >= 0.8 * len(lines[rows[-1]]) for row in rows)
            rows = rows[-max(similar, 12) :]
            del order[-len(rows) :]
            results.update(zip(rows, self._batch_bits(model, [lines[row] for row in rows], dtype), strict=True))
        return [results[index] for index in range(len(lines))]

    def _batch_bits(self, model: ZslmForCausalLM, lines: list[np.ndarray], dtype: torch.dtype) -> list[np.ndarray]:
        inputs, targets = pad_lines(lines, model.device, self.unread)
        cache = self.cache.select(torch.zeros(len(lines), dtype=torch.long, device=model.device))
        outputs = _allocate_outputs(model.network, inputs)
        _run(model.network, inputs, self.cache.vectors, cache.layers, dtype, outputs)
        read, real = unfold_contexts(torch.cat([cache.history, inputs.T], dim=1)), targets.T != IGNORED
        bits = _compute_bits(model, outputs.transpose(0, 1)[real], read[real], targets.T[real])
        return np.split(bits.cpu().numpy(), np.cumsum([len(line) for line in lines])[:-1])
