"""Corrects a line by a beam search for the text that best explains it: a noisy channel."""

import math
import re
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from ..io.lines import batch_lines, clean_line
from ..io.symbols import encode_lines
from ..scoring.incremental import IncrementalScorer
from .completion import Suggestion, rank_texts
from .error_model import ErrorModel, Rule
from .folds import MemoryFolds
from .lexicon import ADDRESS, Lexicon, split_clusters, strip_marks
from .search import Hypothesis, Node, Search, advance_beam, run_searches

WIDTH, MARGIN = 8, 6.0
WINDOW = 10  # characters after a change, by which its effect on the predictions has mostly passed
MIN_UNCERTAIN_PROBABILITY = 0.004
_LOOKAHEAD_COST = 1.0  # nats assumed for the rest of a longer replacement, before it is computed
_MAX_CHANGES = 2  # within a window, for typing errors
_MAX_CHANGED_SHARE = 1 / 3  # of a line's words, likewise
_MIN_OMISSION_RATE = 0.02
_CHUNK = re.compile(r".{1,1000}\S{0,200}\s*", re.DOTALL)  # a longer line is corrected in parts


class Edit(NamedTuple):
    """`line[start:end]`, which is `original`, and its replacements with the likeliest first."""

    start: int
    end: int
    original: str
    suggestions: list[Suggestion]


@dataclass(frozen=True)
class CorrectedLine:
    """`text` is `original` with the first suggestion of each of `edits`. Those in `uncertain` were not applied."""

    original: str
    text: str
    edits: list[Edit]
    uncertain: list[Edit]


class _Change(NamedTuple):
    start: int
    end: int
    text: str


class _Alternative(NamedTuple):
    """A hypothesis that had `added` instead of the best one's `removed`, and a score lower by `gap`."""

    added: frozenset[_Change]
    removed: frozenset[_Change]
    gap: float


class _Rules(NamedTuple):
    """The rules for one written string, with arrays for pruning them before they are computed."""

    rules: list[Rule]
    first_symbols: np.ndarray  # -1 for a deletion
    bounds: np.ndarray


def _apply_changes(line: str, start: int, end: int, changes: Iterable[_Change]) -> str:
    parts = []
    for change in sorted(changes):
        parts += [line[start : change.start], change.text]
        start = change.end
    return "".join([*parts, line[start:end]])


def _recombine(beam: list[Hypothesis], start: int, alternatives: list[_Alternative]) -> list[Hypothesis]:
    """Of the hypotheses that agree after `start`, keep the best, and add the others to `alternatives`."""
    best: dict[tuple, Hypothesis] = {}
    for each in beam:
        winner = best.setdefault(tuple(change for change in each.payload[-WINDOW:] if change.end > start), each)
        if winner is not each:
            own, other = frozenset(each.payload), frozenset(winner.payload)
            alternatives.append(_Alternative(own - other, other - own, winner.score - each.score))
    return list(best.values())


