"""The tiers of linguists' annotation formats: ELAN, Praat, FLEx, Toolbox and CoNLL-U."""

import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from xml.etree import ElementTree

lazy import conllu
lazy from praatio.utilities.textgrid_io import parseTextgridStr

from .records import DEFAULT_COLUMN, Columns, Record, make_record, make_records

_TOOLBOX_FIELD = re.compile(r"^\\(\S+)(.*(?:\n(?!\\).*)*)", re.MULTILINE)
_ELAN_EXPORT_ROW = re.compile(r"(?P<tier>[^\t]+)\t[^\t]*(\t[\d:.]+){2,}\t(?P<annotation>[^\t]*)")
_MORPHEME_MARKERS = ("m", "mb")


def read_elan(content: bytes) -> Columns:
    tiers = ElementTree.fromstring(content).iter("TIER")
    return {
        tier.attrib["TIER_ID"]: make_records(value.text or "" for value in tier.iter("ANNOTATION_VALUE"))
        for tier in tiers
    }


def is_elan_export(sample: list[str]) -> bool:
    """Whether each line is a tier, a participant, times and an annotation, as in ELAN's tab-delimited export."""
    return bool(rows := [line for line in sample if "\t" in line]) and all(map(_ELAN_EXPORT_ROW.match, rows))


def read_elan_export(lines: Iterable[str]) -> Columns:
    columns: dict[str, list[Record]] = defaultdict(list)
    for number, line in enumerate(lines, 1):
        if row := _ELAN_EXPORT_ROW.match(line):
            columns[row["tier"]].append(Record(number, row["annotation"], line))
    return columns


def read_textgrid(text: str) -> Columns:
    columns: dict[str, list[Record]] = {}
    for number, tier in enumerate(parseTextgridStr(text, includeEmptyIntervals=False)["tiers"], 1):
        name = tier["name"] if tier["name"] not in columns else f"{tier['name']} {number}"
        columns[name] = make_records(entry[-1] for entry in tier["entries"])
    return columns


def _join_flex_words(phrase: ElementTree.Element) -> str:
    """FLEx stores no spaces, so punctuation is attached to the side that its Unicode category implies."""
    text, is_attached, is_quoted = "", True, False
    for word in phrase.iterfind("words/word"):
        item = next((item for item in word.iterfind("item") if item.get("type") in ("txt", "punct")), None)
        if item is None or not item.text:
            continue
        is_punctuation, is_quote = item.get("type") == "punct" and not item.text[0].isalnum(), item.text == '"'
        opens = is_punctuation and (unicodedata.category(item.text[0]) in ("Ps", "Pi") or item.text in "¿¡")
        opens |= is_quote and not is_quoted
        text += ("" if is_attached or (is_punctuation and not opens) else " ") + item.text
        is_attached, is_quoted = opens, is_quoted ^ (item.text.count('"') % 2 == 1)
    return text


def read_flextext(content: bytes) -> Columns:
    """`text` is the baseline. Translations and notes are named by their type and language, as `gls-en`."""
    columns: dict[str, list[Record]] = defaultdict(list, {DEFAULT_COLUMN: []})
    for number, phrase in enumerate(ElementTree.fromstring(content).iterfind(".//phrases/*"), 1):
        items = [item for item in phrase.iterfind("item") if item.get("type") != "segnum" and item.text]
        baseline = next((item for item in items if item.get("type") == "txt"), None)
        columns[DEFAULT_COLUMN].append(
            make_record(number, _join_flex_words(phrase) if baseline is None else baseline.text or "")
        )
        for item in items:
            columns[f"{item.get('type')}-{item.get('lang')}"].append(make_record(number, item.text or ""))
    return columns


def read_toolbox(text: str) -> Columns:
    """A field may continue on later lines. An interlinear line that wraps repeats its marker, and is joined again."""
    fields = [field for field in _TOOLBOX_FIELD.finditer(text) if not field[1].startswith("_")]
    columns: dict[str, list[Record]] = defaultdict(list)
    number, offset, wrapping, bundle = 1, 0, None, set[str]()
    for field, following in zip(fields, [*fields[1:], None], strict=False):
        number, offset = number + text.count("\n", offset, field.start()), field.start()
        marker, value = field.groups()
        is_interlinear = following is not None and following[1] in _MORPHEME_MARKERS
        if marker in ("ref", "id", fields[0][1]):  # a new record
            wrapping, bundle = None, set()
        if wrapping and marker in bundle:
            columns[marker][-1] = make_record(columns[marker][-1].number, f"{columns[marker][-1].value} {value}")
        else:
            columns[marker].append(make_record(number, value))
        wrapping = wrapping or is_interlinear
        bundle |= {marker} if wrapping else set()
    return columns


def _join_conllu_tokens(sentence: list) -> str:
    text, covered = "", 0
    for token in sentence:
        # The words of a multiword token such as `1-2` follow it, and an empty node such as `1.1` is not written.
        first, kind, last = token["id"] if isinstance(token["id"], tuple) else (token["id"], "-", token["id"])
        if kind == "-" and first > covered:
            text, covered = text + token["form"] + " " * ((token.get("misc") or {}).get("SpaceAfter") != "No"), last
    return text


def read_conllu(text: str) -> Columns:
    """`text` is each sentence. Other comments, such as `text_en`, are columns too."""
    columns: dict[str, list[Record]] = defaultdict(list)
    for number, sentence in enumerate(conllu.parse_incr(io.StringIO(text)), 1):
        values = {**sentence.metadata, DEFAULT_COLUMN: sentence.metadata.get("text") or _join_conllu_tokens(sentence)}
        for name, value in values.items():
            columns[name].append(make_record(number, value or ""))
    return columns
