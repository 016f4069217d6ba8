"""The likeliest words and characters for what has been typed, which may lack marks or hold a wrong key."""

import codecs
import math
import re
import unicodedata
from collections.abc import Callable, Container, Iterator
from functools import reduce
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy import ndarray

from ..model import ZslmTokenizer
from ..scoring.incremental import IncrementalScorer
from .lexicon import Lexicon, WordSet, is_letter, split_clusters
from .search import Hypothesis, Node, Search, add_log_probabilities, advance_beam

# The typing model: the probabilities of leaving out a word's marks, of the wrong case, and of a wrong or extra key.
MARKS_OMITTED, WRONG_CASE, WRONG_KEY = 0.3, 0.1, 0.03
PREFIX_WIDTH, PREFIX_MARGIN = 4, 6.0
MAX_RUN_SHARE = 0.33  # of an unfinished run's probability, that any one of its endings is assumed to get
MAX_WORD_LENGTH = 48  # symbols after the typed ones
MIN_PROBABILITY, MIN_RATIO = 1e-4, 0.01  # a suggestion is dropped if it is under both, the second relative to the best
MIN_START_PROBABILITY = 0.05  # where a word is less likely to start, as after a full stop, none is suggested
UNLISTED_WEIGHT = 0.1  # of an unattested form, if there is an imported word list
_JAMO = re.compile("[\u1100-\u11ff]")


class _Pair(NamedTuple):
    text: str
    probability: float


class Suggestion(_Pair):
    """Unpacks as `text, probability`. `attested` is whether it occurs in the model's text or in the imported list."""

    attested: bool

    def __new__(cls, text: str, probability: float, attested: bool = False) -> Self:
        self = super().__new__(cls, text, probability)
        self.attested = attested
        return self

    def to_dict(self) -> dict:
        return self._asdict() | {"attested": self.attested}


class WordOptions(NamedTuple):
    known_only: bool = False
    word_list: WordSet | None = None
    blocklist: WordSet | None = None


class SymbolTable:
    """The UTF-8 bytes of each symbol, and masks over the vocabulary."""

    def __init__(self, tokenizer: ZslmTokenizer) -> None:
        self.symbols = symbols = tokenizer.symbols
        is_byte = [bool(re.fullmatch("<0x..>", symbol)) for symbol in symbols]
        self.encodings = [
            bytes.fromhex(s[3:5]) if byte else s.encode() for s, byte in zip(symbols, is_byte, strict=True)
        ]
        self.is_byte = np.array([byte and symbol >= "<0x80>" for symbol, byte in zip(symbols, is_byte, strict=True)])
        self.is_character = np.array([len(symbol) == 1 for symbol in symbols])
        is_in_words = Lexicon(()).is_in_words
        self.is_in_words = self.is_byte | [len(symbol) == 1 and is_in_words(symbol) for symbol in symbols]
        self.is_continuation = np.array(
            ["<0x80>" <= s <= "<0xBF>" if len(s) > 1 else _continues_character(s) for s in symbols]
        )


_TABLES: WeakKeyDictionary[ZslmTokenizer, SymbolTable] = WeakKeyDictionary()


def _continues_character(character: str) -> bool:
    return unicodedata.category(character)[0] == "M" or "\u1160" <= character <= "\u11ff"


def get_symbol_table(tokenizer: ZslmTokenizer) -> SymbolTable:
    if tokenizer not in _TABLES or len(_TABLES[tokenizer].symbols) != len(tokenizer):
        _TABLES[tokenizer] = SymbolTable(tokenizer)
    return _TABLES[tokenizer]