class Corrector:
    """With `errors=None` it only adds diacritics."""

    def __init__(self, scorer: IncrementalScorer, lexicon: Lexicon, errors: ErrorModel | None, count: int) -> None:
        self.scorer, self.lexicon, self.errors, self.count = scorer, lexicon, errors, count
        self.expects_few_errors = bool(errors and not errors.learned)
        self.get_rules = cache(self._compile_rules)
        marked = sum(count for cluster, count in lexicon.clusters.items() if strip_marks(cluster) != cluster)
        self.marked_share = marked / max(1, lexicon.characters.total())

    def _compile_rules(self, written: str) -> _Rules:
        rules = (
            self.errors.get_rules(written)
            if self.errors
            else [Rule(form, 0) for form in self.lexicon.get_marked_forms(written)]
        )
        first_symbols = [(*self.scorer.encode(rule.intended), -1)[0] for rule in rules]
        bounds = [cost - _LOOKAHEAD_COST * (len(text) > 1) for text, cost in rules]
        return _Rules(rules, np.array(first_symbols, np.int64), np.array(bounds))

    def _find_spans(self, line: str) -> tuple[list[list[str]], float]:
        """The strings that may be replaced at each position, and a log probability that is added to each rule's."""
        spans, cost = list[list[str]](), 0.0
        if self.errors:
            spans = [self.errors.get_spans(line, start) for start in range(len(line))]
        else:
            clusters = split_clusters(line)
            for cluster in clusters:
                spans += [[cluster], *[[]] * (len(cluster) - 1)]
            # A line that has as many marks as the model's text has probably lost none.
            present = sum(strip_marks(cluster) != cluster for cluster in clusters) / len(line)
            cost = math.log(max(_MIN_OMISSION_RATE, 1 - present / max(self.marked_share, 1e-9)))
        for match in ADDRESS.finditer(line):
            spans[match.start() : match.end() + 1] = [[]] * len(spans[match.start() : match.end() + 1])
        return spans, cost

    def _search(self, root: Node, line: str) -> Search[tuple[frozenset[_Change], list[_Alternative]]]:
        """A hypothesis's payload is its changes. Only hypotheses that have read equally much of `line` compete."""
        (spans, base_cost), encode, alternatives = self._find_spans(line), self.scorer.encode, list[_Alternative]()
        beam, changed = [Hypothesis(0.0, root, payload=())], defaultdict[int, list[Hypothesis]](list)
        del root
        for start, character in enumerate(line):
            yield [each.node for each in beam]
            kept = yield from advance_beam([each._replace(pending=encode(character)) for each in beam], WIDTH, MARGIN)
            if self.errors and spans[start] and not (start and self.lexicon.is_in_words(line[start - 1])):
                # A whole word competes only at its end, so it is found even if its first change looks unlikely.
                end, (score, node, _, _, changes) = self.lexicon.find_word_end(line, start), beam[0]
                for text, cost in self.errors.get_word_rules(line[start:end]):
                    changed[end].append(
                        Hypothesis(score + cost, node, encode(text), None, (*changes, _Change(start, end, text)))
                    )
            for score, node, _, _, changes in beam:
                recent_count = sum(change.end > start - WINDOW for change in changes[-WINDOW:])
                if self.expects_few_errors and recent_count >= _MAX_CHANGES:
                    continue
                for span in spans[start]:
                    rules, first_symbols, bounds = self.get_rules(span)
                    estimates = bounds + node.state.log_probabilities[first_symbols] * (first_symbols >= 0)
                    for index in np.flatnonzero(estimates > kept[0].score - MARGIN - score - base_cost).tolist():
                        (text, cost), end = rules[index], start + len(span)
                        payload = (*changes, _Change(start, end, text))
                        changed[end].append(Hypothesis(score + cost + base_cost, node, encode(text), None, payload))
            beam = yield from advance_beam(kept + changed.pop(start + 1, []), WIDTH, MARGIN)
            beam = _recombine(beam, start - WINDOW, alternatives)
        return frozenset(_recombine(beam, len(line), alternatives)[0].payload), alternatives

    def _get_word_span(self, line: str, changes: Iterable[_Change]) -> tuple[int, int]:
        """The whole words that `changes` touch. A character that a change only repeats at its end is not touched."""
        ends = (c.end - (len(c.text) > 1 and c.text[-1] == line[c.end - 1]) for c in changes)
        return self.lexicon.find_word_start(line, min(changes).start), self.lexicon.find_word_end(line, max(ends))

    def _is_contiguous(self, line: str, changes: Iterable[_Change]) -> bool:
        spans = sorted(self._get_word_span(line, [change]) for change in changes)
        return all(start <= end for (_, end), (start, _) in pairwise(spans))

    def _iterate_readings(
        self, line: str, best: frozenset[_Change], alternatives: list[_Alternative]
    ) -> Iterator[tuple[int, int, dict[str, float]]]:
        """For each span of words that some hypothesis changed: the probability of each reading, the best one first."""
        alternatives = [
            each
            for each in alternatives
            if each.removed <= best and each.added | each.removed and not each.added & best
        ]
        # One that differs in two separate words is a combination of two others.
        alternatives = [each for each in alternatives if self._is_contiguous(line, each.added | each.removed)]
        items = [_Alternative(frozenset(), frozenset([change]), math.inf) for change in best] + alternatives
        groups: list[tuple[int, int, list[_Alternative]]] = []
        for (start, end), item in sorted(
            ((self._get_word_span(line, i.added | i.removed), i) for i in items), key=lambda pair: pair[0]
        ):
            if groups and start <= groups[-1][1]:
                groups[-1] = groups[-1][0], max(end, groups[-1][1]), [*groups[-1][2], item]
            else:
                groups.append((start, end, [item]))
        for start, end, members in groups:
            chosen, readings = frozenset().union(*(member.removed for member in members)), dict[str, float]()
            for added, removed, gap in [_Alternative(frozenset(), frozenset(), 0.0), *members]:
                # One more character is read, since a change may repeat the one after the last word.
                text = _apply_changes(line + "\0", start, end + 1, chosen - removed | added)[:-1]
                readings[text] = max(readings.get(text, 0), math.exp(-gap))
            yield start, end, {text: value / sum(readings.values()) for text, value in readings.items() if value}

    def _correct_chunk(self, root: Node, raw: str, offset: int, is_last: bool) -> Search[list[tuple[bool, Edit]]]:
        """Each edit, with whether to apply it."""
        line = clean_line(raw)
        search = self._search(root, line + ("\n" if is_last else " "))
        del root
        best, alternatives = (yield from search) if line else (frozenset(), [])
        form: Literal["NFC", "NFD"] = (
            "NFD" if not unicodedata.is_normalized("NFC", raw) and unicodedata.is_normalized("NFD", raw) else "NFC"
        )

        def find_offset(index: int) -> int:
            return bisect_right(range(len(raw) + 1), index + 1, key=lambda end: len(clean_line(raw[:end] + "x"))) - 1

        edits = []
        for start, end, readings in self._iterate_readings(line + ("\n" if is_last else " "), best, alternatives):
            is_applied = next(iter(readings)) != line[start:end]
            suggestions = [
                Suggestion(
                    unicodedata.normalize(form, text),
                    probability,
                    all(word in self.lexicon.words for word in self.lexicon.split_words(text)),
                )
                for text, probability in rank_texts(readings)
                if text != line[start:end]
            ][: self.count]
            if (
                end <= len(line)
                and suggestions
                and (is_applied or suggestions[0].probability >= MIN_UNCERTAIN_PROBABILITY)
            ):
                first, last = find_offset(start), find_offset(end)
                edits.append((is_applied, Edit(offset + first, offset + last, raw[first:last], suggestions)))
        # A line that needs this many changes is probably in another language, and is left as it is.
        max_count = max(_MAX_CHANGES, _MAX_CHANGED_SHARE * len(self.lexicon.split_words(line)))
        if self.expects_few_errors and sum(is_applied for is_applied, _ in edits) > max_count:
            return [(False, edit) for _, edit in edits]
        return edits

    def correct_lines(self, lines: Iterable[str]) -> Iterator[CorrectedLine]:
        """`lines` are as the user wrote them. One that is in the memory is corrected without its own copy."""
        folds = MemoryFolds(self.scorer)
        for batch in batch_lines(lines, 1 << 14):
            edits, chunks_by_fold = [list[tuple[bool, Edit]]() for _ in batch], defaultdict[int | None, list](list)
            for index, raw in enumerate(batch):
                fold = folds.get_fold(encode_lines(self.scorer.tokenizer, [clean_line(raw)]))
                chunks_by_fold[fold] += [(index, match) for match in _CHUNK.finditer(raw)]
            for fold, chunks in chunks_by_fold.items():
                scorer = folds.get_scorer(fold)
                searches = [
                    self._correct_chunk(Node(scorer.start()), m[0], m.start(), m.end() == len(m.string))
                    for _, m in chunks
                ]
                for (index, _), found in zip(chunks, run_searches(scorer, searches), strict=True):
                    edits[index] += found
            for raw, found in zip(batch, edits, strict=True):
                applied = [edit for is_applied, edit in found if is_applied]
                text = _apply_changes(
                    raw, 0, len(raw), (_Change(e.start, e.end, e.suggestions[0].text) for e in applied)
                )
                yield CorrectedLine(raw, text, applied, [edit for is_applied, edit in found if not is_applied])
