"""Chinese characters that have no symbol. They are thousands, so any short text lacks most of them.

Left to the LSTM and the counts, their three bytes cost over 20 bits, although only a few thousand are in common use.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..model.alphabet import BASE_SYMBOLS

# The first bytes 0xE4 to 0xE9 spell these code points, and each further byte chooses among 64.
_POINTS, _SHAPE = range(0x4000, 0xA000), (6, 64, 64)
_FIRST_LEAD, _FIRST_TRAIL = BASE_SYMBOLS.index("<0xE4>"), BASE_SYMBOLS.index("<0x80>")
# The national standards of China, Taiwan and Japan each begin with their everyday characters.
_EVERYDAY = {"gb2312": range(0xB0A1, 0xD7FA), "big5": range(0xA440, 0xC67F), "euc_jp": range(0xB0A1, 0xCFD4)}
# Characters are grouped by which of these list them, and each group starts with this many sightings.
_HEAD_STARTS = np.array([0.15, 0.6, 0.6, 0.6, 0.6, 0.6, 0.9, 3])
_RAREST = 1e-3  # the share of a text's characters that must be such ones, seen once
_LONGEST = 1 << 20  # symbols; a longer text has too few
_SEEN_WEIGHT = 0.5  # of a sighting, as the counts expect that character already
_TRUST_TO_BEGIN, _TRUST_TO_GO_ON = 0.7, 0.85


class HanSpelling(NamedTuple):
    """A row for each beginning of a character: no byte, one or two. Both parts are logarithms."""

    kept: Tensor  # [beginnings, 1]: the share that the model keeps
    added: Tensor  # [beginnings, base symbols + 1]: how the rest is dealt out. The last column gets none

    def mixed(self, log_probabilities: Tensor, read: Tensor, symbols: Tensor) -> Tensor:
        """The model's log probabilities [positions, n] of `symbols` [positions, n] or [n], with the rest added."""
        leads, trail = read[:, -2:] - _FIRST_LEAD, read[:, -1] - _FIRST_TRAIL
        is_lead, is_trail = (leads >= 0) & (leads < _SHAPE[0]), (trail >= 0) & (trail < 64)
        after_two = (1 + _SHAPE[0] + 64 * leads[:, 0] + trail) * (is_lead[:, 0] & is_trail)
        rows = after_two.where(~is_lead[:, 1], 1 + leads[:, 1])
        added = self.added[rows[:, None], symbols.clamp(max=len(BASE_SYMBOLS))]
        return torch.logaddexp(log_probabilities + self.kept[rows], added)


def _get_offsets(characters: str) -> list[int]:
    return [point - _POINTS.start for point in map(ord, characters) if point in _POINTS]


@cache
def _groups() -> ndarray:
    """For each of `_POINTS`, its index in `_HEAD_STARTS`."""
    groups = np.zeros(len(_POINTS), np.int64)
    for bit, (standard, codes) in enumerate(_EVERYDAY.items()):
        groups[_get_offsets("".join(code.to_bytes(2).decode(standard, "ignore") for code in codes))] |= 1 << bit
    return groups


def _count_characters(text: ndarray) -> ndarray:
    """How often the text spells each of `_POINTS` in bytes."""
    starts = np.flatnonzero((text[:-2] >= _FIRST_LEAD) & (text[:-2] < _FIRST_LEAD + _SHAPE[0]))
    spelled = text[starts] - _FIRST_LEAD, text[starts + 1] - _FIRST_TRAIL, text[starts + 2] - _FIRST_TRAIL
    return np.bincount(np.ravel_multi_index(spelled, _SHAPE, mode="clip"), minlength=len(_POINTS))


def han_spelling(text: Tensor, with_symbols: str) -> HanSpelling | None:
    """None unless the text uses them. New ones will be as many as those that came once, and alike (Good and Turing)."""
    if len(text) > _LONGEST or not (sightings := _count_characters(text.numpy(force=True))).any():
        return None
    groups, awaited = _groups(), sightings == 0
    once = np.bincount(groups, sightings == 1)
    if (novelty := once.sum() / (len(text) - 2 * sightings.sum())) < _RAREST:
        return None
    awaited[_get_offsets(with_symbols)] = False
    each = (once + _HEAD_STARTS) / np.bincount(groups, awaited).clip(min=1)
    weights = (awaited * each[groups] + _SEEN_WEIGHT * sightings).reshape(_SHAPE)

    following = np.zeros((1 + _SHAPE[0] * 65, len(BASE_SYMBOLS) + 1))
    following[0, _FIRST_LEAD : _FIRST_LEAD + _SHAPE[0]] = weights.sum((1, 2))
    following[1:, _FIRST_TRAIL : _FIRST_TRAIL + 64] = np.concatenate([weights.sum(2), *weights])
    totals = following.sum(1, keepdims=True)
    shares = _TRUST_TO_GO_ON * (totals > 0)
    shares[0] = _TRUST_TO_BEGIN * novelty
    parts = 1 - shares, shares * following / totals.clip(min=1e-30)
    return HanSpelling(*(torch.tensor(part, dtype=torch.float32, device=text.device).log() for part in parts))
