"""The prose benchmark's text: SIB-200's split of the FLORES-200 sentences (CC BY-SA 4.0)."""

import csv
import json
import lzma
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..io.atomic import get_cache_directory
from ..io.errors import ZslmError
from ..io.lines import normalize_line
from .corpus import sample_few_shot
from .dataset import compute_digest
from .download import download_file

COMMIT = "efad32e"
PROSE_URL = f"https://raw.githubusercontent.com/dadelani/sib-200/{COMMIT}/data/annotated"
# `validation` and `test` are absent from the shipped model's training corpus. Every choice is made on `validation`.
GROUPS = {
    "validation": "kmb_Latn tum_Latn ban_Latn szl_Latn knc_Latn lua_Latn mag_Deva azb_Arab",
    "test": "kac_Latn kbp_Latn fon_Latn mos_Latn sag_Latn lus_Latn nus_Latn umb_Latn pag_Latn bug_Latn fur_Latn "
    "ltg_Latn cym_Latn yor_Latn amh_Ethi ukr_Cyrl bho_Deva mni_Beng shn_Mymr nqo_Nkoo sat_Olck kas_Arab ydd_Hebr "
    "taq_Tfng",
    "seen": "zho_Hans jpn_Jpan kor_Hang tel_Telu tha_Thai swh_Latn hau_Latn deu_Latn",
}
GROUP_BY_NAME = {name: group for group, names in GROUPS.items() for name in names.split()}
_SPLITS = ("train", "test")


def select_names(requested: Sequence[str]) -> list[str]:
    """The languages that each of `requested` stands for: a group, a name such as `yor_Latn`, or its code."""
    names = []
    for query in requested or GROUPS:
        if not (found := [name for name, group in GROUP_BY_NAME.items() if query in (name, name[:3], group)]):
            raise ZslmError(f"{query!r} is not in the prose benchmark: use {', '.join([*GROUPS, *GROUP_BY_NAME])}")
        names += found
    return list(dict.fromkeys(names))


@dataclass(frozen=True)
class ProseDataset:
    texts: dict[str, dict[str, list[str]]]  # by language, then by split

    @classmethod
    def open(cls, source: str | Path | None, names: Sequence[str]) -> ProseDataset:
        """`source` is a clone or mirror of SIB-200's files, a `.json.xz` archive of them, or None to download them."""
        source = str(source or PROSE_URL)
        try:
            if Path(source).is_file():
                archive = json.loads(lzma.decompress(Path(source).read_bytes()))
                return cls({name: {split: archive[name][split] for split in _SPLITS} for name in names})
            return cls({name: {split: _read_split(source, name, split) for split in _SPLITS} for name in names})
        except (lzma.LZMAError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise ZslmError(f"{source} is not a whole copy of the prose benchmark ({error!r})") from error

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {name: compute_digest(splits) for name, splits in self.texts.items()}

    def lines(self, name: str, split: str) -> list[str]:
        return self.texts[name][split]

    def sample_support(self, name: str, count: int | None) -> list[str]:
        """The first `count` lines of the few-shot sample, or with None the whole training split."""
        return self.lines(name, "train") if count is None else sample_few_shot(self.lines(name, "train"))[:count]


def _read_split(source: str, name: str, split: str) -> list[str]:
    if source.startswith(("http://", "https://")):
        cached = get_cache_directory("prose") / compute_digest(source) / f"{name}-{split}.tsv"
        path = download_file(f"{source.rstrip('/')}/{name}/{split}.tsv", cached, "--source")
    else:
        annotated = Path(source, "data", "annotated")
        path = (annotated if annotated.is_dir() else Path(source)) / name / f"{split}.tsv"
    with path.open(encoding="utf-8", newline="") as file:
        return [normalize_line(row["text"]) for row in csv.DictReader(file, delimiter="\t")]
