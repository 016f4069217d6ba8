"""Where the languages lie, by their typology or by a model's vectors."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..data.languages import bible_languages

# Labels of the corpus that are not lines of descent, so that two languages under one of them are not related.
_NOT_FAMILIES = ("Creole", "Constructed")


class Neighbour(NamedTuple):
    language: str
    distance: float


class Space:
    """Distances are cosine distances from the languages' mean, so what all of them share counts for nothing."""

    def __init__(self, vectors: Mapping[str, np.ndarray]) -> None:
        self.codes = list(vectors)
        points = np.array(list(vectors.values()), float)
        self.center = points.mean(0)
        self.points = self._normalize(points)

    def _normalize(self, vectors: np.ndarray) -> np.ndarray:
        centered = vectors - self.center
        return centered / np.linalg.norm(centered, axis=-1, keepdims=True).clip(min=1e-12)

    def nearest(self, vector: np.ndarray, excluded_code: str | None = None) -> list[Neighbour]:
        found = map(
            Neighbour, self.codes, (1 - self.points @ self._normalize(vector)).clip(min=0).tolist(), strict=True
        )
        return sorted((each for each in found if each.language != excluded_code), key=lambda each: each.distance)

    @property
    def families(self) -> list[str | None]:
        """None for a language with no relative here."""
        names = [bible_languages()[code].family if code in bible_languages() else None for code in self.codes]
        sizes = Counter(names)
        return [name if sizes[name] > 1 and name not in _NOT_FAMILIES else None for name in names]

    def family_agreement(self) -> tuple[int, int, float]:
        """Of the languages with a relative here: how many have one as nearest, out of how many, and by chance."""
        similarity, families = self.points @ self.points.T, self.families
        np.fill_diagonal(similarity, -np.inf)
        related = [(own, families[other]) for own, other in zip(families, similarity.argmax(1), strict=True) if own]
        chance = sum((families.count(own) - 1) / (len(families) - 1) for own, _ in related)
        return sum(own == other for own, other in related), len(related), chance
