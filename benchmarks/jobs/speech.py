"""CTC decoding of simulated acoustic scores, against the same search with Kneser-Ney."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from hf_zslm import CtcDecoder
from hf_zslm.evaluation.kneser_ney import KneserNey, select_order
from hf_zslm.tasks.lexicon import is_letter

from . import Case

LINE_COUNT, FRAMES_PER_SECOND, FRAMES_PER_CHARACTER = 3, 50, 3
SIGNAL, BLANK_SIGNAL = 3.5, 6.0  # the true label's lead, in standard deviations of the noise
WEIGHTS, BASELINE_WEIGHTS = (0.75, 0.75), (0.75, 0.75)


def normalize_transcript(line: str) -> str:
    return " ".join("".join(c if is_letter(c) else " " for c in unicodedata.normalize("NFC", line.lower())).split())


class KneserNeyState(NamedTuple):
    context: str
    log_probabilities: np.ndarray


class KneserNeyScorer:
    """Stands in for a model and its incremental scorer. It is trained on `lines` in the labels' own spelling."""

    def __init__(self, lines: list[str], labels: list[str]) -> None:
        self.model, self.order = KneserNey(lines), select_order(lines)
        self.symbols = ["\n", *sorted(set(unicodedata.normalize("NFD", " " + "".join(labels).lower())))]
        self.get_state = cache(self._compute_state)

    def _compute_state(self, context: str) -> KneserNeyState:
        bits = self.model.line_bits([context + symbol.strip("\n") for symbol in self.symbols])
        return KneserNeyState(context, -np.log(2) * np.array([line[len(context)] for line in bits]))

    def incremental_scorer(self) -> KneserNeyScorer:
        return self

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(map(self.symbols.index, unicodedata.normalize("NFD", text.lower())))

    def start(self) -> KneserNeyState:
        return self.get_state("")

    def step(self, states: Sequence[KneserNeyState], symbols: Sequence[int]) -> list[KneserNeyState]:
        texts = (state.context + self.symbols[symbol] for state, symbol in zip(states, symbols, strict=True))
        return [self.get_state(text[-self.order :]) for text in texts]


def simulate_scores(text: str, labels: list[str], rng: np.random.Generator) -> np.ndarray:
    """Logits that are the true posteriors of Gaussian noise around each frame's label. Label 0 is the blank."""
    targets = np.zeros(FRAMES_PER_CHARACTER * len(text), int)
    targets[::FRAMES_PER_CHARACTER] = [labels.index(character.replace(" ", "|")) for character in text]
    signals = np.where(targets, SIGNAL, BLANK_SIGNAL)[:, None]
    return signals * (rng.normal(size=(len(targets), len(labels))) + signals * np.eye(len(labels))[targets])


def compute_error_rate(found: Sequence[Sequence[str]], expected: Sequence[Sequence[str]]) -> float:
    return 100 * sum(map(Levenshtein.distance, found, expected, strict=True)) / sum(map(len, expected))


def measure_speech(case: Case) -> dict[str, float]:
    support, lines = (list(map(normalize_transcript, part)) for part in (case.support, case.test[:LINE_COUNT]))
    labels, rng = ["", "|", *sorted(set("".join(support + lines)) - {" "})], np.random.default_rng(0)
    utterances, figures = [simulate_scores(line, labels, rng) for line in lines], {}
    systems: dict[str, Any] = {
        "errors_greedy": (case.lm, (0.0, 0.0), 1),
        "errors_baseline": (KneserNeyScorer(support, labels), BASELINE_WEIGHTS, 16),
        "errors": (case.lm, WEIGHTS, 16),
    }
    for name, (lm, (weight, bonus), width) in systems.items():
        decoder = CtcDecoder(lm, labels, lm_weight=weight, insertion_bonus=bonus, beam_width=width)
        figures[name] = compute_error_rate([found[0].text for found in decoder.decode_batch(utterances)], lines)
    return figures
