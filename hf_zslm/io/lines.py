"""What a line is, and how long."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from .errors import ZslmError

MAX_LINE_LENGTH = 20_000_000  # characters
MAX_TEXT_LENGTH = 50_000_000  # characters to learn from, all of which the model keeps
LINE_SEPARATORS = "\u2028\u2029\x85\x0b"  # besides CR and LF
# White space within a line. Before a Mongolian letter, U+202F joins a suffix to its word.
SPACE = r"(?:[^\S\n\u202f]|\u202f(?![\u1800-\u18af]))"
SOFT_HYPHEN = "\xad"


def normalize_line(text: str) -> str:
    """The benchmarks' form of a line: white space collapsed to single spaces, in NFC."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def clean_line(text: str) -> str:
    """`normalize_line` for users' text, less soft hyphens. Case, punctuation and diacritics are spelling, and stay."""
    text = text.replace(SOFT_HYPHEN, "")
    if "\u202f" not in text:
        return normalize_line(text)
    return unicodedata.normalize("NFC", re.sub(rf"(?:{SPACE}|\n)+", " ", text).strip())


def count_characters(lines: Iterable[str]) -> int:
    """The divisor of bits per character: each clean line's code points, and its end."""
    return sum(len(line) + 1 for line in lines)


def batch_lines(lines: Iterable[str], characters: int) -> Iterator[list[str]]:
    """Runs of lines, each ending with the line that fills it."""
    batch: list[str] = []
    size = 0
    for line in lines:
        batch.append(line)
        size += len(line) + 1
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def limit_text_size(lines: Iterable[str]) -> Iterator[str]:
    total = 0
    for line in lines:
        total += len(line) + 1
        if total > MAX_TEXT_LENGTH:
            raise ZslmError(
                f"the text is over the limit of {MAX_TEXT_LENGTH:,} characters to learn from: use a part of it"
            )
        yield line


def escape_controls(text: str) -> str:
    """Control characters and direction overrides spelled out, so that text cannot steer a terminal or a page."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)
