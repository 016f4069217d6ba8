"""The base vocabulary. It is read off the Unicode charts, so it owes nothing to any corpus."""

import string
import unicodedata
from collections.abc import Sequence
from enum import IntEnum

import torch
from torch import Tensor

LINE_END = "\n"
PAD = "<pad>"
LINE_END_ID = 0
PAD_ID = 1

# Text is decomposed (NFD), so only letters that are not a base plus a mark need a place here.
EXTRA_VOWELS = "æøœəǝɛɔɨʉɩɪʊʌɑɤɯı"
EXTRA_CONSONANTS = "ßðþđħłŋŧɓɗɖƒɣɦƙɲƥʃƭʈʋƴʒɠɬɽʔʕꞌǀǁǂǃʰʷⁿ"
MARKS = (
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u0309\u030a\u030b\u030c\u030d\u030f\u0311\u0313"  # above
    "\u031b\u0323\u0324\u0325\u0326\u0327\u0328\u032d\u032e\u0330\u0331\u0332"  # attached or below
)
JOINERS = "'-’‘ʼʻ‐`´ˈːˉˊˋ"
EXTRA_PUNCTUATION = "“”„‚«»‹›–—―…¡¿·°§€£•\ufffd"
VOWELS = "aeiouy" + EXTRA_VOWELS
# Spelled out, because new versions of Unicode give old letters capitals, which would renumber the symbols.
_EXTRA_LETTERS = "æÆøØœŒəƏǝƎɛƐɔƆɨƗʉɄɩƖɪꞮʊƱʌɅɑⱭɤɯƜıßðÐþÞđĐħĦłŁŋŊŧŦɓƁɗƊɖƉƒƑɣƔɦꞪƙƘɲƝƥƤʃƩƭƬʈƮʋƲƴƳʒƷɠƓɬꞭɽⱤʔʕꞌꞋǀǁǂǃʰʷⁿ"

_ASCII = [chr(point) for point in range(0x20, 0x7F)]
_CHARACTERS = [*_ASCII, *_EXTRA_LETTERS, *MARKS, *JOINERS, *EXTRA_PUNCTUATION]
# Any other character is spelled in UTF-8. These are the bytes that such a spelling can hold.
_BYTES = [*range(0x0A), *range(0x0B, 0x20), *range(0x7F, 0xC0), *range(0xC2, 0xF5)]
BASE_SYMBOLS = tuple(dict.fromkeys([LINE_END, PAD, *_CHARACTERS, *(f"<0x{byte:02X}>" for byte in _BYTES)]))


class Kind(IntEnum):
    """What a symbol does in any language. The kinds up to PUNCTUATION end a word."""

    LINE_END = 0
    SPACE = 1
    PUNCTUATION = 2
    JOINER = 3
    DIGIT = 4
    MARK = 5
    LEAD_BYTE = 6
    TRAIL_BYTE = 7
    VOWEL = 8
    CONSONANT = 9
    CAPITAL = 10


def get_kind(symbol: str) -> Kind:
    if symbol in (LINE_END, PAD):
        return Kind.LINE_END
    if len(symbol) > 1:
        return Kind.TRAIL_BYTE if "<0x80>" <= symbol <= "<0xBF>" else Kind.LEAD_BYTE
    category = unicodedata.category(symbol)
    if symbol in JOINERS or category == "Cf" or symbol == "\u202f":
        return Kind.JOINER
    if category == "Lu":
        return Kind.CAPITAL
    if category[0] == "L":
        return Kind.VOWEL if symbol in VOWELS else Kind.CONSONANT
    if symbol in string.whitespace:
        return Kind.SPACE
    return {"M": Kind.MARK, "N": Kind.DIGIT}.get(category[0], Kind.PUNCTUATION)


def describe(symbols: Sequence[str]) -> list[tuple[int, int]]:
    """For each symbol, the id of its lower-case form and its kind."""
    ids = {symbol: index for index, symbol in enumerate(symbols)}
    return [(ids.get(symbol.lower(), index), get_kind(symbol)) for index, symbol in enumerate(symbols)]


def describe_characters(symbols: Sequence[str]) -> list[tuple[int, bool]]:
    """For each symbol, the id of its lower-case form and whether it extends the preceding character."""
    return [
        (lower, kind == Kind.TRAIL_BYTE or "\u0300" <= symbol < "\u0370")
        for symbol, (lower, kind) in zip(symbols, describe(symbols), strict=True)
    ]


def resize_traits(traits: Tensor, size: int, default: int = Kind.CONSONANT.value) -> Tensor:
    """Truncate a table from `describe` or `describe_characters`, or extend it with caseless symbols."""
    resized = torch.stack([torch.arange(size), torch.full((size,), default)], dim=1).to(traits)
    resized[: len(traits)] = traits[:size]
    return resized
