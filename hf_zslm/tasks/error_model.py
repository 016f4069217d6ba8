"""How a text gets its errors: the probability of what was written, given what was meant."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

lazy from rapidfuzz.distance import Levenshtein

from .lexicon import Lexicon, is_letter, strip_marks

ERROR_RATE = 0.004  # for each character, divided equally between wrong, missing, extra and swapped characters
_EXTRA_SPACE_SHARE = 0.1  # of extra characters
_PRIOR_COUNT = 2.0  # of correct copies, added to each string's count in the examples
_MAX_LEARNED_LENGTH = 3
_MIN_WORD_LENGTH = 3


class Rule(NamedTuple):
    intended: str
    log_probability: float


def iterate_differences(written: str, intended: str) -> Iterator[tuple[str, str]]:
    """The differing runs. A missing run includes the next character, so that no written run is empty."""
    written, intended = written + "\n", intended + "\n"
    for is_equal, group in groupby(Levenshtein.opcodes(written, intended), lambda opcode: opcode.tag == "equal"):
        first, last = (opcodes := list(group))[0], opcodes[-1]
        if not is_equal:
            shift = first.src_start == last.src_end
            yield written[first.src_start : last.src_end + shift], intended[first.dest_start : last.dest_end + shift]


class ErrorModel:
    """Uniform typing errors over the letters of `lexicon`, plus the confusions in (written, intended) `examples`."""

    def __init__(self, lexicon: Lexicon, examples: Iterable[tuple[str, str]] = ()) -> None:
        self.letters, self.words, examples = lexicon.letters, lexicon.words, list(examples)
        pairs = Counter(pair for example in examples for pair in iterate_differences(*example))
        pairs = Counter({pair: count for pair, count in pairs.items() if max(map(len, pair)) <= _MAX_LEARNED_LENGTH})
        text = "".join(intended + "\n" for _, intended in examples)
        # A confusion that was seen once stands for those that were not seen at all (Good-Turing).
        unseen_rate = sum(count == 1 for count in pairs.values()) / max(1, len(text))
        self.rate = max(ERROR_RATE, unseen_rate) / 4
        self.learned: dict[str, list[Rule]] = defaultdict(list)
        for (written, intended), count in pairs.items():
            probability = (count - 0.5) / (max(count, text.count(intended)) + _PRIOR_COUNT)
            self.learned[written].append(Rule(intended, math.log(probability)))

    def get_spans(self, line: str, start: int) -> list[str]:
        """The strings at `start` that may be errors."""
        spans = dict.fromkeys(line[start : start + length] for length in range(1, _MAX_LEARNED_LENGTH + 1))
        if line[start].isdigit() and not any(map(is_letter, line[max(0, start - 1) : start + 2])):
            return []
        return [span for span in spans if len(span) == 1 or span in self.learned or _is_swappable(span)]

    def get_word_rules(self, word: str) -> list[Rule]:
        """The attested words that an unattested `word` may be a typo of."""
        if word in self.words or len(word) < _MIN_WORD_LENGTH or not all(map(is_letter, word)):
            return []
        rules = []
        for neighbor in self.words.find_neighbors(word):
            is_specific = len(neighbor) <= len(word) and sorted(neighbor) != sorted(word.lower())
            cased = neighbor.upper() if word.isupper() else neighbor.capitalize() if word[0].isupper() else neighbor
            rules.append(Rule(cased, math.log(self.rate / len(self.letters) ** is_specific)))
        return rules

    def get_rules(self, written: str) -> list[Rule]:
        rules, common = list(self.learned.get(written, ())), math.log(self.rate)
        specific = common - math.log(max(1, len(self.letters)))
        if len(written) > 1:
            return rules + [Rule(written[::-1], common)] * _is_swappable(written)
        rules += [Rule(letter + written, common) for letter in self.letters]
        if written == " ":
            rules.append(Rule("", common + math.log(_EXTRA_SPACE_SHARE)))
        elif is_letter(written) or written.isdigit():
            base = strip_marks(written)
            rules += [Rule(" " + written, common), Rule("", specific)]
            # A letter with the wrong marks is as likely as a missing letter.
            rules += [
                Rule(c, common if base and strip_marks(c) == base else specific) for c in self.letters if c != written
            ]
        return rules


def _is_swappable(span: str) -> bool:
    return len(span) == len(set(span)) == 2 and all(map(is_letter, span))
