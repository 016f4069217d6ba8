"""The one reader behind every command. It detects a file's format and encoding, and yields clean lines."""

import codecs
import gzip
import io
import logging
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

lazy import chardet

from . import annotations, documents, tables
from .errors import ZslmError
from .lines import LINE_SEPARATORS, MAX_LINE_LENGTH, clean_line
from .records import Columns, Record, UnsupportedFileError, select_records
from .sources import list_files

logger = logging.getLogger(__name__)
_HEAD_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 500_000_000  # of a format that is parsed whole, after decompression
_MIN_CONFIDENCE = 0.9

# Suffixes, and a pattern for the start of the file, for one that has another suffix.
_FORMATS = {
    "ELAN": (".eaf", rb"(?s)(<\?xml.{0,300})?<ANNOTATION_DOCUMENT"),
    "FLEx": (".flextext", rb"(?s)<.{0,500}<interlinear-text"),
    "USX": (".usx", rb"(?s)(<\?xml.{0,100})?<usx "),
    "TextGrid": (".textgrid", rb'File type = "ooTextFile'),
    "CoNLL-U": (".conllu", rb"(#.*[\r\n]+)*1(-\d+)?(\t[^\t\r\n]*){9}[\r\n]"),
    "subtitle": (".srt .vtt .ass .ssa", rb"WEBVTT|\[Script Info\]|\d+\s+\d+:\d\d:\d\d[,.]\d+ +-->"),
    "USFM": (".usfm .ptx", rb"(?s)(?=\\(?!_sh))(.*\\v \d|\\id \w{3}\b.*[\r\n]\\(mt\d?|ip|toc1) )"),
    "Toolbox": (".sfm .tbt", rb"(?s)\\\w+\s.*[\r\n]\\\w"),
    "Word": (".docx", rb"(?s)PK\x03\x04.*word/"),
    "spreadsheet": (".xlsx .xlsm .xlsb .xls .ods", rb"(?s)PK\x03\x04.*(xl/|opendocument\.spreadsheet)"),
}
_BINARY_READERS: dict[str, Callable[[bytes], Columns]] = {
    "ELAN": annotations.read_elan,
    "FLEx": annotations.read_flextext,
    "USX": documents.read_usx,
}
_TEXT_READERS: dict[str, Callable[[str], Columns]] = {
    "TextGrid": annotations.read_textgrid,
    "CoNLL-U": annotations.read_conllu,
    "subtitle": documents.read_subtitles,
    "USFM": documents.read_usfm,
    "Toolbox": annotations.read_toolbox,
}
# Formats whose markup must never be learned as if it were the language: suffixes, first bytes, and the remedy.
_UNSUPPORTED = {
    "a PDF file": (".pdf", rb"%PDF-", "copy its text into a plain text file, or run pdftotext"),
    "an older Word or office document": (".doc .odt .rtf", rb"\xd0\xcf\x11\xe0|\{\\rtf", "save it as .docx"),
    "an archive": (".zip .tar .tgz .xz .bz2 .7z", rb"PK\x03\x04", "unpack it"),
    "an XML or HTML file": (
        ".xml .html .htm .lift .svg",
        rb"(?i)<\?xml |<!doctype html|<html",
        "export its plain text",
    ),
    "a media file": (
        ".wav .mp3 .mp4 .m4a .mov .ogg .flac .png .jpg .jpeg .gif .tif .tiff",
        rb"\x89PNG|RIFF.{0,4}(WAVE|AVI|WEBP)",
        "pass its transcription",
    ),
}


class SourceLine(NamedTuple):
    source: str
    number: int  # in the user's file, from 1
    text: str  # clean; empty for a blank line or a table's header
    raw: str  # as it stood, with its line break; for a format with markup, the text alone
    encoding: str

    def split_original(self) -> tuple[str, str]:
        """The line as it was written, and its line break. Of a table's row, it is the clean text of the cell."""
        body = self.raw.rstrip("\r\n" + LINE_SEPARATORS)
        is_plain = clean_line(body.lstrip("\ufeff").rstrip("\x1a")) == self.text
        return (body, self.raw[len(body) :]) if is_plain else (self.text, "\n")


