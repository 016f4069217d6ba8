"""People check and correct the text that they adapted to, where a typo would be predicted from its own copy."""

import zlib

import numpy as np

from ..io.symbols import split_lines
from ..scoring.incremental import IncrementalScorer
from ..scoring.score import Scorer

_FOLD_COUNT = 5


class MemoryFolds[AnyScorer: (Scorer, IncrementalScorer)]:
    """Gives a line that is in the memory a scorer without the fifth of the memory that holds it."""

    def __init__(self, scorer: AnyScorer) -> None:
        self.lines = split_lines(scorer.model.memory.symbols.numpy(force=True))
        self._folds = {line.tobytes(): zlib.crc32(line.tobytes()) % _FOLD_COUNT for line in self.lines}
        self._scorers: dict[int | None, AnyScorer] = {None: scorer}

    def get_fold(self, symbols: np.ndarray) -> int | None:
        return self._folds.get(symbols.tobytes())

    def get_scorer(self, fold: int | None) -> AnyScorer:
        if fold not in self._scorers:
            is_excluded = np.repeat([self.get_fold(line) == fold for line in self.lines], list(map(len, self.lines)))
            self._scorers[fold] = self._scorers[None].exclude(is_excluded)
        return self._scorers[fold]
