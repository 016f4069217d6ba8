"""Reads the Bible corpus's XML, and splits it by verse so that every language has the same test verses."""

import hashlib
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ..io.errors import ZslmError
from ..io.lines import normalize_line

FEW_SHOT_LINES = 100
SPLITS = ("train", "validation", "test", "few_shot")
_VERSE_ID = re.compile(r"b\.(\w+\.\d+)\.(\d+)", re.ASCII)


class Verse(NamedTuple):
    id: str
    text: str


def get_split(verse_id: str) -> str:
    """Runs of ten verses stay together, since translators move words between neighbouring verses."""
    parts = _VERSE_ID.fullmatch(verse_id)
    if parts is None:
        raise ZslmError(f"{verse_id!r} is not a verse id such as b.GEN.1.1")
    digest = hashlib.sha256(f"{parts[1]}.{(int(parts[2]) - 1) // 10}".encode()).digest()
    return {0: "test", 1: "validation"}.get(int.from_bytes(digest[:8], "big") % 10, "train")


def sample_few_shot[Item](train: Sequence[Item], size: int = FEW_SHOT_LINES) -> list[Item]:
    return random.Random(0).sample(train, min(size, len(train)))


def read_splits(path: Path) -> dict[str, list[Verse]]:
    splits: dict[str, list[Verse]] = {name: [] for name in SPLITS}
    try:
        for segment in ElementTree.parse(path).iter("seg"):
            if text := normalize_line("".join(segment.itertext())):
                verse = Verse(segment.get("id", ""), text)
                splits[get_split(verse.id)].append(verse)
    except (ElementTree.ParseError, ZslmError) as error:
        raise ZslmError(f"{path} is damaged: {error}") from error
    splits["few_shot"] = sample_few_shot(splits["train"])
    if empty := [name for name, verses in splits.items() if not verses]:
        raise ZslmError(f"{path} has no verses for the {empty[0]} split")
    return splits