def read_lines(
    sources: Iterable[str | Path], column: str | None = None, encoding: str | None = None
) -> Iterator[SourceLine]:
    """Every line of the sources, lazily. `-` is standard input. A source with no text at all is an error.

    The files of a directory are logged as they are read or skipped.
    """
    try:
        io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
    except LookupError as error:
        raise ZslmError(f"unknown encoding {encoding!r}: try utf-8, utf-16 or cp1252") from error
    for source, files in [(source, list_files(source)) for source in sources]:
        is_directory, total = files != [str(source)], 0
        for file in files:
            line_count = 0
            try:
                for line in _read_file(file, column, encoding):
                    line_count += bool(line.text)
                    yield line
            except UnsupportedFileError as error:
                if not is_directory:
                    raise
                logger.warning("skipped: %s", error)
                continue
            total += line_count
            if is_directory:
                logger.info("read %s lines from %s", f"{line_count:,}", file)
        if not total:
            raise ZslmError(f"{'standard input' if source == '-' else source} is empty: it has no text")


class _Rewound(io.RawIOBase):
    """A pipe cannot seek, so the bytes that were read to detect its format are served again from here."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self.head, self.rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        return self.head.readinto(buffer) or self.rest.readinto(buffer)  # type: ignore[attr-defined]


def _read_file(file: str, column: str | None, encoding: str | None) -> Iterator[SourceLine]:
    name = "standard input" if file == "-" else file
    suffix, number = Path(file.lower().removesuffix(".gz")).suffix, 0
    try:
        with ExitStack() as stack:
            binary: IO[bytes] = sys.stdin.buffer if file == "-" else stack.enter_context(Path(file).open("rb"))
            head = binary.read(_HEAD_BYTES)
            if head.startswith(b"\x1f\x8b"):
                binary = gzip.GzipFile(fileobj=io.BufferedReader(_Rewound(head, binary)))  # type: ignore[assignment]
                head = binary.read(_HEAD_BYTES)
            binary = io.BufferedReader(_Rewound(head, binary))
            records: Iterable[Record]
            if head.startswith(b"PAR1") and suffix == ".parquet":
                records, encoding = tables.read_parquet(file, column), "utf-8"
            elif kind := _detect_format(name, suffix, head):
                encoding = (encoding or detect_encoding(name, head)) if kind in _TEXT_READERS else "utf-8"
                records, encoding = _read_document(name, kind, binary, column, encoding), "utf-8"
            else:
                encoding = encoding or detect_encoding(name, head)
                lines = _iterate_physical_lines(name, io.TextIOWrapper(binary, encoding, newline=""))
                records = _read_text(name, suffix, lines, column)
            for number, value, raw in records:
                # Files joined end to end keep their byte order marks, and old editors end with Ctrl-Z.
                yield SourceLine(name, number, clean_line(value.lstrip("\ufeff").rstrip("\x1a")), raw, encoding)
    except UnicodeError as error:
        raise ZslmError(
            f"{name} is not valid {encoding} text somewhere after line {number}: "
            "save it as UTF-8, or name its encoding with --encoding"
        ) from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ZslmError(f"{name} is a damaged or cut-off gzip file") from error


def _detect_format(name: str, suffix: str, head: bytes) -> str | None:
    """None for plain text and for tables that are read line by line."""
    start = head[: 1 << 16].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \r\n")
    by_content = (kind for kind, (_, pattern) in _FORMATS.items() if re.match(pattern, start))
    by_suffix = (kind for kind, (suffixes, _) in _FORMATS.items() if suffix in suffixes.split())
    if start and (kind := next(chain(by_content, by_suffix), None)):
        return kind
    for kind, (suffixes, pattern, remedy) in _UNSUPPORTED.items():
        if suffix in suffixes.split() or re.match(pattern, start):
            raise UnsupportedFileError(f"{name} is {kind}, not text: {remedy}")
    return None


def detect_encoding(name: str, head: bytes) -> str:
    """Raises ZslmError if it is uncertain. `head` may end inside a character."""
    if b"\0" not in head and _is_utf8(head):
        return "utf-8-sig" if head.startswith(codecs.BOM_UTF8) else "utf-8"
    guess = chardet.detect(head, max_bytes=_HEAD_BYTES, prefer_superset=True)
    encoding = guess["encoding"]
    if encoding is None:
        raise UnsupportedFileError(f"{name} is not text: if it is, name its encoding with --encoding")
    if guess["confidence"] < _MIN_CONFIDENCE and not (encoding == "utf-8" and _is_utf8(head)):
        line = next((line for line in head.decode(encoding, "replace").splitlines() if not line.isascii()), "")
        raise ZslmError(
            f"{name} is not UTF-8, and its encoding is uncertain. As {encoding}, a line reads “{line[:100]}”. "
            f"If that is right, pass --encoding {encoding}; if not, name the right one, or save the file as UTF-8"
        )
    return encoding


def _is_utf8(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head, final=len(head) < _HEAD_BYTES)
    except UnicodeDecodeError:
        return False
    return True


def _read_document(name: str, kind: str, binary: IO[bytes], column: str | None, encoding: str) -> Iterable[Record]:
    content = b"".join(islice(iter(lambda: binary.read(_HEAD_BYTES), b""), MAX_DOCUMENT_BYTES // _HEAD_BYTES + 1))
    text = content.decode(encoding).lstrip("\ufeff").rstrip("\x1a") if kind in _TEXT_READERS else ""
    try:
        members = zipfile.ZipFile(io.BytesIO(content)).infolist() if content.startswith(b"PK") else []
        if max(len(content), sum(member.file_size for member in members)) > MAX_DOCUMENT_BYTES:
            raise ZslmError(f"{name} is over the limit of {MAX_DOCUMENT_BYTES:,} bytes for {kind} files: split it")
        if kind == "Word":
            return documents.read_word(name, content, column)
        if kind == "spreadsheet":
            return tables.read_spreadsheet(name, content, column)
        is_binary = kind in _BINARY_READERS
        columns = _BINARY_READERS[kind](content) if is_binary else _TEXT_READERS[kind](re.sub(r"\r\n?", "\n", text))
    except ZslmError, ImportError, MemoryError:
        raise
    except Exception as error:  # each parser has its own exceptions, and raises built-in ones too
        raise ZslmError(f"{name} is not a valid {kind} file ({type(error).__name__}: {str(error)[:200]})") from error
    return select_records(name, columns, column if len(columns) > 1 else None)


def _iterate_physical_lines(name: str, text: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise ZslmError(f"line {number} of {name} is over the limit of {MAX_LINE_LENGTH:,} characters")
        if "\0" in line:
            raise ZslmError(f"{name} has NUL bytes in line {number}: if it is text at all, name its --encoding")
        yield line


def _read_text(name: str, suffix: str, lines: Iterator[str], column: str | None) -> Iterator[Record]:
    sample = list(islice(lines, tables.SAMPLED_LINES))
    lines = chain(sample, lines)
    if suffix in (".jsonl", ".ndjson", ".json") or re.fullmatch(r'\{\s*".*":.*\}\s*', "".join(sample[:1])):
        return tables.read_json_lines(name, lines, column)
    if column and not column.isdecimal() and annotations.is_elan_export(sample):
        return iter(select_records(name, annotations.read_elan_export(lines), column))
    if suffix in (".csv", ".tsv") or (sample and tables.is_delimited(sample, column)):
        return tables.read_delimited(name, lines, column, "," if suffix == ".csv" else "\t")
    if tables.is_word_list(sample):
        return tables.read_word_list(lines)
    separator = re.compile(f"(?<=[{LINE_SEPARATORS}])")
    return (
        Record(number, part, part) for number, line in enumerate(lines, 1) for part in separator.split(line) if part
    )
