"""The running text of scripture, subtitles and Word documents, without notes or markup."""

import html
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

lazy import docx
lazy import pysubs2
lazy import usfmtc

from .errors import ZslmError
from .records import DEFAULT_COLUMN, Columns, Record, make_records, select_records
from .tables import read_rows

_USX_HEADING = re.compile(r"(mt|mte|ms|s|d|sp|qa|i[a-z]+)\d*")  # titles, headings and introductions
_USX_METADATA = re.compile(r"(ide|h|toca?|rem|sts|restore|usfm|mr|sr|r|cl|cp|cd|io|iot|ior)\d*")
_USX_NOT_TEXT = {"note", "figure", "book", "sidebar", "ms"}
_USX_NOT_TEXT_STYLES = {"va", "vp", "ca", "rq", "fm", "ior", "xt"}
_WORD_RUNS = ".//w:r[not(ancestor::w:txbxContent or ancestor::w:moveFrom or ancestor::w:rt)]"


def _iterate_usx_text(element: Any) -> Iterator[str | None]:
    """The element's text, with None at the start of each verse."""
    if element.tag == "verse" and element.get("number"):
        yield None
    if element.tag not in _USX_NOT_TEXT and element.get("style") not in _USX_NOT_TEXT_STYLES:
        yield " " * (element.tag in ("para", "cell", "optbreak")) + (element.text or "")
        for child in element:
            yield from _iterate_usx_text(child)
            yield child.tail or ""


def _read_scripture(root: Any) -> Columns:
    """`text` has a line for each verse, and `headings` the titles, headings and introductions."""
    verses, headings, has_verses = [""], [], root.find(".//verse") is not None
    for block in root:
        style = block.get("style") or ""
        if block.tag == "para" and _USX_METADATA.fullmatch(style):
            continue
        if block.tag == "para" and _USX_HEADING.fullmatch(style) and block.find("verse[@number]") is None:
            headings.append("".join(filter(None, _iterate_usx_text(block))))
            continue
        if not has_verses:  # front matter or a story, with a line for each paragraph
            verses.append("")
        for part in _iterate_usx_text(block):
            if part is None:
                verses.append("")
            else:
                verses[-1] += part
    return {DEFAULT_COLUMN: make_records(filter(str.strip, verses)), "headings": make_records(headings)}


def read_usfm(text: str) -> Columns:
    # The parser needs a book, and takes a short string for a file's name.
    source = text if re.search(r"^\\id ", text, re.MULTILINE) else f"\\id XXA\n{text}"
    return _read_scripture(usfmtc.USX.fromUsfm(io.StringIO(source)).getroot())


def read_usx(content: bytes) -> Columns:
    return _read_scripture(ElementTree.fromstring(content))


def read_subtitles(text: str) -> Columns:
    """A line for each cue."""
    text = (
        re.sub(r"^(NOTE|STYLE|REGION)\b.*(\n.+)*", "", text, flags=re.MULTILINE) if text.startswith("WEBVTT") else text
    )
    # Karaoke timestamps and cue identifiers, which the parser would take for cues and for text.
    text = re.sub(r"<[\d:.]+>|(?<=\n\n)[^\n]+\n(?=[\d:.,]+ +-->)", "", text)
    cues = (event.plaintext for event in pysubs2.SSAFile.from_string(text) if event.is_text)
    return {DEFAULT_COLUMN: make_records(html.unescape(re.sub(r"</?[a-z][^<>]*>", "", cue)) for cue in cues)}


def read_word(source: str, content: bytes, column: str | None) -> Sequence[Record]:
    """A line for each paragraph, with tracked changes accepted. Tables often hold glosses, so `column` selects."""
    body = docx.Document(io.BytesIO(content)).element.body

    def get_text(element: Any) -> str:
        return "".join(run.text for run in element.xpath(_WORD_RUNS))

    outside_tables = body.xpath(".//w:p[not(ancestor::w:tbl or ancestor::w:txbxContent)]")
    paragraphs = make_records(line for paragraph in outside_tables for line in get_text(paragraph).split("\n"))
    tables = [
        [[" ".join(map(get_text, cell.xpath("w:p"))) for cell in row.xpath("w:tc")] for row in table.xpath("w:tr")]
        for table in body.xpath(".//w:tbl[.//w:t]")
    ]
    if not tables or column == "paragraphs":
        return paragraphs
    if column is None and select_records(source, {DEFAULT_COLUMN: paragraphs}, None):
        first_row = " | ".join(tables[0][0])[:80]
        raise ZslmError(
            f"{source} has both paragraphs and tables: pass --column paragraphs, or the name or number of a column of "
            f"the tables ({first_row})"
        )
    return [record for rows in tables for record in read_rows(f"a table in {source}", rows, column)]
