"""Clean lines to symbol ids, in bounded memory however long a line is."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from .lines import batch_lines, clean_line
lazy from ..model import ZslmTokenizer

_CHUNK = re.compile(r".{1,4096}\S{0,64}", re.DOTALL)  # ends between words, so no letter is parted from its marks
_CHUNKS_PER_BATCH = 64


def encode_text(tokenizer: ZslmTokenizer, text: str) -> Iterator[np.ndarray]:
    chunks = _CHUNK.findall(text)
    for start in range(0, len(chunks), _CHUNKS_PER_BATCH):
        # The backend, as the wrapper's own call sets padding and truncation on state that threads share.
        encoded = tokenizer.backend_tokenizer.encode_batch_fast(
            chunks[start : start + _CHUNKS_PER_BATCH], add_special_tokens=False
        )
        yield np.fromiter(chain.from_iterable(piece.ids for piece in encoded), np.int16)


def encode_lines(tokenizer: ZslmTokenizer, lines: Iterable[str]) -> np.ndarray:
    """Each line's symbols, then a line end."""
    blocks = (encode_text(tokenizer, "\n".join(batch) + "\n") for batch in batch_lines(lines, 1 << 18))
    return np.concatenate([np.zeros(0, np.int16), *chain.from_iterable(blocks)])


def decode_lines(tokenizer: ZslmTokenizer, symbols: np.ndarray) -> list[str]:
    """The inverse of `encode_lines`."""
    decode = tokenizer.backend_tokenizer.decode
    lines = (clean_line(decode(line[:-1].tolist(), skip_special_tokens=False)) for line in split_lines(symbols))
    return list(filter(None, lines))


def split_lines(symbols: np.ndarray) -> list[np.ndarray]:
    """Views of the lines in `encode_lines`' result, each with its end, which is symbol 0."""
    return np.split(symbols, np.flatnonzero(symbols == 0) + 1)[:-1]


def sum_bits_by_character(tokenizer: ZslmTokenizer, lines: list[str], bits: list[np.ndarray]) -> Iterator[np.ndarray]:
    """From the bits of each line's symbols to those of its characters, the line's end last."""
    characters = list({*"".join(lines), "\n"})
    encoded = tokenizer.backend_tokenizer.encode_batch_fast(characters, add_special_tokens=False)
    sizes = {character: len(symbols.ids) for character, symbols in zip(characters, encoded, strict=True)}
    for line, line_bits in zip(lines, bits, strict=True):
        starts = np.fromiter(chain([0], map(sizes.__getitem__, line)), np.int64).cumsum()
        yield np.add.reduceat(line_bits, starts)
