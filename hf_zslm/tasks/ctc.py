"""CTC prefix beam search over an acoustic model's labels, with the language model's scores."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
lazy from rapidfuzz.distance import Levenshtein

from ..io.errors import ZslmError
from ..io.lines import clean_line
from ..model.alphabet import LINE_END_ID
from .search import Hypothesis, Node, Search, advance_beam, run_searches

MAX_FRAMES = 1_000_000
LM_WEIGHTS, INSERTION_BONUSES = (0.15, 0.3, 0.5, 0.75, 1.0), (0.0, 0.75, 1.5, 2.25)
MARGIN, LABEL_MARGIN, MAX_LABELS_PER_FRAME = 7.0, 7.0, 8
_SPECIAL_LABEL = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")
_SPACE_LABELS = ("<space>", "<sp>", "[space]")
_BLANK = -1


class Transcript(NamedTuple):
    text: str
    score: float  # the acoustic log probability, plus the weighted language model's and the bonuses


def _read_labels(labels: Any, blank_index: int) -> list[str]:
    if isinstance(labels, Mapping):
        if not all(isinstance(index, int) for index in labels.values()) or sorted(labels.values()) != list(
            range(len(labels))
        ):
            raise ZslmError(f"a mapping of labels must give each index from 0 to {len(labels) - 1} once")
        labels = sorted(labels, key=labels.__getitem__)
    labels = list(labels) if hasattr(labels, "__iter__") else []
    if len(labels) < 2 or not all(isinstance(label, str) for label in labels):
        raise ZslmError(
            "labels must be at least two strings, one for each column of the scores, with the blank among them"
        )
    if not isinstance(blank_index, int) or not -len(labels) <= blank_index < len(labels):
        raise ZslmError(f"blank_index must be the index of one of the {len(labels)} labels, not {blank_index!r}")
    others = [label for index, label in enumerate(labels) if label and index != blank_index % len(labels)]
    if repeated := [label for label in others if others.count(label) > 1][:1] if len(set(others)) < len(others) else []:
        raise ZslmError(f"the label {repeated[0]!r} occurs more than once")
    return labels


class CtcDecoder:
    """Decodes the output of any CTC acoustic model.

    Args:
        lm: A `LanguageModel`.
        labels: A string for each column of the scores, or a mapping from labels to columns. They may be characters or
            word pieces. Those such as `<pad>` and `[UNK]` write nothing.
        blank_index: The column of the CTC blank.
        word_delimiter: The label for a space; by default a space, `|`, or failing those `_`. `▁` always is one.
        lm_weight: The factor on the language model's log probabilities.
        insertion_bonus: Added for each character, against the language model's preference for short texts.
        beam_width: The number of hypotheses kept at each frame.

    Raises:
        ZslmError: If the labels or the numbers are invalid.
    """

    def __init__(
        self,
        lm: Any,
        labels: Sequence[str] | Mapping[str, int],
        blank_index: int = 0,
        *,
        word_delimiter: str | None = None,
        lm_weight: float = 0.5,
        insertion_bonus: float = 0.75,
        beam_width: int = 16,
    ) -> None:
        names = _read_labels(labels, blank_index)
        if not (0 <= lm_weight < math.inf and math.isfinite(insertion_bonus) and 1 <= beam_width <= 1000):
            raise ZslmError(
                f"lm_weight must be 0 or more, insertion_bonus finite, and beam_width from 1 to 1000; "
                f"got {lm_weight}, {insertion_bonus} and {beam_width}"
            )
        if word_delimiter is not None and word_delimiter not in names:
            raise ZslmError(f"the word delimiter {word_delimiter!r} is not one of the labels")
        self.lm_weight, self.insertion_bonus, self.beam_width = lm_weight, insertion_bonus, beam_width
        names[blank_index] = ""
        has_space = any(" " in name or "▁" in name or name.lower() in _SPACE_LABELS for name in names)
        delimiter = word_delimiter or (None if has_space else "|" if "|" in names else "_")
        self.texts = [
            " "
            if name == delimiter or name.lower() in _SPACE_LABELS
            else ""
            if _SPECIAL_LABEL.fullmatch(name)
            else name.replace("▁", " ")
            for name in names
        ]
        self.scorer, alphabet = lm.incremental_scorer(), "".join(self.texts)
        # Labels in one case stand for both, and a space also stands for the punctuation that has no label.
        self._folds_case = alphabet in (alphabet.lower(), alphabet.upper())
        self._word_ends = np.array(
            [len(s) == 1 and unicodedata.category(s)[0] == "P" and s not in alphabet for s in self.scorer.symbols],
            np.float32,
        )
        self._is_silent = np.array([not text for text in self.texts])

    def normalize_scores(self, log_probs: Any) -> np.ndarray:
        """Validate one utterance, and return it as log probabilities [frames, labels]."""
        try:
            scores = np.array(
                log_probs.detach().cpu().float().numpy() if isinstance(log_probs, torch.Tensor) else log_probs,
                np.float64,
            )
        except (TypeError, ValueError) as error:
            raise ZslmError(f"the acoustic scores must be an array of numbers ({error})") from error
        scores = scores[0] if scores.ndim == 3 and len(scores) == 1 else scores
        if scores.ndim != 2 or scores.shape[1] != len(self.texts) or len(scores) > MAX_FRAMES:
            raise ZslmError(
                f"the acoustic scores must have the shape [frames, {len(self.texts)} labels], with at most "
                f"{MAX_FRAMES:,} frames, not {list(scores.shape)}"
            )
        if len(invalid := np.flatnonzero(~np.isfinite(scores.max(1)))):
            raise ZslmError(f"frame {invalid[0]} of the acoustic scores has NaN, +inf or no finite value")
        if (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=0.01):  # probabilities
            scores = np.log(scores.clip(min=1e-30))
        return scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)

    def _score_word_end(self, node: Node, symbol: int) -> float:
        """The log probability of `symbol` or of unlabelled punctuation."""
        values = node.state.log_probabilities
        return math.log(math.exp(values[symbol]) + float(np.exp(values) @ self._word_ends))

    def _spell(self, node: Node, text: str) -> tuple[tuple[int, ...], float]:
        """The symbols that the language model reads for `text`, and the log probability that other spellings add."""
        encode, values = self.scorer.encode, node.state.log_probabilities
        symbols = encode(text.lower() if self._folds_case else text)
        if text[0] == " ":
            return symbols, self._score_word_end(node, symbols[0]) - float(values[symbols[0]])
        if self._folds_case and (capital := encode(text.capitalize()))[0] != symbols[0]:
            difference = float(values[capital[0]] - values[symbols[0]])
            return capital if difference > 0 else symbols, math.log1p(math.exp(-abs(difference)))
        return symbols, 0.0

    def _search(self, root: Node, scores: np.ndarray, weight: float, bonus: float) -> Search[list[Transcript]]:
        """A hypothesis's key is the label of its last frame, and its payload is its text."""
        beam = [Hypothesis(0.0, root, (), _BLANK, "")]
        del root
        for frame, blank in zip(scores, np.logaddexp.reduce(scores[:, self._is_silent], axis=1).tolist(), strict=True):
            likely = np.flatnonzero((frame > frame.max() - LABEL_MARGIN) & ~self._is_silent)
            labels, values = likely[np.argsort(-frame[likely])[:MAX_LABELS_PER_FRAME]].tolist(), frame.tolist()
            extended = [each._replace(score=each.score + blank, key=_BLANK) for each in beam]
            extended += [each._replace(score=each.score + values[each.key]) for each in beam if each.key != _BLANK]
            floor = max(each.score for each in extended) - MARGIN
            pairs = [
                (each, label)
                for each in beam
                for label in labels
                if label != each.key and each.score + values[label] + max(0, bonus) * len(self.texts[label]) > floor
            ]
            yield [each.node for each, _ in pairs]
            for (score, node, _, _, text), label in pairs:
                added = self.texts[label].lstrip(" ") if text[-1:] in ("", " ") else self.texts[label]
                symbols, others = self._spell(node, added) if added else ((), 0.0)
                extended.append(
                    Hypothesis(
                        score + values[label] + weight * others + bonus * len(added), node, symbols, label, text + added
                    )
                )
            beam = yield from advance_beam(extended, self.beam_width, MARGIN, weight=weight)
        yield [each.node for each in beam]
        totals: dict[str, float] = {}
        for score, node, _, _, text in beam:
            score += weight * self._score_word_end(node, LINE_END_ID) * (text[-1:] != " ")
            text = unicodedata.normalize("NFC", text.strip(" "))
            totals[text] = float(np.logaddexp(totals.get(text, -math.inf), score))
        return sorted(map(Transcript._make, totals.items()), key=lambda each: -each.score)

    def decode_batch(self, utterances: Sequence[Any], count: int = 1) -> list[list[Transcript]]:
        """At most `count` transcripts for each of `utterances`, the best first. This is faster than one at a time."""
        if count < 1:
            raise ZslmError(f"count must be at least 1, not {count}")
        start, weights = self.scorer.start(), (self.lm_weight, self.insertion_bonus)
        searches = [self._search(Node(start), self.normalize_scores(scores), *weights) for scores in utterances]
        return [transcripts[:count] for transcripts in run_searches(self.scorer, searches)]

    def decode_nbest(self, log_probs: Any, count: int = 5) -> list[Transcript]:
        """At most `count` transcripts, the best first."""
        return self.decode_batch([log_probs], count)[0]

    def decode(self, log_probs: Any) -> str:
        """The best transcript, in the labels' own case.

        Args:
            log_probs: [frames, labels]: log probabilities, logits or probabilities, as an array or a tensor.

        Raises:
            ZslmError: If the shape is wrong or a frame has NaN.
        """
        return self.decode_nbest(log_probs, 1)[0].text

    def tune(self, utterances: Sequence[Any], references: Sequence[str]) -> float:
        """Set `lm_weight` and `insertion_bonus` to those of a grid that make the fewest character errors.

        Returns:
            The character error rate with those weights, ignoring case and characters that have no label.
        """
        if isinstance(references, str) or not len(references) or len(utterances) != len(references):
            raise ZslmError(f"tune needs a list of references, one for each of the {len(utterances)} utterances")
        alphabet, grid = (
            set(unicodedata.normalize("NFD", "".join(self.texts).lower())),
            list(product(LM_WEIGHTS, INSERTION_BONUSES)),
        )
        errors, length = np.zeros(len(grid)), 0
        for scores, reference in zip(list(map(self.normalize_scores, utterances)), references, strict=True):
            reference = clean_line(
                "".join(c for c in unicodedata.normalize("NFD", clean_line(reference).lower()) if c in alphabet)
            )
            root = Node(self.scorer.start())  # the searches share its tree
            searches = [self._search(root, scores, *weights) for weights in grid]
            del root
            errors += [
                Levenshtein.distance(found[0].text.lower(), reference) for found in run_searches(self.scorer, searches)
            ]
            length += len(reference)
        # Of equally good weights, those nearest to the present ones.
        distances = [abs(weight - self.lm_weight) + abs(bonus - self.insertion_bonus) / 3 for weight, bonus in grid]
        self.lm_weight, self.insertion_bonus = grid[np.lexsort([distances, errors])[0]]
        return float(errors.min()) / max(1, length)
