"""The paper's 77 languages and folds, and finding any language by code or name."""

import csv
import difflib
import re
import unicodedata
from collections.abc import Container
from dataclasses import dataclass
from functools import cache
from pathlib import Path

lazy import pycountry

from ..io.errors import ZslmError
from .typology import uriel

FOLDS = range(4)


@dataclass(frozen=True)
class BibleLanguage:
    code: str
    paper_code: str
    name: str
    family: str
    fold: int
    validates_folds: tuple[int, ...]
    file: str
    git_blob_sha1: str


@dataclass(frozen=True)
class Fold:
    training: list[str]
    validation: list[str]
    held_out: list[str]


@cache
def bible_languages() -> dict[str, BibleLanguage]:
    with Path(__file__).with_name("languages.tsv").open(encoding="utf-8", newline="") as table:
        rows = list(csv.reader(table, delimiter="\t"))[1:]
    return {
        code: BibleLanguage(code, paper_code, name, family, int(fold), tuple(map(int, validates.split())), file, sha1)
        for code, paper_code, name, family, fold, validates, file, sha1 in rows
    }


def fold_languages(fold: int | None, available: list[str]) -> Fold:
    """The role of each available language. With no fold, all of them train."""
    table = bible_languages()
    held_out = [code for code in available if code in table and table[code].fold == fold]
    validation = [code for code in available if code in table and fold in table[code].validates_folds]
    return Fold([code for code in available if code not in held_out + validation], validation, held_out)


def _normalize_name(name: str) -> str:
    """Names are typed with or without accents and apostrophes."""
    return re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKD", name.casefold()))


@cache
def _load_names() -> dict[str, str]:
    names = {entry.alpha_3: entry.name for entry in pycountry.languages}
    return {code: language.name for code, language in bible_languages().items()} | names


def get_language_name(code: str) -> str:
    return _load_names().get(code, code)


def resolve_language(query: str, known: Container[str | None] = ()) -> str:
    """The ISO 639-3 code for a code, a language tag (`pt-BR`) or an English name. A code in `known` is kept."""
    if query in known:
        return query
    typed = query.strip().lower()
    if typed in bible_languages() or re.fullmatch("q[a-t][a-z]", typed):  # qaa to qtz are for private use
        return typed
    tag = re.fullmatch(r"([a-z]{2,3})([-_]([a-z]{4}|[a-z]{2}|\d{3}))*", typed)
    named = _find_codes(typed) if len(typed) > 3 or query.strip().istitle() else []
    if tag and not named:
        for field in ("alpha_3", "alpha_2", "bibliographic"):
            if entry := pycountry.languages.get(**{field: tag[1]}):
                return entry.alpha_3
        if tag[1] in uriel().features:  # a code that ISO has since retired
            return tag[1]
    named = named or _find_codes(typed)
    if len(named) == 1:
        return named[0]
    if named:
        raise ZslmError(f"several languages are called {query!r}; use the code of one: {_format_languages(named)}")
    raise ZslmError(
        f"unknown language {query!r}.{_suggest_languages(typed)} If it has no ISO code, leave the language out."
    )


def _find_codes(name: str) -> list[str]:
    expected = _normalize_name(name)
    if not expected:
        return []
    ours = [code for code, language in bible_languages().items() if _normalize_name(language.name) == expected]
    return ours or [
        code for code, known in _load_names().items() if _normalize_name(known.partition(" (")[0]) == expected
    ]


def _suggest_languages(typed: str) -> str:
    spellings = {name.lower(): code for code, name in _load_names().items()} | {code: code for code in _load_names()}
    close = difflib.get_close_matches(typed, spellings, n=3, cutoff=0.6)
    close += [name for name in spellings if typed in name.split()][:3]
    return (
        f" Did you mean {_format_languages(list(dict.fromkeys(spellings[name] for name in close)))}?" if close else ""
    )


def _format_languages(codes: list[str]) -> str:
    return ", ".join(f"{code} ({get_language_name(code)})" for code in codes)
