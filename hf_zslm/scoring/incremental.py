"""The incremental scorer: a batch of states that can be extended, forked and reordered."""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from itertools import batched
from numbers import Integral
from typing import Any, Protocol

import numpy as np
from numpy import ndarray
from torch import Tensor

from ..io.errors import ZslmError
from ..io.inputs import validate_text
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..model.memory import exclude_symbols
from .attention_steps import AttentionStepper
from .lstm_steps import LstmStepper

_MAX_STEPPED_SYMBOLS = 8  # a longer text is read as one sequence
_MAX_BATCH_SIZE = 256


class State(Protocol):
    """A position in a text. It never changes, so to fork, reorder or undo is to keep a reference to it."""

    @property
    def log_probabilities(self) -> ndarray:
        """[vocabulary]: the natural log probability of each next symbol."""


class IncrementalScorer:
    """Scores text piece by piece, from the model's memory as it was when the scorer was made.

    Attributes:
        symbols: The vocabulary. Text is decomposed (NFD), and a character outside the vocabulary is its UTF-8 bytes.
    """

    def __init__(self, model: ZslmForCausalLM, tokenizer: ZslmTokenizer, vector: Tensor) -> None:
        self.model, self.tokenizer, self._vector = model, tokenizer, vector
        self._stepper: Any = (
            AttentionStepper(model.network, model.get_memory_index())
            if model.config.has_attention
            else LstmStepper(model)
        )
        self._start: State | None = None
        backend = tokenizer.backend_tokenizer
        self.encode = lru_cache(1 << 14)(lambda text: tuple(backend.encode(text, add_special_tokens=False).ids))

    @property
    def symbols(self) -> list[str]:
        return self.tokenizer.symbols

    def exclude(self, is_excluded: ndarray) -> IncrementalScorer:
        """Return a copy that does not read the memory's symbols where `is_excluded`."""
        scorer, model = copy(self), self.model
        if model.config.has_attention:
            text = model.memory.symbols.numpy(force=True)
            memory = exclude_symbols(model.network, model.get_memory_index(), text, is_excluded)
            scorer._stepper = AttentionStepper(model.network, memory)
        else:
            scorer._stepper = LstmStepper(model.fork())
            scorer._stepper.model.memory.replace(model.memory.symbols[~is_excluded])
        scorer._start = None
        return scorer

    def start(self, context: str = "") -> State:
        """Return the state after `context`, which starts a line and may hold several."""
        self._start = self._start or self._stepper.start(self._vector)
        return self.read(self._start, context)

    def read(self, state: State, text: str) -> State:
        """Return the state after `text`, without scoring it. For a long text this is much faster than `extend`."""
        symbols = self.tokenizer.backend_tokenizer.encode(validate_text(text), add_special_tokens=False).ids
        if len(symbols) > _MAX_STEPPED_SYMBOLS:
            return self._stepper.read(state, symbols)
        for symbol in symbols:
            (state,) = self._stepper.step([state], [symbol])
        return state

    def step(self, states: Sequence[State], symbols: Sequence[int]) -> list[State]:
        """Return each state advanced by its symbol id, in one batch. A state may appear several times.

        Raises:
            ZslmError: If the lengths differ, or an id is not in the vocabulary.
        """
        size = self.model.config.vocab_size
        if len(states) != len(symbols) or not all(isinstance(s, Integral) and 0 <= int(s) < size for s in symbols):
            raise ZslmError(f"step needs one symbol id from 0 to {size - 1} for each of the {len(states)} states")
        batches = zip(*(batched(part, _MAX_BATCH_SIZE, strict=False) for part in (states, symbols)), strict=True)
        return [state for batch in batches for state in self._stepper.step(*batch)]

    def extend(self, states: Sequence[State], texts: Sequence[str]) -> tuple[list[State], ndarray]:
        """Advance each state by its text, which is read as it is. A newline ends the line.

        Returns:
            The new states, and the natural log probability of each text.

        Raises:
            ZslmError: If there is not one text for each state.
        """
        if isinstance(texts, str) or len(states) != len(texts):
            raise ZslmError(f"extend needs a list of {len(states)} texts, one for each state")
        encoded, states = [self.encode(validate_text(text)) for text in texts], list(states)
        totals = np.zeros(len(states))
        for time in range(max(map(len, encoded), default=0)):
            rows = [row for row, symbols in enumerate(encoded) if time < len(symbols)]
            totals[rows] += [states[row].log_probabilities[encoded[row][time]] for row in rows]
            advanced = self.step([states[row] for row in rows], [encoded[row][time] for row in rows])
            for row, state in zip(rows, advanced, strict=True):
                states[row] = state
        return states, totals
