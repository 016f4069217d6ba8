"""URIEL's typological features (Littell et al., 2017), for 7,970 languages."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

URIEL_FILE = Path(__file__).parent.parent / "model" / "uriel.npz"


@dataclass(frozen=True)
class Uriel:
    names: list[str]
    features: dict[str, np.ndarray]  # by ISO 639-3 code: one boolean for each name


@cache
def uriel() -> Uriel:
    with np.load(URIEL_FILE) as table:
        names = table["names"].astype(str).tolist()
        rows = np.unpackbits(table["features"], axis=1, count=len(names)).astype(bool)
        return Uriel(names, dict(zip(table["codes"].astype(str).tolist(), rows, strict=True)))


def differences(code: str, other: str) -> list[str]:
    """The features that `other` adds (+) and lacks (-). None are known if URIEL lacks either language."""
    table = uriel()
    if code not in table.features or other not in table.features:
        return []
    theirs = table.features[other]
    return ["-+"[int(theirs[index])] + table.names[index] for index in np.flatnonzero(theirs != table.features[code])]
