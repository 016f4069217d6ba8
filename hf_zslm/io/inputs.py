"""Whatever a Python caller passes as text, as clean lines."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .errors import ZslmError
from .lines import LINE_SEPARATORS, MAX_LINE_LENGTH, clean_line
from .reading import read_lines
from .records import check_cell, select_column

# A string of lines, a path, any iterable of lines, or a table: a `datasets.Dataset`, a data frame or an Arrow table.
Text = str | os.PathLike | Iterable[Any]
_FILE_NAME = re.compile(
    r"[^\n]{1,255}\.(txt|csv|tsv|jsonl|parquet|gz|eaf|flextext|textgrid|conllu|u?sfm|usx|srt|vtt|docx|xlsx?|ods)",
    re.IGNORECASE,
)


def validate_text(text: str, number: int = 1) -> str:
    if len(text) > MAX_LINE_LENGTH:
        raise ZslmError(f"a line is over the limit of {MAX_LINE_LENGTH:,} characters")
    return check_cell("the input", number, text)


def iterate_lines(text: Text, column: str | None = None, encoding: str | None = None) -> Iterator[str]:
    """One clean line for each line or item of `text`, blank ones too. `encoding` applies to files."""
    if isinstance(text, os.PathLike):
        return (line.text for line in read_lines([Path(text)], None if column is None else str(column), encoding))
    return (clean_line(line.lstrip("\ufeff")) for line in iterate_raw_lines(text, column))


def iterate_raw_lines(text: Text, column: str | None = None, encoding: str | None = None) -> Iterator[str]:
    """As `iterate_lines`, but each as it was written, without its line break."""
    column = None if column is None else str(column)
    if isinstance(text, os.PathLike):
        return (line.split_original()[0] for line in read_lines([Path(text)], column, encoding))
    if isinstance(text, Mapping):
        raise ZslmError(f"pass one split or column, not the whole mapping of {', '.join(map(str, text))}")
    if isinstance(text, str):
        if _FILE_NAME.fullmatch(text):
            raise ZslmError(f"{text!r} looks like a file's name: pass Path({text!r}), or a list if it is the text")
        text = io.StringIO(re.sub(f"[{LINE_SEPARATORS}]", "\n", text), newline=None)
        text = (line.removesuffix("\n") for line in text)
    return (_read_item(number, item, column) for number, item in enumerate(_select_items(text, column), 1))


def _select_items(table: Any, column: str | None) -> Iterable[Any]:
    if names := list(getattr(table, "column_names", None) or getattr(table, "columns", ())):
        table = table[
            names[select_column("the table", list(map(str, names)), column, ["?"] if len(names) == 1 else ())]
        ]
    return table.to_pylist() if hasattr(table, "to_pylist") else table


def _read_item(number: int, item: Any, column: str | None) -> str:
    if isinstance(item, Mapping):
        item = list(item.values())[select_column("the table", list(map(str, item)), column)]
    return validate_text(check_cell("the input", number, item), number)


def iterate_nonempty_lines(text: Text, column: str | None = None, encoding: str | None = None) -> Iterator[str]:
    return filter(None, iterate_lines(text, column, encoding))
