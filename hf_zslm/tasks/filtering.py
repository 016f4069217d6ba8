"""Decides which lines of a corpus to drop, by thresholds that are calibrated on the user's own text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..io.lines import batch_lines
from .lexicon import is_letter

type ScoreLines = Callable[[Iterable[str]], Iterator[np.ndarray]]  # the bits of each character of each line
CALIBRATION_LINES, MIN_CALIBRATION_LINES = 200, 20
MIN_LETTER_RATIO, MIN_VARIETY_RATIO = 0.6, 0.6  # relative to the median line
MAX_GAIN_DEVIATIONS, MAX_BPC_DEVIATIONS = 1.8, 6.0
_VARIETY_LENGTH = 100
_MIN_SPREAD = 0.15  # bits per character, for a text whose lines are nearly alike


class FilteredLine(NamedTuple):
    number: int
    text: str
    reason: str | None  # None for a line to keep; else non-text, repetitive, foreign or improbable


class LineFilter:
    """
    Args:
        score: By the model, with no line predicted from its own copy.
        score_without_memory: By the same weights alone, if the model has a memory. What the memory gains over them is
            large only in the memory's language.
        calibration: Lines of which most are good.
    """

    def __init__(self, score: ScoreLines, score_without_memory: ScoreLines | None, calibration: Sequence[str]) -> None:
        self.score, self.score_without_memory = score, score_without_memory
        features = self.compute_features(calibration)
        self.medians = np.median(features, axis=0)
        self.spreads = np.maximum(1.4826 * np.median(abs(features - self.medians), axis=0), _MIN_SPREAD)

    def compute_features(self, lines: Sequence[str]) -> np.ndarray:
        """[lines, 5]: the length, the shares of letters and of distinct trigrams, the memory's gain, and the BPC."""
        bpc = np.array([bits.mean() for bits in self.score(lines)])
        baseline = (
            np.array([bits.mean() for bits in self.score_without_memory(lines)]) if self.score_without_memory else bpc
        )
        letters = [sum(map(is_letter, line)) / len(line) for line in lines]
        heads = (line[:_VARIETY_LENGTH].lower() for line in lines)
        variety = [len({head[index : index + 3] for index in range(len(head))}) / len(head) for head in heads]
        return np.column_stack([list(map(len, lines)), letters, variety, baseline - bpc, bpc])

    def classify(self, features: np.ndarray) -> list[str | None]:
        # The mean over a short line is noisier.
        scales = np.sqrt(np.maximum(1, self.medians[0] / features[:, :1]))
        deviations = (features - self.medians) / (self.spreads * scales)
        failures = {
            "non-text": features[:, 1] < MIN_LETTER_RATIO * self.medians[1],
            "repetitive": features[:, 2] < MIN_VARIETY_RATIO * self.medians[2],
            "foreign": deviations[:, 3] < -MAX_GAIN_DEVIATIONS,
            "improbable": deviations[:, 4] > MAX_BPC_DEVIATIONS,
        }
        return [
            next((reason for reason, failed in failures.items() if failed[row]), None) for row in range(len(features))
        ]

    def iterate_reasons(self, lines: Iterable[str]) -> Iterator[str | None]:
        """For each clean, non-empty line: why to drop it, or None."""
        for batch in batch_lines(lines, 1 << 15):
            yield from self.classify(self.compute_features(batch))
