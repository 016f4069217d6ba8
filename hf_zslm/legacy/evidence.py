"""What the combiner reads about each position, and about the symbols that are likeliest there.

Whatever depends on the text alone is worked out on the CPU in NumPy, which sorts, ranks and gathers faster than torch.
Features are the first axis while they are made, so that each is one run of memory.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from ..model.alphabet import Kind
from .contexts import CONTEXTS, ORDERS
from .counts import Tallies

FEATURES = 3 * len(CONTEXTS) + 4 + len(Kind)  # of a position, and as it happens of a candidate, without the lexicon's
RECENT_FEATURES = 15
_DISCOUNT = 0.8
_ONE_HOT = np.eye(len(Kind), dtype=np.float32)


class Evidence(NamedTuple):
    """No learned weight of the combiner went into it."""

    position: Tensor  # [positions, features]
    candidate: Tensor  # [positions, candidates, features]
    experts: Tensor  # [positions, candidates, 3]: probabilities by the LSTM, by Kneser-Ney and by chance
    fade: Tensor  # [positions, candidates]: 0 at the edge of the list, so that logits are continuous in the inputs


def compress_range(values: ndarray, scale: float) -> ndarray:
    """`scale * log(1 + values)`, in place."""
    return np.multiply(np.log1p(values, out=values), scale, out=values)


def _row_sums(values: ndarray) -> ndarray:
    """Faster than `sum`, on short rows."""
    return np.einsum("...i->...", values)


def _select_top_symbols(scores: ndarray, count: int) -> ndarray:
    """The symbols of the best positive `scores`, the least of them first. The scores are overwritten.

    Each symbol takes the place of its score's last bits, as partitioning values is faster than partitioning indices.
    """
    keys, mask = scores.view(np.int32), (1 << scores.shape[1].bit_length()) - 1
    keys &= ~mask
    keys |= np.arange(scores.shape[1], dtype=np.int32)
    keys.partition(-count)
    return (keys[:, -count:] & mask).astype(np.int64)


def kneser_ney(tallies: Tallies) -> ndarray:
    """[positions, vocabulary]: interpolated Kneser-Ney over the n-gram orders."""
    continuations, longest_first = tallies.rows[1], tallies.row_of[:, len(ORDERS) - 1 :: -1]
    discounted = np.maximum(continuations - _DISCOUNT, 0)
    discounted /= np.maximum(_row_sums(continuations), 1)[:, None]
    reaching = np.ones((len(longest_first), 1, len(ORDERS) + 1), np.float32)
    (1 - _row_sums(discounted)).take(longest_first).cumprod(1, out=reaching[:, 0, 1:])
    seen = (reaching[:, :, :-1] @ discounted.take(longest_first, 0))[:, 0]
    return (seen + reaching[:, :, -1] / len(tallies.columns)).take(tallies.columns, 1)


def _counted_features(tallies: Tallies, candidates: ndarray, sizes: ndarray) -> tuple[list[ndarray], list[ndarray]]:
    """Parts [features, positions] and [features, positions, candidates]."""
    rows, index = tallies.rows, np.ascontiguousarray(tallies.row_of.T)
    of_rows = np.concatenate([_row_sums(rows), _row_sums(np.minimum(rows[:1], 1))])
    summary = np.concatenate([*of_rows.take(index, 1), sizes / 1000])
    counts = rows.reshape(2, -1).take((index * rows.shape[2])[:, :, None] + tallies.columns[candidates], 1)
    shares = counts[0] / np.maximum(summary[: len(CONTEXTS), :, None], 1)
    return [compress_range(summary, 0.3)], [*compress_range(counts, 0.5), shares]


def gather_evidence(
    logits: Tensor,
    tallies: Tallies,
    kinds: ndarray,
    read: ndarray,
    sizes: ndarray,
    listed: int,
    consult: Callable[[ndarray, ndarray], tuple[list[ndarray], list[ndarray]]] | None,
) -> tuple[Evidence, Tensor, Tensor]:
    """The evidence, the candidates' ids, and the LSTM's and Kneser-Ney's distributions [2, positions, vocabulary].

    `kinds` is each symbol's kind, and `read` is [positions, HISTORY]. `sizes` [2, positions] is how many symbols were
    counted and how many the LSTM practised on. `listed` is the number of candidates; `consult` is `Lexicon.evidence`.
    """

    def placed(values: ndarray) -> Tensor:
        return torch.from_numpy(values).to(logits.device)

    log_neural = logits.log_softmax(1)
    neural, counted = log_neural.exp(), kneser_ney(tallies)
    likeliest = _select_top_symbols(
        neural.numpy(force=True) + counted, listed + 1
    )  # the first marks the edge of the list
    candidates = likeliest[:, 1:].copy()
    of_position, of_candidates = _counted_features(tallies, candidates, sizes)
    last_of_position, last_of_candidates = consult(read, candidates) if consult else ([], [])
    last_of_position.insert(0, _ONE_HOT.take(kinds[read[:, -1]], 1))
    last_of_candidates.insert(0, _ONE_HOT.take(kinds[candidates], 1))

    both = torch.stack([neural, placed(counted)])
    chosen = both.gather(2, placed(likeliest[None].repeat(2, 0)))
    edge, best = chosen.sum(0).split([1, listed], 1)
    fade, chosen = (best / edge).log_().clamp_(0, 1), chosen[:, :, 1:]
    entropy, agreement = -torch.linalg.vecdot(neural, log_neural), torch.linalg.vecdot(neural, placed(counted))
    position = [*map(placed, of_position), torch.stack([entropy, agreement]), *map(placed, last_of_position)]
    candidate = [*map(placed, of_candidates), chosen, (chosen + 1e-7).log_() / 4, *map(placed, last_of_candidates)]
    experts = F.pad(chosen.permute(1, 2, 0), (0, 1), value=1 / len(kinds))
    evidence = Evidence(torch.cat(position).T, torch.cat(candidate).permute(1, 2, 0), experts, fade)
    return evidence, placed(candidates), both
