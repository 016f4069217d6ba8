"""One column of a delimited file, a spreadsheet, JSON Lines or Parquet, with the file's own line numbers."""

import csv
import io
import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from statistics import median
from typing import Any, NamedTuple

lazy import pyarrow
lazy import pyarrow.parquet
lazy import python_calamine

from .errors import ZslmError
from .lines import MAX_LINE_LENGTH, clean_line
from .records import DEFAULT_COLUMN, Record, check_cell, make_record, match_names, select_column

logger = logging.getLogger(__name__)
type Rows = Sequence[Sequence[str]]

SAMPLED_LINES = 500  # from which a table's layout is inferred
_HEADER_WITHIN = 20  # rows: spreadsheets often have a title above the header
_NUMERIC = re.compile(r"[-+]?\d[\d\s.,:/%-]*")  # counts, ids, times and dates
_QUOTED_CELL = re.compile(r'(?<![^\t\r\n])"((?:[^"]|"")*+)"(?![^\t\r\n])')
_COUNTED_WORD = re.compile(r"\s*(?:(?P<word>[^\s\d]+?)[ ,;:]+\d+|\d+[ ,;]+(?P<last>[^\s\d]+))\s*")


class Layout(NamedTuple):
    first_row: int  # the rows before it are titles and the header
    column_index: int
    header: Sequence[str]  # empty names if the table has none


def _count_filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell.strip()))


def _get_usual_width(rows: Rows) -> int:
    """The commonest number of filled cells; of equally common ones, the greatest."""
    counts = Counter(filter(None, map(_count_filled, rows)))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _find_named_header(rows: Rows, column: str | None) -> int | None:
    """The first row that names `column` and has only titles above it. A data cell may have that value too."""
    min_width, widest_above = min(2, _get_usual_width(rows)), 0
    for index, row in enumerate(rows[:_HEADER_WITHIN]):
        width = _count_filled(row)
        is_first = index == 0 or (width > widest_above and not any(map(_is_numeric, row)))
        if is_first and width >= min_width and match_names(row, column) and not (column or "").isdecimal():
            return index
        widest_above = max(widest_above, width) if width else 0
    return None


def find_layout(source: str, rows: Rows, column: str | None) -> Layout:
    """`rows` are the first rows of a table that has some text."""
    if (named := _find_named_header(rows, column)) is not None:
        return Layout(named + 1, select_column(source, rows[named], column), rows[named])
    start = _find_named_header(rows, None)
    has_header = start is not None
    if start is None:
        start = next(index for index, row in enumerate(rows) if _count_filled(row) >= min(2, _get_usual_width(rows)))
    width = max(map(len, rows[start:])) if not has_header else len(rows[start])
    first, *body = ([*map(clean_line, row), *[""] * width][:width] for row in rows[start:])
    columns = [[row[index] for row in body if row[index]] for index in range(width)]
    is_numeric = [bool(cells) and all(map(_is_numeric, cells)) for cells in columns]
    if any(is_numeric):  # a header has a name above the numbers
        has_header |= not any(map(_is_numeric, first))
    else:  # or short names above sentences
        has_sentences = any(median(len(cell.split()) for cell in cells) > 2 for cells in columns if cells)
        has_header |= has_sentences and all(
            len(name.split()) <= 2 and not name.endswith((".", "?", "!")) for name in first
        )
    columns = (
        columns if has_header else [[*filter(None, [cell]), *cells] for cell, cells in zip(first, columns, strict=True)]
    )
    samples = [next((cell for cell in cells if not _is_numeric(cell)), "") for cells in columns]
    header = first if has_header else [""] * width
    return Layout(start + has_header, select_column(source, header, column, samples), header)


def _uses_literal_quotes(lines: list[str]) -> bool:
    """Whether quotation marks in these tab-separated lines are text, or were written by a spreadsheet."""
    text = "".join(lines)
    cells, has_quoted_header = _QUOTED_CELL.findall(text), bool(_QUOTED_CELL.search(lines[0]))
    unquoted = _QUOTED_CELL.sub("", text)
    if len(lines) == SAMPLED_LINES:  # the sample may end inside a cell
        unquoted = re.sub(r'(?<![^\t\r\n])"[^\t]*\Z', "", unquoted)
    if '"' in unquoted or any("\t" in cell and "\n" in cell for cell in cells):
        return True
    return not has_quoted_header and not (cells and all(re.search('[",;\t\r\n]', cell) for cell in cells))


def _make_reader(lines: Any, delimiter: str, sample: list[str], strict: bool = False) -> Iterator[list[str]]:
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" and _uses_literal_quotes(sample) else csv.QUOTE_MINIMAL
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)


def _parse_sample(sample: list[str], default: str, column: str | None) -> tuple[str, Rows]:
    """The delimiter that gives a header with `column` or, failing that, the most rows of one width."""
    csv.field_size_limit(MAX_LINE_LENGTH)

    def rank(parsed: tuple[str, Rows]) -> tuple:
        delimiter, rows = parsed
        width, header = _get_usual_width(rows), _find_named_header(rows, column)
        regular = sum(_count_filled(row) == width for row in rows) / max(1, sum(map(bool, map(_count_filled, rows))))
        is_table = width > 1 and regular > 0.6
        has_name = header is not None and (len(rows[header]) > 1 or delimiter == default)
        return (
            has_name and len(rows[header or 0]) > 1,
            is_table and regular > 0.9,
            has_name,
            is_table,
            delimiter == default,
            regular,
        )

    return max(((delimiter, list(_make_reader(sample, delimiter, sample))) for delimiter in "\t,;|"), key=rank)


