"""What every reader yields, and how one of a file's columns, tiers or markers is selected."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from .errors import ZslmError
from .lines import clean_line

logger = logging.getLogger(__name__)
DEFAULT_COLUMN = "text"
_MAX_LISTED = 20
_SAMPLE_LENGTH = 40


class Record(NamedTuple):
    number: int
    value: str
    raw: str


type Columns = Mapping[str, Sequence[Record]]


class UnsupportedFileError(ZslmError):
    """The file holds no text that can be read. In a directory, it is skipped."""


def make_records(values: Iterable[str]) -> list[Record]:
    return [make_record(number, value) for number, value in enumerate(values, 1)]


def make_record(number: int, value: str) -> Record:
    return Record(number, value, clean_line(value) + "\n")


def match_names(names: Iterable[str], column: str | None) -> list[int]:
    """The indices of the names that equal `column`, or failing that, that equal it but for case."""
    expected, cleaned = clean_line(column or DEFAULT_COLUMN).removeprefix("\\"), list(map(clean_line, names))
    exact = [index for index, name in enumerate(cleaned) if name == expected]
    return exact or [index for index, name in enumerate(cleaned) if name.casefold() == expected.casefold()]


def select_column(source: str, names: Sequence[str], column: str | None, samples: Sequence[str] = ()) -> int:
    """The index of `column`, a name or a number from 1. By default it is `text`, or the only one with a sample."""
    found = match_names(names, column)
    if len(found) > 1:
        raise ZslmError(f"{source} has several columns called {names[found[0]]!r}: pass its number as --column")
    if not found and column and column.isdecimal() and 1 <= int(column) <= len(names):
        found = [int(column) - 1]
    with_text = [index for index, sample in enumerate(samples) if sample]
    if found:
        return found[0]
    if column is None and len(with_text) == 1:
        logger.info("reading column %s of %s, the only one with text", names[with_text[0]] or with_text[0] + 1, source)
        return with_text[0]
    listed = [
        f"{index + 1} {name[:_SAMPLE_LENGTH]!r}".removesuffix(" ''") + f" ({sample[:_SAMPLE_LENGTH]})" * bool(sample)
        for index, (name, sample) in enumerate(zip(names[:_MAX_LISTED], [*samples, *[""] * len(names)], strict=False))
    ]
    problem = f"has no column {column!r}" if column else "has several columns, tiers or markers"
    raise ZslmError(f"{source} {problem}: pass --column with the name or number of one of: {'; '.join(listed)}")


def select_records(source: str, columns: Columns, column: str | None) -> Sequence[Record]:
    samples = [next(filter(None, (clean_line(record.value) for record in each)), "") for each in columns.values()]
    matching = [
        records for name, records in columns.items() if "*" in (column or "") and fnmatchcase(name, column or "")
    ]
    if matching:  # such as the tiers of several speakers
        return [record for records in matching for record in records]
    return list(columns.values())[select_column(source, list(columns), column, samples)] if any(samples) else ()


def check_cell(source: str, number: int, value: Any) -> str:
    """The text of a typed cell. A missing value is an empty line."""
    if not isinstance(value, str):
        if value is None or str(value) in ("nan", "<NA>"):
            return ""
        raise ZslmError(f"line {number} of {source} holds {type(value).__name__}, not text")
    if "\0" in value:
        raise ZslmError(f"{source} has NUL characters in line {number}: remove them")
    if surrogate := re.search("[\ud800-\udfff]", value):
        raise ZslmError(
            f"line {number} of {source} holds a lone surrogate, U+{ord(surrogate[0]):X}: a character was truncated, "
            "or decoded with the wrong encoding"
        )
    return value
