"""Builds the dataset of the paper's 77 languages from the Bible corpus."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from tqdm.auto import tqdm

from ..io.atomic import atomic_output_directory
from ..io.errors import ZslmError
from .corpus import read_splits
from .dataset import MANIFEST, compute_digest, get_typology, write_index, write_splits
from .download import COMMIT, CORPUS_URL, download, git_blob_sha1
from .languages import BibleLanguage, bible_languages, resolve_language


def write_language(language: BibleLanguage, source: Path, directory: Path) -> dict:
    """Write a language's splits, and return its row of the `languages` config."""
    splits = read_splits(source)
    write_splits(directory, language.code, splits)
    return {
        **asdict(language),
        **{f"{name}_verses": len(verses) for name, verses in splits.items()},
        "is_upstream_file": git_blob_sha1(source.read_bytes()) == language.git_blob_sha1,
        "content_hash": compute_digest(splits),
        "typology": get_typology(language.code).tolist(),
    }


def build_dataset(
    out: str | Path,
    corpus: str | Path | None = None,
    languages: Sequence[str] | None = None,
    overwrite: bool = False,
    url: str = CORPUS_URL,
) -> list[dict]:
    """Write the repository to `out`, from a local `corpus` directory or else from `url`. Returns a row a language."""
    table = bible_languages()
    codes = sorted({resolve_language(name) for name in languages}) if languages else list(table)
    if outside := [code for code in codes if code not in table]:
        raise ZslmError(f"{outside[0]} is not one of the corpus's 77 languages: for other text, use --texts")
    chosen = [table[code] for code in codes]
    local = None if corpus is None else _find_corpus_directory(Path(corpus), chosen)
    with atomic_output_directory(Path(out), overwrite, MANIFEST) as directory:
        rows = [
            write_language(language, local / language.file if local else download(language, url), directory)
            for language in tqdm(chosen, desc="languages", disable=None)
        ]
        card_data = {
            "language": codes,
            "license": ["cc0-1.0", "cc-by-sa-4.0"],
            "pretty_name": "Bible corpus for zero-shot language modelling",
        }
        write_index(directory, rows, "bible", card_data, commit=COMMIT)
    return rows


def _find_corpus_directory(corpus: Path, languages: list[BibleLanguage]) -> Path:
    if not corpus.is_dir():
        raise ZslmError(f"the corpus {corpus} is not a directory")
    directory = next((inner for inner in (corpus / "bibles", corpus / "bible-corpus/bibles") if inner.is_dir()), corpus)
    if missing := [language.file for language in languages if not (directory / language.file).is_file()]:
        raise ZslmError(
            f"{directory} lacks {len(missing)} of the files, first {missing[0]}; --languages picks a subset"
        )
    return directory
