"""How the words and names of related training languages go on, which a hundred lines are too few to show."""

import io
import string
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from .configuration_legacy import LegacyConfig
from .contexts import HISTORY, MULTIPLIERS
from .evidence import compress_range

# Every symbol is romanised as a letter, a space, or one of these two, which words are read without.
WORD_END, SILENT = ".", "?"
KINDS = ("words", "pairs", "names")
CANDIDATE_FEATURES = 3 * len(KINDS)
POSITION_FEATURES = len(KINDS) + 4
LEVEL_SCALE = 1e7  # level k holds what occurs about 2^k times in this many words

_SPELLINGS = " " + string.ascii_lowercase + SILENT + WORD_END
_SILENT = _SPELLINGS.index(SILENT)
_TOTAL = _SILENT + 1  # a row has the word's end, the letters, an empty column and their total
_MOST_LETTERS = 150_000  # of each kind in a table
_LONGEST_LIST = 1 << 22  # bytes
_FLATTENING = 0.7  # the user's own counts already have the commonest words

Levels = list[list[str]]


class Table(NamedTuple):
    kinship: dict  # what it was made from
    traits: ndarray  # [3, vocabulary]: each symbol's letter, whether it is a capital, and its column
    closeness: ndarray  # [2]: of the closest language by its words, and by its names
    keys: ndarray  # [contexts], ascending
    rows: ndarray  # [contexts + 1, columns], the last one empty


def _letters(text: str) -> ndarray:
    numbers = bytes(_SPELLINGS.find(chr(byte)) % len(_SPELLINGS) for byte in range(256))
    return np.frombuffer(text.lower().encode().translate(numbers), np.int8)


def _word_keys(read: ndarray, is_name: ndarray | np.bool) -> ndarray:
    """[positions, HISTORY] letters, the latest first, to [kinds, positions]."""
    sounded, spaces = read < _SILENT, (read == 0).cumsum(1, np.int8)
    terms = MULTIPLIERS.take(sounded.cumsum(1) - 1) * ((read + 1) * sounded)
    word, pair = ((terms * (spaces < words)).sum(1) for words in (1, 2))
    return np.array([word, pair, word + 1 + is_name])


class Lexicon(nn.Module):
    """Frequency lists in plain letters. `config.kinship` says whose count for this model, and how much."""

    archive: Tensor

    def __init__(self, config: LegacyConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("archive", torch.zeros(config.lexicon_size, dtype=torch.uint8))
        self.made: Table | None = None

    def lists(self, kind: str, codes: Mapping[str, float] | None = None) -> Iterator[tuple[str, Levels]]:
        try:
            with zipfile.ZipFile(io.BytesIO(self.archive.cpu().numpy().tobytes())) as archive:
                for name in archive.namelist():
                    code, _, own_kind = name.partition("/")
                    if own_kind == kind and (codes is None or code in codes):
                        lines = archive.open(name).read(_LONGEST_LIST).decode("ascii").split("\n")
                        yield code, [line.split(",") if line else [] for line in lines]
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"the lexicon in model.safetensors is damaged ({error})") from error

    def _select_top_languages(self, kind: str, shares: Mapping[str, float]) -> dict[str, float]:
        groups = [
            (shares[code] * (2**level / LEVEL_SCALE * 1e4) ** _FLATTENING, entries)
            for code, levels in self.lists(kind, shares)
            for level, entries in enumerate(levels)
        ]
        weights: dict[str, float] = {}
        letters = 0
        for weight, entries in sorted(groups, key=lambda group: -group[0]):
            if letters > _MOST_LETTERS:
                break
            weights.update((entry, weights.get(entry, 0) + weight) for entry in entries)
            letters += sum(map(len, entries))
        return weights

    def _tallies(self, kind: str, shares: Mapping[str, float]) -> tuple[ndarray, ndarray, ndarray]:
        """For each letter and end of the entries: its context, itself and its weight."""
        entries = self._select_top_languages(kind, shares) or {"": 0.0}
        text = _letters(" " * HISTORY + " ".join(entries) + " ")
        read, following = sliding_window_view(text[:-1], HISTORY)[:, ::-1], text[HISTORY:]
        word = (read[:, 0] == 0).cumsum() - 1
        if kind == "pairs":  # only the second word is predicted
            read, following, word = (part[word % 2 == 1] for part in (read, following, word // 2))
        blocks = np.array_split(read, 1 + len(read) // 2048)
        keys = np.concatenate([_word_keys(block, np.True_)[KINDS.index(kind)] for block in blocks])
        return keys, following, np.array([*entries.values()], np.float32)[word]

    def _make_table(self, kinship: dict) -> Table:
        tallies = (self._tallies(kind, kinship.get("names" if kind == "names" else "words", {})) for kind in KINDS)
        keys, following, weights = map(np.concatenate, zip(*tallies, strict=True))
        keys, contexts = np.unique(keys, return_inverse=True)
        rows = np.zeros((len(keys) + 1, _TOTAL + 1), np.float32)
        np.add.at(rows.ravel(), contexts * rows.shape[1] + following, weights)
        rows[:, _TOTAL] = rows.sum(1)

        spelled = kinship.get("romanised", "")[: self.config.vocab_size].ljust(self.config.vocab_size, SILENT)
        capitals = np.array([letter.isupper() for letter in spelled])
        traits = np.stack([_letters(spelled), capitals, _letters(spelled.replace(WORD_END, " "))])
        return Table(kinship, traits, np.array(kinship.get("closeness", [0.0, 0.0])), keys, rows)

    @property
    def table(self) -> Table:
        """Made on first use, and again if the kinship or the vocabulary has changed."""
        made, kinship = self.made, self.config.kinship or {}
        if made is None or (made.kinship, made.traits.shape[1]) != (kinship, self.config.vocab_size):
            made = self.made = self._make_table(kinship)
        return made

    def evidence(self, read: ndarray, candidates: ndarray) -> tuple[list[ndarray], list[ndarray]]:
        """Parts [features, positions] and [features, positions, candidates]."""
        table = self.table
        letters, capitals = table.traits[:2].take(read[:, ::-1], 1)
        is_name = np.logical_and(capitals, np.logical_and.accumulate(letters, 1)).any(1)
        keys = _word_keys(letters, is_name)
        indices = table.keys.searchsorted(keys)
        indices[table.keys.take(indices, mode="clip") != keys] = len(table.keys)
        weights = table.rows.take((indices * (_TOTAL + 1))[:, :, None] + table.traits[2][candidates])
        totals = table.rows[indices, _TOTAL]
        shares = weights / (totals[:, :, None] + 3e-3)
        position = np.zeros((POSITION_FEATURES, len(read)), np.float32)  # the last is always 0
        position[:3], position[3:5], position[5] = compress_range(100 * totals, 0.3), table.closeness[:, None], is_name
        return [position], [compress_range(100 * np.concatenate([weights, shares]), 0.3), shares]