class Completer:
    def __init__(self, scorer: IncrementalScorer, lexicon: Lexicon, options: WordOptions) -> None:
        self.scorer, self.lexicon, self.options, self.table = (
            scorer,
            lexicon,
            options,
            get_symbol_table(scorer.tokenizer),
        )
        self.word_sets = [lexicon.words, *filter(None, [options.word_list])]
        self.is_in_words = self.table.is_in_words.copy()
        self.is_in_words[[ids[0] for ids in map(scorer.encode, lexicon.internal_signs)]] = True

    def is_attested(self, word: str) -> bool:
        return any(word in words for words in self.word_sets)

    def _iterate_readings(self, key: str, is_last: bool, case_cost: float) -> Iterator[tuple[str, float, bool]]:
        """What the typed `key` may stand for: the NFD text, the log probability, and whether it has further marks."""
        swapped = unicodedata.normalize("NFD", key.swapcase())
        for cased, cost in {swapped: case_cost, key: 0.0}.items():
            yield cased, cost, False
            for form in self.lexicon.get_marked_forms(cased):
                # Marks that simply follow the last key are found by the search for the rest of the word.
                if not ((form := unicodedata.normalize("NFD", form)).startswith(cased) and is_last):
                    yield form, cost, True

    def _match_prefix(self, root: Node, typed: str) -> Search[list[Hypothesis]]:
        """The likeliest beginnings of a word that are typed as `typed`. A key is (marks omitted, wrong key used)."""
        # A keyboard shows a lone Hangul letter as a compatibility jamo.
        typed = re.sub("[\u3131-\u318e]", lambda match: unicodedata.normalize("NFKD", match[0]), typed)
        keys, encode = split_clusters(unicodedata.normalize("NFD", typed)), self.scorer.encode
        letters = [unicodedata.normalize("NFD", cluster) for cluster, _ in self.lexicon.clusters.most_common(100)]
        letters = list(dict.fromkeys(part for letter in letters for part in split_clusters(letter)))
        error_cost = math.log(WRONG_KEY / max(len(letters), 20))
        beam = [Hypothesis(0.0, root, (), (False, False), b"")]
        for index, key in enumerate(keys):
            yield [each.node for each in beam]
            readings = list(
                self._iterate_readings(
                    key, index == len(keys) - 1, 0.0 if _is_all_capitals(typed) else math.log(WRONG_CASE)
                )
            )
            extended = []
            for score, node, _, flags, data in beam:
                is_unmarked, has_error = flags
                for text, cost, adds_marks in readings:
                    cost += math.log(MARKS_OMITTED) * (adds_marks and not is_unmarked)
                    extended.append(
                        Hypothesis(
                            score + cost,
                            node,
                            encode(text),
                            (is_unmarked or adds_marks, has_error),
                            data + text.encode(),
                        )
                    )
                if not has_error and is_letter(key[0]):
                    extended += [
                        Hypothesis(score + error_cost, node, encode(text), (is_unmarked, True), data + text.encode())
                        for text in [*letters, *[""] * bool(index)]
                        if text != key
                    ]
            beam = yield from advance_beam(extended, PREFIX_WIDTH, PREFIX_MARGIN)
            if all(each.key[1] for each in beam):  # however unlikely, what was typed may be a name or a listed word
                beam += yield from advance_beam([each for each in extended if not each.key[1]], 1, PREFIX_MARGIN)
        total = reduce(add_log_probabilities, (each.score for each in beam))
        return [each._replace(score=each.score - total, key=None) for each in beam]

    def _get_known_symbols(self, data: bytes) -> list[int]:
        """The symbols that continue `data` towards a known word."""
        text, remainder = _decode_prefix(data) or ("", b"")
        following = {c for words in self.word_sets for c in words.get_next_characters(text)}
        cased = {
            form
            for c in following
            for form in (c, c.upper(), "ς" * (c == "σ"))
            if form and form.encode().startswith(remainder)
        }
        return [ids[len(remainder)] for ids in map(self.scorer.encode, cased) if len(ids) > len(remainder)]

    def _search_runs(
        self,
        beam: list[Hypothesis],
        count: int,
        get_allowed: Callable[[bytes], ndarray],
        ends: ndarray,
        is_end: Callable[[str], bool],
        finish: Callable[[str], tuple[str, float]],
    ) -> Search[list[tuple[str, float]]]:
        """Extend each hypothesis until a symbol in the mask `ends`, or a byte-encoded character that `is_end`.

        `get_allowed` masks the symbols that may follow a spelling. `finish` gives a run's final text and a weight.
        """
        found, end_weights, width = dict[str, float](), ends.astype(np.float32), count + 2

        def record(text: str, probability: float) -> None:
            text, weight = finish(unicodedata.normalize("NFC", text))
            if text and weight and probability:
                found[text] = found.get(text, 0) + weight * probability

        def get_threshold() -> float:
            """A longer run is never likelier, so one below this cannot become a suggestion."""
            best = [probability for _, probability in rank_texts(found)[:count]] or [0.0]
            return max(best[-1] * (len(found) >= count), min(MIN_PROBABILITY, MIN_RATIO * best[0]), 1e-30)

        for _ in range(MAX_WORD_LENGTH):
            yield [each.node for each in beam]
            extended = []
            for score, node, _, _, data in beam:
                probabilities = np.exp(node.state.log_probabilities) * math.exp(score)
                text, remainder = _decode_prefix(data) or ("", b"")
                if text and not remainder:
                    record(text, float(probabilities @ end_weights))
                probabilities *= get_allowed(data)
                likely = np.flatnonzero(probabilities > get_threshold())
                for symbol in likely[np.argsort(-probabilities[likely])[:width]].tolist():
                    if not (decoded := _decode_prefix(longer := data + self.table.encodings[symbol])):
                        continue
                    if text and remainder and not decoded[1] and is_end(decoded[0][-1]):
                        record(text, float(probabilities[symbol]))
                    else:
                        extended.append(Hypothesis(score, node, (symbol,), None, longer))
            beam = yield from advance_beam(extended, width, math.inf, math.log(get_threshold() / MAX_RUN_SHARE))
            if not beam:
                break
        return [pair for pair in rank_texts(found)[:count] if pair[1] >= get_threshold()]

    def complete_word(
        self, root: Node, head: str, typed: str, count: int, excluded: Container[str]
    ) -> Search[list[Suggestion]]:
        """Words that begin as `head + typed` does. `root` is the text up to and including `head`."""
        word, options, ends = head + typed, self.options, ~self.is_in_words
        if not word and np.exp(root.state.log_probabilities) @ self.is_in_words < MIN_START_PROBABILITY:
            return []

        def finish(text: str) -> tuple[str, float]:
            is_attested = self.is_attested(text)
            if _is_all_capitals(word):
                text = unicodedata.normalize("NFC", text.upper())
            elif word[:1].isupper() and text[:1].islower():
                text = unicodedata.normalize("NFC", text[0].title() + text[1:])
            is_wellformed = is_attested or (not _JAMO.search(text) and all(map(self.lexicon.is_in_words, text)))
            is_excluded = (text in excluded and text != word) or text in (options.blocklist or ())
            if is_excluded or not is_wellformed or not (word or any(map(is_letter, text))):
                return text, 0.0
            return (
                text,
                1.0 if is_attested else 0.0 if options.known_only else UNLISTED_WEIGHT if options.word_list else 1.0,
            )

        def get_known(data: bytes) -> ndarray:
            mask = np.zeros_like(ends)
            mask[self._get_known_symbols(data)] = True
            return mask

        def is_end(character: str) -> bool:
            return not self.lexicon.is_in_words(character)

        prefixes = yield from self._match_prefix(root, typed)
        beam = [each._replace(payload=unicodedata.normalize("NFD", head).encode() + each.payload) for each in prefixes]
        found: dict[str, float] = {}
        if options.known_only or options.word_list:
            found.update((yield from self._search_runs(beam, count, get_known, ends, is_end, finish)))
        if not options.known_only:
            found.update((yield from self._search_runs(beam, count, lambda _: self.is_in_words, ends, is_end, finish)))
        return [
            Suggestion(text, probability, self.is_attested(text)) for text, probability in rank_texts(found)[:count]
        ]

    def complete_character(self, root: Node, count: int) -> Search[list[Suggestion]]:
        """Characters with all their marks, and whole Hangul syllables. The end of the line is a newline."""
        inside = self.table.is_continuation
        starts = ~inside & (self.table.is_character | self.table.is_byte)

        def finish(text: str) -> tuple[str, float]:
            is_visible = text == "\n" or all(
                unicodedata.category(c)[0] != "C" or unicodedata.category(c) == "Cf" for c in text
            )
            return text, float(is_visible and not _JAMO.search(text))

        beam = [Hypothesis(0.0, root, payload=b"")]
        found = yield from self._search_runs(
            beam, count, lambda data: inside if data else starts, ~inside, lambda _: False, finish
        )
        known = self.lexicon.characters
        return [
            Suggestion(text, probability, all(c in known or c == "\n" for c in text)) for text, probability in found
        ]


def rank_texts(probabilities: dict[str, float]) -> list[tuple[str, float]]:
    return sorted(probabilities.items(), key=lambda pair: -pair[1])


def _is_all_capitals(text: str) -> bool:
    return text.isupper() and sum(map(str.isupper, text)) > 1


def _decode_prefix(data: bytes) -> tuple[str, bytes] | None:
    """The whole characters and the bytes of an unfinished one, or None if `data` cannot begin UTF-8 text."""
    try:
        text, length = codecs.utf_8_decode(data, "strict", False)
    except UnicodeDecodeError:
        return None
    return text, data[length:]