def is_delimited(sample: list[str], column: str | None) -> bool:
    """Whether lines from a file with no telling suffix are a table."""
    rows = [line.split("\t") for line in sample if line.strip()]
    min_width = 2 if len(rows) > 1 else 4
    if _get_usual_width(rows) >= min_width and sum(_count_filled(row) > 1 for row in rows) > 0.7 * len(rows):
        return True
    return column is not None and _find_named_header(_parse_sample(sample, ",", column)[1], column) is not None


def read_delimited(source: str, lines: Iterator[str], column: str | None, default: str = ",") -> Iterator[Record]:
    sample = list(islice(lines, SAMPLED_LINES))
    delimiter, rows = _parse_sample(sample, default, column) if sample else (default, [])
    if not _get_usual_width(rows):
        return
    (first_row, index, header), consumed, number = find_layout(source, rows, column), [], 1
    has_literal_quotes = delimiter == "\t" and _uses_literal_quotes(sample)

    def record_lines() -> Iterator[str]:
        for line in chain(sample, lines):
            consumed.append(line)
            yield line

    try:
        for row, cells in enumerate(_make_reader(record_lines(), delimiter, sample, strict=True)):
            # Missing cells after ours are harmless, unless a quoted cell continues in the next line.
            required = len(header) if cells and cells[-1].startswith('"') else index + 1
            is_short = len(cells) < required and _count_filled(cells)
            if row >= first_row and (is_short or _count_filled(cells[len(header) :])):
                raise csv.Error(f"it has {len(cells)} cells, and the table {len(header)}")
            value = cells[index] if row >= first_row and index < len(cells) and cells != header else ""
            if has_literal_quotes and '""' in value and (quoted := _QUOTED_CELL.fullmatch(value)):
                value = quoted[1].replace('""', '"')
            yield Record(number, value, "".join(consumed))
            number += len(consumed)
            consumed.clear()
    except csv.Error as error:
        raise ZslmError(
            f"line {number} of {source} is not a proper row ({error}): check its quotes and line breaks"
        ) from error


def is_word_list(sample: list[str]) -> bool:
    """Whether the lines are distinct words, each with a count."""
    matches = [_COUNTED_WORD.fullmatch(line) for line in sample if line.strip()]
    return (
        len(matches) > 2 and all(matches) and len({m["word"] or m["last"] for m in matches if m}) > 0.9 * len(matches)
    )


def read_word_list(lines: Iterator[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        match = _COUNTED_WORD.fullmatch(line)
        yield Record(number, match["word"] or match["last"] if match else line, line)


def read_rows(source: str, rows: Rows, column: str | None) -> list[Record]:
    first_row, index, _ = find_layout(source, rows[:SAMPLED_LINES], column)
    return [make_record(number, "".join(row[index : index + 1])) for number, row in enumerate(rows, 1)][first_row:]


def read_spreadsheet(source: str, content: bytes, column: str | None) -> list[Record]:
    """Every sheet that has the column."""
    workbook, sheets, errors = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)), [], []
    for name in workbook.sheet_names:
        cells = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        rows = [[cell if isinstance(cell, str) else str(cell).removesuffix(".0") for cell in row] for row in cells]
        if _get_usual_width(rows[:SAMPLED_LINES]):
            is_named = _find_named_header(rows[:SAMPLED_LINES], column) is not None
            try:
                sheets.append((name, is_named, read_rows(f"sheet {name!r} of {source}", rows, column)))
            except ZslmError as error:
                errors.append((name, error))
    # Beside a sheet that names the column, any other is taken for notes.
    selected = [sheet for sheet in sheets if sheet[1]] or sheets
    if errors and not any(is_named for _, is_named, _ in sheets):
        raise errors[0][1]
    for name in sorted({sheet[0] for sheet in sheets if sheet not in selected} | {name for name, _ in errors}):
        logger.warning("skipped sheet %r of %s: it has no column %r", name, source, column or DEFAULT_COLUMN)
    return [record for _, _, records in selected for record in records]


def read_json_lines(source: str, lines: Iterator[str], column: str | None) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        value = None
        if line.strip():
            try:
                row = json.loads(line.lstrip("\ufeff"))
            except json.JSONDecodeError, RecursionError:
                row = None
            if not isinstance(row, dict):
                raise ZslmError(f"line {number} of {source} is not a JSON object: JSON Lines has one on each line")
            samples = [item.encode(errors="replace").decode() if isinstance(item, str) else "" for item in row.values()]
            key = list(row)[select_column(f"line {number} of {source}", list(row), column or DEFAULT_COLUMN, samples)]
            value = row[key]
        yield Record(number, check_cell(source, number, value), line)


def read_parquet(source: str, column: str | None) -> Iterator[Record]:
    try:
        with pyarrow.parquet.ParquetFile(source) as table:
            name = table.schema_arrow.names[select_column(source, table.schema_arrow.names, column)]
            values = chain.from_iterable(batch[name].to_pylist() for batch in table.iter_batches(4096, columns=[name]))
            for number, value in enumerate(values, 1):
                yield make_record(number, check_cell(source, number, value))
    except pyarrow.ArrowException as error:
        raise ZslmError(f"{source} is a damaged Parquet file") from error
