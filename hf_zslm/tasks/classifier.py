"""Classifies the shipped model's training languages, from its encoder's states and from character n-grams."""

from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from scipy.sparse import csr_array
from torch import Tensor, nn

from ..io.symbols import encode_lines, split_lines
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..model.attention import rms_norm
from ..model.attention_network import run_segments
from ..model.hashing import mix_bits
from ..model.segments import Segments
from ..scoring.packing import get_inference_network

CLASSIFIER_FILE = Path(__file__).with_name("classifier.npz")
ORDER, HASH_BITS, WEIGHT_STEP = 5, 24, 0.25
_MAX_ENCODED_LENGTH = 120  # symbols
_BATCH_SIZE = 128


def hash_ngrams(lines: list[str]) -> tuple[ndarray, ndarray]:
    """The hashes [ORDER, positions] of the n-grams that end at each character, and each position's line."""
    points = np.frombuffer("".join(f"\0\0\0 {line} " for line in lines).encode("utf-32-le"), np.uint32).astype(np.int64)
    hashes, rows = [mix_bits(mix_bits(points))], np.arange(len(lines)).repeat([len(line) + 5 for line in lines])
    for _ in range(1, ORDER):
        hashes.append(mix_bits(mix_bits(np.roll(hashes[-1], 1)) + points))
    is_real = (points > 0) & (np.roll(points, 1) > 0)
    return np.stack(hashes)[:, is_real] >> 64 - HASH_BITS & (1 << HASH_BITS) - 1, rows[is_real]


class NgramTable(NamedTuple):
    hashes: ndarray  # ascending
    weights: csr_array  # [hashes, languages]

    @classmethod
    def from_keys(cls, keys: ndarray, weights: ndarray, language_count: int) -> NgramTable:
        """`keys` are ascending values of `hash * language_count + language`."""
        hashes, languages = np.divmod(keys, language_count)
        starts = np.flatnonzero(np.diff(hashes, prepend=-1))
        return cls(
            hashes[starts], csr_array((weights, languages, np.append(starts, len(keys))), (len(starts), language_count))
        )

    def sum_weights(self, lines: list[str]) -> ndarray:
        """[lines, languages, ORDER]"""
        hashes, rows = hash_ngrams(lines)
        indices = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        is_found, shape = (self.hashes[indices] == hashes).astype(np.float32), (len(lines), len(self.hashes))
        counts = (
            csr_array((values, (rows, columns)), shape) for values, columns in zip(is_found, indices, strict=True)
        )
        return np.stack([(each @ self.weights).toarray() for each in counts], axis=2)


@torch.no_grad()
def compute_features(model: ZslmForCausalLM, tokenizer: ZslmTokenizer, lines: list[str]) -> Tensor:
    """[lines, features]: the means of the encoder's LSTM output and MLP activations, with no language given."""
    network, encoded, features = get_inference_network(model.network), split_lines(encode_lines(tokenizer, lines)), []
    (lstm, mlp), offset = network.encoder, network.language(model.language_vectors().cpu())  # type: ignore[misc]
    for start in range(0, len(lines), _BATCH_SIZE):
        segments = Segments.from_lines(
            [line[:-1][:_MAX_ENCODED_LENGTH] for line in encoded[start : start + _BATCH_SIZE]]
        )
        embedded = network.embedding(torch.from_numpy(segments.ids)) + offset
        hidden = rms_norm(lstm(embedded, partial(run_segments, segments, None)))
        activations = torch.cat([hidden, mlp.up(hidden).relu()], dim=1)  # type: ignore[operator]
        features += [rows[1:].mean(0) for rows in activations.split(segments.lengths.tolist())]
    return torch.stack(features)


class Calibration(nn.Module):
    """Joins the two kinds of evidence. Its last class is "none of these"."""

    def __init__(self, language_count: int) -> None:
        super().__init__()
        self.order_weights = nn.Parameter(torch.full((ORDER,), 0.3))
        self.language_offsets = nn.Parameter(torch.zeros(language_count))
        self.scalars = nn.Parameter(torch.tensor([0.5, 0.5, 3.0, 0.0]))

    def forward(self, sums: Tensor, probe: Tensor, lengths: Tensor) -> Tensor:
        """Logits, from `NgramTable.sum_weights`, the probe's log probabilities, and the lines' lengths [lines, 1]."""
        power, probe_weight, none_slope, none_offset = self.scalars
        scale = (lengths / 30) ** -power * 0.2  # neighbouring n-grams are not independent evidence
        known = scale * (sums @ self.order_weights + lengths * self.language_offsets) + probe_weight * probe
        return torch.cat([known, scale * lengths * none_slope + none_offset], dim=1)


class Classifier:
    def __init__(self, path: Path) -> None:
        with np.load(path) as arrays:
            self.languages: list[str] = arrays["languages"].tolist()
            # The differences between keys are stored a byte at a time, which compresses best.
            keys = arrays["key_steps"].T.copy().view("<u4")[:, 0].cumsum(dtype=np.int64)
            self.table = NgramTable.from_keys(keys, arrays["weights"] * np.float32(WEIGHT_STEP), len(self.languages))
            self.probe = (
                torch.from_numpy(arrays["probe"] * arrays["probe_scale"]),
                torch.from_numpy(arrays["probe_bias"]),
            )
            self.calibration = Calibration(len(self.languages)).requires_grad_(False)
            self.calibration.load_state_dict(
                {name: torch.from_numpy(arrays[name]) for name in self.calibration.state_dict()}
            )

    def compute_log_probabilities(self, model: ZslmForCausalLM, tokenizer: ZslmTokenizer, lines: list[str]) -> Tensor:
        """[lines, languages + 1], for lines from `extract_words`."""
        probe = nn.functional.linear(compute_features(model, tokenizer, lines), *self.probe).log_softmax(1)
        sums, lengths = (
            torch.from_numpy(self.table.sum_weights(lines)),
            torch.tensor([[len(line) + 1.0] for line in lines]),
        )
        return self.calibration(sums, probe, lengths).log_softmax(1)


@cache
def load_classifier() -> Classifier:
    return Classifier(CLASSIFIER_FILE)
