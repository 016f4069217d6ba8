"""What a model's text shows of its spelling: the letters, the characters that belong inside a word, and the words."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cache, cached_property
from itertools import groupby
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
lazy from rapidfuzz.distance import OSA
lazy from rapidfuzz.process import extract

from ..io.symbols import decode_lines
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..model.alphabet import JOINERS

ADDRESS = re.compile(r"(?<!\S)\S*?(?:://|www\.|@)\S*", re.IGNORECASE)  # a URL, an email address or a handle
_MIN_INTERNAL_SHARE = 1 / 3  # of a sign's occurrences that are between letters, for it to belong inside words
_MAX_LETTERS = 400
_REBUILD_RATIO = 8
_CACHE: WeakKeyDictionary[nn.Module, tuple[Tensor, int, Lexicon]] = WeakKeyDictionary()


def is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"


@cache
def _is_in_words_by_default(character: str) -> bool:
    category = unicodedata.category(character)
    is_format = category == "Cf" and character != "\u200b"  # a zero-width space separates words
    return category[0] in "LMN" or category == "Sk" or is_format or character in JOINERS + "\u202f"


def split_clusters(text: str) -> list[str]:
    """Each character with the diacritics that follow it."""
    clusters: list[str] = []
    for character in text:
        if clusters and unicodedata.combining(character):
            clusters[-1] += character
        else:
            clusters.append(character)
    return clusters


def strip_marks(text: str) -> str:
    return unicodedata.normalize(
        "NFC", "".join(c for c in unicodedata.normalize("NFD", text) if not unicodedata.combining(c))
    )


def fold_word(word: str) -> str:
    return unicodedata.normalize("NFD", word.lower()).replace("ς", "σ")


class WordSet:
    """Words, compared without their case."""

    def __init__(self, words: Iterable[str] = (), folded: frozenset[str] = frozenset()) -> None:
        self.folded = folded.union(map(fold_word, words))

    def __contains__(self, word: str) -> bool:
        return fold_word(word) in self.folded

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.folded)

    @cached_property
    def _by_length(self) -> dict[int, list[str]]:
        composed = sorted((unicodedata.normalize("NFC", word) for word in self._sorted), key=len)
        return {length: list(words) for length, words in groupby(composed, len)}

    def find_neighbors(self, word: str) -> list[str]:
        """The lower-case words that differ from `word` by one wrong, missing, extra or swapped character."""
        lists = (self._by_length.get(len(word) + change, []) for change in (-1, 0, 1))
        return [
            found
            for words in lists
            for found, _, _ in extract(word.lower(), words, scorer=OSA.distance, score_cutoff=1, limit=None)
        ]

    def get_next_characters(self, prefix: str) -> Iterator[str]:
        """The folded characters that follow `prefix` in some word."""
        prefix = fold_word(prefix)
        index = bisect_left(self._sorted, prefix + "\0")
        while index < len(self._sorted) and self._sorted[index].startswith(prefix):
            yield (character := self._sorted[index][len(prefix)])
            index = bisect_left(self._sorted, prefix + character + "\U0010ffff")


class Lexicon:
    """
    Attributes:
        characters: The count of each NFC character, the space included.
        clusters: The count of each letter with its diacritics.
        variants: Those clusters, by their lower-case letter without diacritics.
    """

    def __init__(self, lines: Iterable[str]) -> None:
        tokens = Counter(token for line in lines for token in line.split(" "))
        self.characters, self.clusters, internal = Counter({" ": tokens.total()}), Counter[str](), Counter[str]()
        for count, group in groupby(tokens.most_common(), lambda pair: pair[1]):
            text = " ".join(token for token, _ in group)
            signs = (
                m[1] for m in re.finditer(r"(?<=(?:\S))([^\w\s])(?=[^\W\d])", text) if is_letter(text[m.start() - 1])
            )
            for counter, items in (
                (self.characters, text.replace(" ", "")),
                (internal, signs),
                (self.clusters, split_clusters(text)),
            ):
                counter.update({item: count * number for item, number in Counter(items).items()})
        self.clusters = Counter({cluster: count for cluster, count in self.clusters.items() if is_letter(cluster[0])})
        # A sign that is more frequent than the space, like the Ethiopic wordspace, does the space's job.
        self.internal_signs = {
            sign
            for sign, count in internal.items()
            if _MIN_INTERNAL_SHARE * self.characters[sign] <= count < self.characters[" "] and sign != "\u200b"
        }
        self.words = WordSet(word for token in tokens for word in self.split_words(token))
        self.variants: dict[str, list[str]] = defaultdict(list)
        for cluster, _ in self.clusters.most_common():
            self.variants[strip_marks(cluster).lower()].append(cluster)

    @cached_property
    def letters(self) -> list[str]:
        """The most frequent first."""
        return [character for character, _ in self.characters.most_common() if is_letter(character)][:_MAX_LETTERS]

    def is_in_words(self, character: str) -> bool:
        return _is_in_words_by_default(character) or character in self.internal_signs

    def split_words(self, text: str) -> list[str]:
        return ["".join(run) for is_word, run in groupby(text, self.is_in_words) if is_word]

    def find_word_start(self, text: str, end: int) -> int:
        while end and self.is_in_words(text[end - 1]):
            end -= 1
        return end

    def find_word_end(self, text: str, start: int) -> int:
        while start < len(text) and self.is_in_words(text[start]):
            start += 1
        return start

    def get_marked_forms(self, cluster: str) -> list[str]:
        """The attested forms of a letter that have its diacritics and more, in its case."""
        marks, base = set(unicodedata.normalize("NFD", cluster)[1:]), strip_marks(cluster)
        suffixes = dict.fromkeys(unicodedata.normalize("NFD", form)[1:] for form in self.variants.get(base.lower(), ()))
        return [unicodedata.normalize("NFC", base + suffix) for suffix in suffixes if set(suffix) > marks]


def get_lexicon(model: ZslmForCausalLM, tokenizer: ZslmTokenizer) -> Lexicon:
    """The lexicon of the model's memory. A few new lines only add their words, so that learning a line stays fast."""
    symbols = model.memory.symbols
    known, built_size, lexicon = _CACHE.get(model.memory) or (symbols[:0], 0, Lexicon(()))
    if known is not symbols:
        shared = min(len(known), len(symbols))
        is_extension = shared == len(known) and torch.equal(known.cpu(), symbols[:shared].cpu())
        if is_extension and _REBUILD_RATIO * (len(symbols) - built_size) < built_size:
            lines, lexicon = decode_lines(tokenizer, symbols[shared:].numpy(force=True)), copy(lexicon)
            lexicon.words = WordSet(lexicon.split_words(" ".join(lines)), lexicon.words.folded)
        else:
            built_size, lexicon = len(symbols), Lexicon(decode_lines(tokenizer, symbols.numpy(force=True)))
        _CACHE[model.memory] = symbols, built_size, lexicon
    return lexicon
