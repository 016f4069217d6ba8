"""Builds a dataset from any texts: a directory with an entry for each language, or a table with a language column."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from tqdm.auto import tqdm
lazy import datasets

from ..io.atomic import atomic_output_directory, get_cache_directory
from ..io.errors import ZslmError
from ..io.inputs import iterate_lines
from ..io.reading import read_lines
from ..io.sources import list_entries
from .corpus import SPLITS, sample_few_shot
from .dataset import (
    MANIFEST,
    LanguageDataset,
    MissingManifestError,
    compute_digest,
    get_typology,
    write_index,
    write_splits,
)
from .languages import resolve_language

Documents = Iterable[Iterable[str]]  # each one's clean lines
_HELD_OUT_SHARE = 0.05  # for each of the validation and test splits
_MIN_DISTINCT_LINES = 3


def resolve_code(name: str) -> str:
    """The ISO 639-3 code that `name` stands for or, for a language that has none, `name` itself."""
    with suppress(ZslmError):
        if name.casefold() not in ("all", "languages"):
            return resolve_language(name)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name) or name.casefold() in ("all", "languages"):
        raise ZslmError(
            f"{name!r} cannot be a language's code: use ASCII letters, digits, - and _, other than all and languages"
        )
    return name


def _split_documents(code: str, documents: Documents) -> dict[str, list[tuple[str, str]]]:
    lines = [
        (f"{index}.{number}", text) for index, document in enumerate(documents) for number, text in enumerate(document)
    ]
    distinct = sorted({text for _, text in lines}, key=lambda text: hashlib.sha256(text.encode()).digest())
    if len(distinct) < _MIN_DISTINCT_LINES:
        raise ZslmError(
            f"{code} has {len(distinct)} distinct lines, and needs {_MIN_DISTINCT_LINES} for the train, validation and "
            "test splits: put one sentence on each line"
        )
    size = max(1, round(_HELD_OUT_SHARE * len(distinct)))
    split_by_text = dict.fromkeys(distinct[:size], "test") | dict.fromkeys(distinct[size : 2 * size], "validation")
    splits: dict[str, list[tuple[str, str]]] = {name: [] for name in SPLITS}
    for line in lines:
        splits[split_by_text.get(line[1], "train")].append(line)
    return splits | {"few_shot": sample_few_shot(splits["train"])}


def _write_dataset(out: Path, texts: Mapping[str, Documents], overwrite: bool) -> list[dict]:
    rows = []
    with atomic_output_directory(out, overwrite, MANIFEST) as directory:
        for code in tqdm(sorted(texts), desc="languages", disable=None):
            splits = _split_documents(code, texts[code])
            write_splits(directory, code, splits)
            documents = {line_id.partition(".")[0] for lines in splits.values() for line_id, _ in lines}
            sizes = {f"{name}_lines": len(lines) for name, lines in splits.items()}
            described = {"content_hash": compute_digest(splits), "typology": get_typology(code).tolist()}
            rows.append({"code": code, "documents": len(documents), **sizes, **described})
        write_index(
            directory, rows, "texts", {"language": [code for code in sorted(texts) if re.fullmatch("[a-z]{3}", code)]}
        )
    return rows


def _read_documents(paths: list[Path], column: str | None, encoding: str | None) -> Iterator[Iterator[str]]:
    for _, lines in groupby(read_lines(paths, column, encoding), lambda line: line.source):
        yield (line.text for line in lines if line.text)


def build_text_dataset(
    out: str | Path,
    texts: str | Path,
    languages: Sequence[str] | None = None,
    overwrite: bool = False,
    column: str | None = None,
    encoding: str | None = None,
) -> list[dict]:
    """Write a dataset to `out`, from the directory `texts` with a file `CODE.txt` or a directory `CODE` per language.

    Returns:
        One row for each language, with its code and sizes.
    """
    if not Path(texts).is_dir():
        raise ZslmError(f"{texts} is not a directory: --texts needs one with CODE.txt or CODE/ for each language")
    sources = defaultdict(list)
    for path in list_entries(Path(texts)):
        sources[resolve_code(path.name.partition(".")[0])].append(path)
    codes = [resolve_code(name) for name in languages or ()] or list(sources)
    if absent := [code for code in codes if code not in sources] or ([] if codes else ["any language"]):
        raise ZslmError(f"{texts} has no text in {absent[0]}: it needs CODE.txt or CODE/ for each language")
    return _write_dataset(
        Path(out), {code: _read_documents(sources[code], column, encoding) for code in codes}, overwrite
    )


def open_training_dataset(source: str | Path) -> LanguageDataset:
    """Open what `zslm dataset` wrote, or convert any dataset whose `train` split has `text` and `language` columns."""
    try:
        return LanguageDataset.open(source)
    except MissingManifestError as missing:
        advice = f"{missing}, nor a train split with the columns text and language. For files, use --texts"
        try:
            table = datasets.load_dataset(str(source), split="train").select_columns(["text", "language"])
        except (ValueError, OSError, datasets.exceptions.DatasetsError) as error:
            raise ZslmError(advice) from error
    lines_by_name = defaultdict(list)
    for number, (name, line) in enumerate(zip(table["language"], iterate_lines(table), strict=True), 1):
        if line and not isinstance(name, str):
            raise ZslmError(f"row {number} of {source} has the language {name!r}, which is not a code")
        if line:
            lines_by_name[name].append(line)
    texts = defaultdict(list)
    for name, lines in lines_by_name.items():
        texts[resolve_code(name)].append(lines)
    out = get_cache_directory("datasets") / compute_digest(texts)
    if not out.exists():
        _write_dataset(out, texts, overwrite=False)
    return LanguageDataset.open(out)
