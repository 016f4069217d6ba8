"""Keystrokes saved by three suggestions, against a word list that tolerates the same typing errors."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import takewhile

from hf_zslm import LanguageModel
from hf_zslm.tasks.lexicon import Lexicon, split_clusters, strip_marks

from . import Case

WORD_COUNT = 30
type Suggest = Callable[[str, str], list[str]]  # from the text before a word, and the keys typed of it


class WordList:
    """The most frequent words that begin as typed, then those that differ in case or marks, then in one letter."""

    def __init__(self, weights: dict[str, float]) -> None:
        self.words = [(word, strip_marks(word).lower()) for word in sorted(weights, key=lambda word: -weights[word])]
        self.offered: set[str] = set()

    def __call__(self, context: str, typed: str) -> list[str]:
        self.offered, folded = self.offered if typed else set(), strip_marks(typed).lower()

        def iterate_matches() -> Iterator[str]:
            for word, key in self.words:
                if key.startswith(folded) and (typed == strip_marks(typed) or word.lower().startswith(typed.lower())):
                    yield word[0].upper() + word[1:] if typed[:1].isupper() else word
            for word, key in self.words:
                if len(key) >= len(folded) and sum(map(str.__ne__, key, folded, strict=False)) <= 1:
                    yield word

        found: dict[str, None] = {}
        for word in takewhile(lambda _: len(found) < 3, iterate_matches()):
            if word not in self.offered:
                found[word] = None
        self.offered.update(found)
        return list(found)


def compute_saving(lexicon: Lexicon, lines: list[str], word_count: int, suggest: Suggest, mode: str = "exact") -> float:
    """In percent. A suggestion costs one key, and brings its space. A word that is never offered costs all its keys."""
    rng, saved, length, count = random.Random(0), 0, 0, 0
    for line in lines:
        end = 0
        for word in lexicon.split_words(line)[: word_count - count]:
            start, keys = line.index(word, end), list(word)
            if mode == "unmarked":
                keys = [
                    key
                    for cluster in split_clusters(word)
                    for key in [strip_marks(cluster), *[""] * (len(cluster) - 1)]
                ]
            elif mode == "wrong_key" and len(word) > 3:
                keys[1] = rng.choice([letter for letter in lexicon.letters[:25] if letter != keys[1]])
            has_space = line[start + len(word) :][:1] == " "
            offered = (
                index for index, key in enumerate(keys) if key and word in suggest(line[:start], "".join(keys[:index]))
            )
            if (index := next(offered, None)) is not None:
                saved += len(word) + has_space - index - 1
            length, end, count = length + start + len(word) - end, start + len(word), count + 1
    return 100 * saved / length


def count_words(lexicon: Lexicon, lines: list[str]) -> dict[str, float]:
    return dict(Counter(word for line in lines for word in lexicon.split_words(line)))


def make_suggester(lm: LanguageModel) -> Suggest:
    session = lm.session(learn=False)

    def suggest(context: str, typed: str) -> list[str]:
        while not (context + typed).startswith(session.text):
            session.backspace()
        session.type((context + typed)[len(session.text) :])
        return [word.text for word in session.words(3)]

    return suggest


def measure_completion(case: Case) -> dict[str, float]:
    lexicon = Lexicon(case.support)
    systems: dict[str, Suggest] = {
        "": make_suggester(case.lm),
        "_baseline": WordList(count_words(lexicon, case.support)),
    }
    return {
        mode + suffix: compute_saving(lexicon, case.test[10 * index :], WORD_COUNT, suggest, mode)
        for index, mode in enumerate(("exact", "unmarked", "wrong_key"))
        for suffix, suggest in systems.items()
    }
