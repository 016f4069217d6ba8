"""The text that a run trains and validates on, packed as symbols and memory-mapped."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..data.dataset import LanguageDataset
from ..data.languages import fold_languages
from ..data.text_dataset import open_training_dataset
from ..io.atomic import atomic_output_file, get_cache_directory
from ..io.errors import ZslmError
from ..io.symbols import encode_lines
from ..model import ZslmTokenizer
from ..model.alphabet import LINE_END_ID

_MIN_DOCUMENT_SIZE = 2000  # symbols: a shorter document is merged with the next one in its language
_MAX_VALIDATION_LANGUAGES = 10


@dataclass(frozen=True)
class Document:
    code: str | None
    symbols: np.ndarray


@dataclass(frozen=True)
class TrainingCorpus:
    """`unseen` are the fold's validation languages, which are not among the `documents`."""

    dataset: LanguageDataset
    tokenizer: ZslmTokenizer
    documents: list[Document]
    unseen: list[str]

    @classmethod
    def open(
        cls, source: str | Path, tokenizer: ZslmTokenizer, fold: int | None = None, languages: list[str] | None = None
    ) -> TrainingCorpus:
        dataset = open_training_dataset(source)
        roles = fold_languages(fold, sorted(dataset.find_languages(languages or dataset.languages)))
        if not roles.training or (fold is not None and not roles.validation):
            raise ZslmError(f"{source} lacks training or validation languages for fold {fold}")
        documents = [document for code in roles.training for document in _load_documents(dataset, tokenizer, code)]
        return cls(dataset, tokenizer, documents, roles.validation)

    @property
    def languages(self) -> list[str]:
        return list(dict.fromkeys(document.code for document in self.documents if document.code))

    def validation_lines(self) -> list[tuple[str, list[str]]]:
        """The validation split of the fold's validation languages or, with no fold, of some training languages."""
        codes = self.unseen or self.languages[:: max(1, len(self.languages) // _MAX_VALIDATION_LANGUAGES)]
        return [(code, self.dataset.lines(code, "validation")) for code in codes]


def _load_documents(dataset: LanguageDataset, tokenizer: ZslmTokenizer, code: str) -> list[Document]:
    path = get_cache_directory("symbols") / f"{code}-{dataset.hashes[code]}-{len(tokenizer)}.int16"
    if not path.exists():
        with atomic_output_file(path) as temporary:
            temporary.touch(0o600)  # the text may be private
            encode_lines(tokenizer, dataset.lines(code, "train")).tofile(temporary)
    symbols, bounds = np.asarray(np.memmap(path, dtype=np.int16, mode="r")), [0]
    if starts := dataset.get_document_starts(code):
        for offset in (np.flatnonzero(symbols == LINE_END_ID) + 1)[np.array(starts) - 1].tolist():
            if min(offset - bounds[-1], len(symbols) - offset) >= _MIN_DOCUMENT_SIZE:
                bounds.append(offset)
    return [Document(code, part) for part in np.split(symbols, bounds[1:])]
