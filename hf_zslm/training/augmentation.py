"""Random orthographies and styles. They force the model to infer a text's spelling from its memory."""

import random
import unicodedata
from collections import defaultdict

import numpy as np

from ..model.alphabet import LINE_END_ID, describe_characters
from ..model.vocabulary import UNIVERSAL_SYMBOLS
from .symbol_features import load_symbol_features

SpellingRules = dict[int, list[int]]  # from a letter's id to the ids that replace it
_MAX_REPLACEMENT_LENGTH = 4
_MAX_SPELLING_RULES = 12
# Code point ranges of scripts that the vocabulary encodes as bytes.
_BYTE_SCRIPTS = [(0x700, 0x7C0), (0x1380, 0x1C80), (0x1380, 0x1C80), (0xA000, 0xAB00), (0x10400, 0x1E900)]


class Augmenter:
    def __init__(self) -> None:
        symbols = UNIVERSAL_SYMBOLS
        _, self.scripts, self.is_vowel = load_symbol_features()
        self.ids = {symbol: index for index, symbol in enumerate(symbols)}
        self.lowercase_ids, is_continuation = np.array(describe_characters(symbols)).T
        self.uppercase_ids = {int(lower): index for index, lower in enumerate(self.lowercase_ids) if lower != index}
        categories = [unicodedata.category(symbol) if len(symbol) == 1 else "" for symbol in symbols]
        self.is_letter = np.isin(categories, ["Ll", "Lo", "Lm", "Mc", "Mn"]) & (is_continuation == 0)
        self.punctuation = [i for i, name in enumerate(categories) if name[:1] == "P" and symbols[i] not in "'-’"]
        self.marks = [index for index, symbol in enumerate(symbols) if "\u0300" <= symbol < "\u0370"]
        self.modifiers = [self.ids[symbol] for symbol in "'’ʼ:ʔ-ꞌʻː+`h"]
        self.alphabets: dict[str, list[int]] = defaultdict(list)
        for index in np.flatnonzero(self.is_letter).tolist():
            self.alphabets[self.scripts[index]].append(index)
        self.large_alphabets = [letters for letters in self.alphabets.values() if len(letters) >= 30]

    def _sample_letter_changes(self, letters: list[int], counts: np.ndarray, rng: random.Random) -> SpellingRules:
        """Swap a few letters, or replace them with unused letters or digraphs."""
        rules = {letter: [letter] for letter in letters}
        for letter in rng.choices(letters, (counts[letters] ** 0.5).tolist(), k=rng.randint(1, _MAX_SPELLING_RULES)):
            same_class, kind = [i for i in letters if self.is_vowel[i] == self.is_vowel[letter]], rng.random()
            if kind < 0.55:
                other = rng.choice(same_class)
                rules[letter], rules[other] = rules[other], rules[letter]
            elif kind < 0.8 or self.scripts[letter] not in ("LATIN", "CYRILLIC"):
                alphabet = self.alphabets[self.scripts[letter]]
                unused = [i for i in alphabet if self.is_vowel[i] == self.is_vowel[letter] and not counts[i]]
                rules[letter] = [rng.choice(unused or [letter])]
            else:
                suffix = rng.choice(rng.choice([self.marks, self.marks[:5], self.modifiers, same_class]))
                rules[letter] = [rng.choice([rules[letter][0], rng.choice(same_class)]), suffix]
        return rules

    def sample_spelling_rules(self, letters: list[int], counts: np.ndarray, rng: random.Random) -> SpellingRules:
        kind = rng.random()
        if kind < 0.68:
            return self._sample_letter_changes(letters, counts, rng)
        if kind < 0.78:  # Permute the vowels and the consonants.
            groups = [[i for i in letters if self.is_vowel[i] == is_vowel] for is_vowel in (True, False)]
            return {a: [b] for group in groups for a, b in zip(group, rng.sample(group, len(group)), strict=True)}
        if kind < 0.88:  # Map to another script of the vocabulary.
            alphabet = rng.choice(self.large_alphabets)
            shuffled = rng.sample(alphabet, len(alphabet))
            return {letter: [shuffled[index % len(shuffled)]] for index, letter in enumerate(letters)}
        start = rng.randrange(*rng.choice(_BYTE_SCRIPTS))
        offsets = rng.sample(range(int(len(letters) * rng.uniform(1, 2))), len(letters))
        return {
            letter: [self.ids[f"<0x{byte:02X}>"] for byte in chr(start + offset).encode()]
            for letter, offset in zip(letters, offsets, strict=True)
        }

    def augment(self, ids: np.ndarray, altered_share: float, rng: random.Random) -> tuple[np.ndarray, bool]:
        """Apply a random style and, with probability `altered_share`, spelling rules. Also return whether it did."""
        table = np.full((len(self.ids), _MAX_REPLACEMENT_LENGTH), -1, np.int16)
        table[:, 0] = np.arange(len(table))
        counts = np.bincount(self.lowercase_ids[ids], minlength=len(table)) * self.is_letter
        letters = np.flatnonzero(counts).tolist()
        is_altered = len(letters) > 8 and rng.random() < altered_share
        for letter, replacement in (self.sample_spelling_rules(letters, counts, rng) if is_altered else {}).items():
            table[letter] = (replacement + [-1] * _MAX_REPLACEMENT_LENGTH)[:_MAX_REPLACEMENT_LENGTH]
            if (capital := self.uppercase_ids.get(letter)) is not None:
                table[capital] = table[letter]
                table[capital, 0] = self.uppercase_ids.get(replacement[0], replacement[0])
        style = rng.random()
        if style < 0.08:
            ids = self.lowercase_ids[ids]
        if 0.03 < style < 0.1:
            table[self.punctuation] = -1
        ids = table[ids].ravel()
        ids = ids[ids >= 0]
        if rng.random() < 0.05:  # Short lines, as in word lists and messages.
            spaces, share = np.flatnonzero(ids == self.ids[" "]), rng.random() ** 2
            ids[spaces[np.random.default_rng(rng.getrandbits(64)).random(len(spaces)) < share]] = LINE_END_ID
        return ids, is_altered
