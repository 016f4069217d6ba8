"""The Parquet repository that `zslm dataset` writes and training reads: one config for each language."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import DatasetCard, DatasetCardData, snapshot_download
from huggingface_hub.errors import HFValidationError, HTTPError, RepositoryNotFoundError

from ..io.atomic import DATASET_MARKER
from ..io.errors import ZslmError
from .corpus import SPLITS, sample_few_shot
from .languages import resolve_language
from .typology import uriel
lazy from ..model.hub import describe_error

FORMAT_VERSION = 1
MANIFEST = DATASET_MARKER


def compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def get_typology(code: str) -> np.ndarray:
    """All false for a language that URIEL lacks."""
    return uriel().features.get(code, np.zeros(len(uriel().names), bool))


def write_splits(directory: Path, code: str, splits: Mapping[str, Sequence[tuple[str, str]]]) -> None:
    """`splits` has the id and the text of each line."""
    typology = get_typology(code)
    (directory / "data" / code).mkdir(parents=True)
    for name, lines in splits.items():
        columns = {
            "id": [line_id for line_id, _ in lines],
            "text": [text for _, text in lines],
            "language": [code] * len(lines),
            # As booleans they take a thirtieth of the space in the Arrow cache.
            "typology": pa.FixedSizeListArray.from_arrays(pa.array(np.tile(typology, len(lines))), len(typology)),
        }
        pq.write_table(pa.table(columns), directory / "data" / code / f"{name}.parquet", compression="zstd")


def write_index(directory: Path, rows: list[dict], source: str, card_data: dict, **template_values: Any) -> None:
    """Write the `languages` config, the manifest and the card. `source` is `bible` or `texts`."""
    pq.write_table(pa.Table.from_pylist(rows), directory / "languages.parquet")
    hashes = {row["code"]: row["content_hash"] for row in rows}
    manifest = {
        "format_version": FORMAT_VERSION,
        "source": source,
        "languages": hashes,
        "typology_features": uriel().names,
    }
    (directory / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    # `datasets` keys its cache on the card and not on the data, so each description holds a hash of the content.
    whole = compute_digest(rows)
    configs = [
        {
            "config_name": name,
            "description": f"content {hashes.get(name, whole)}",
            "data_files": [{"split": split, "path": f"data/{pattern}/{split}.parquet"} for split in SPLITS],
            **({"default": True} if name == "all" else {}),
        }
        for name, pattern in {"all": "*", **{code: code for code in hashes}}.items()
    ]
    configs.append({"config_name": "languages", "description": f"content {whole}", "data_files": "languages.parquet"})
    data = DatasetCardData(task_categories=["text-generation"], configs=configs, **card_data)
    template = Path(__file__).with_name(f"{source}_card.md")
    DatasetCard.from_template(data, template_path=str(template), rows=rows, **template_values).save(
        directory / "README.md"
    )


class MissingManifestError(ZslmError):
    """The dataset exists, but `zslm dataset` did not write it."""


@dataclass(frozen=True)
class LanguageDataset:
    """Read in place, without the copy that `datasets` would cache."""

    directory: Path
    hashes: dict[str, str]
    is_personal: bool  # whether it holds a user's texts, and not the Bible corpus

    @classmethod
    def open(cls, source: str | Path) -> LanguageDataset:
        """`source` is a directory, or a dataset's id on the Hub."""
        directory = Path(source) if Path(source).is_dir() else _download(str(source), MANIFEST)
        if not (directory / MANIFEST).exists():
            raise MissingManifestError(f"{source} was not made by `zslm dataset`: it has no {MANIFEST}")
        manifest = json.loads((directory / MANIFEST).read_text(encoding="utf-8"))
        if manifest["format_version"] > FORMAT_VERSION:
            raise ZslmError(f"{source} has format version {manifest['format_version']}: upgrade hf_zslm")
        directory = directory if Path(source).is_dir() else _download(str(source))
        return cls(directory, manifest["languages"], manifest.get("source", "bible") != "bible")

    @property
    def languages(self) -> list[str]:
        return list(self.hashes)

    @property
    def content_hash(self) -> str:
        return compute_digest(self.hashes)

    def find_languages(self, names: Sequence[str]) -> list[str]:
        """The distinct codes of `names`, which must all be in the dataset."""
        codes = list(dict.fromkeys(name if name in self.hashes else resolve_language(name) for name in names))
        if absent := [code for code in codes if code not in self.hashes]:
            raise ZslmError(f"the dataset has no text in {absent[0]}")
        return codes

    def _read_column(self, code: str, split: str, column: str) -> list[str]:
        return pq.read_table(self.directory / "data" / code / f"{split}.parquet", columns=[column])[column].to_pylist()

    def lines(self, code: str, split: str) -> list[str]:
        return self._read_column(code, split, "text")

    def sample_support(self, code: str, count: int | None) -> list[str]:
        """`count` random training lines, or with None all of them."""
        return self.lines(code, "train") if count is None else sample_few_shot(self.lines(code, "train"), count)

    def get_document_starts(self, code: str) -> list[int]:
        """The training lines at which a new document starts. An id's first component names its document."""
        documents = [line_id.partition(".")[0] for line_id in self._read_column(code, "train", "id")]
        return [index for index in range(1, len(documents)) if documents[index] != documents[index - 1]]


def _download(repo_id: str, pattern: str | None = None) -> Path:
    try:
        return Path(snapshot_download(repo_id, repo_type="dataset", allow_patterns=pattern))
    except (HFValidationError, RepositoryNotFoundError) as error:
        raise ZslmError(f"{repo_id} is neither a directory nor a dataset that the Hub lets you read") from error
    except (OSError, HTTPError) as error:
        raise ZslmError(
            f"{repo_id} is not a directory, and could not be downloaded: {describe_error(error)}"
        ) from error
