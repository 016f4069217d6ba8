"""A keyboard's view of a model: keystrokes in, suggestions out."""

import re
import unicodedata
from collections import deque
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..io.errors import ZslmError
from ..io.inputs import validate_text
from ..io.lines import LINE_SEPARATORS, SOFT_HYPHEN, SPACE
from ..model.conditioning import Language
from ..model.memory import MemorySnapshot
from ..scoring.incremental import State
from .completion import Completer, Suggestion, WordOptions
from .lexicon import get_lexicon
from .search import Node, run_searches

MAX_SUGGESTIONS = 100
_UNDO_STEPS = 256
_MAX_MATCHED_LENGTH = 32  # of a longer word, the beginning is taken as it was typed
_UNDO_LINES = 4  # learned lines that can be removed without indexing the memory again


def normalize_typed_text(text: str) -> str:
    """As a clean line, but for a last space, which says that the word is finished."""
    text = re.sub(f"\r\n|[{LINE_SEPARATORS}]", "\n", validate_text(text).replace(SOFT_HYPHEN, ""))
    # A last U+202F may be followed by a Mongolian suffix.
    return unicodedata.normalize("NFC", re.sub(rf"(?!(?<=[\u1800-\u18af])\u202f\Z){SPACE}", " ", text))


def collapse_spaces(text: str, previous: str = "") -> str:
    """Remove the doubled and leading spaces, which the model has never seen, from `text` after `previous`."""
    return re.sub(r"(?<=[ \n]) +", "", (previous[-1:] or "\n") + text)[1:]


class _Checkpoint(NamedTuple):
    length: int  # of the text so far
    state: State


class _LearnedLine(NamedTuple):
    length: int  # of the text, with this line
    start: int  # its range in the memory
    end: int


class Session:
    """Keeps the model's state between keystrokes. If it `learns`, each finished line goes into `lm`."""

    def __init__(self, lm: Any, language: Language, learns: bool, options: WordOptions) -> None:
        self.lm, self.learns, self.text, self._language, self._options = lm, learns, "", language, options
        self._checkpoints: deque[_Checkpoint] = deque(maxlen=_UNDO_STEPS)  # at the starts of words
        self._learned: list[_LearnedLine] = []
        self._snapshots: deque[MemorySnapshot] = deque(maxlen=_UNDO_LINES)  # from before the last learned lines
        self._offered: dict[str, list[str]] = {}  # what was suggested for each beginning of the present word
        self._root = Node()  # the last checkpoint, with all that has been computed after it
        self._memory: Tensor | None = None
        self._rewrite(0, "")

    def _get_completer(self) -> Completer:
        if self._memory is not self.lm.model.memory.symbols:
            self._memory, lexicon = self.lm.model.memory.symbols, get_lexicon(self.lm.model, self.lm.tokenizer)
            self._completer = Completer(self.lm.incremental_scorer(self._language), lexicon, self._options)
        return self._completer

    def _get_word(self) -> str:
        return self.text[self._get_completer().lexicon.find_word_start(self.text, len(self.text)) :]

    def _read(self, state: State, text: str) -> State:
        """The state after `text`. What a search from the last checkpoint has computed is not computed again."""
        scorer, node, length = self._get_completer().scorer, self._root, 0
        while state is node.state and length < len(text):
            for symbol in scorer.encode(text[length]):
                node = node.children.get(symbol) or Node()
            if node.state is not None:
                state, length = node.state, length + 1
        return scorer.read(state, text[length:])

    def type(self, keys: str) -> None:
        # A mark that is typed after its letter changes the end of the text as well as adding to it.
        kept = max(0, len(self.text) - 8)
        end = normalize_typed_text(self.text[kept:] + keys)
        same = takewhile(bool, map(str.__eq__, self.text[kept:], end, strict=False))
        self._rewrite(kept + sum(same), self.text[:kept] + end)

    def backspace(self, characters: int = 1) -> None:
        """Deleting a line's end also forgets that line."""
        kept = max(0, len(self.text) - max(0, characters))
        self._rewrite(kept, self.text[:kept])
        self._offered.clear()

    def accept(self, word: str) -> None:
        """Put a suggestion in place of the unfinished word."""
        self.backspace(len(self._get_word()))
        self.type(word)

    def _learn_line(self, line: str, length: int) -> None:
        memory = self.lm.model.memory
        self._snapshots.append(memory.snapshot())
        self.lm.learn([line])
        self._learned.append(_LearnedLine(length, len(self._snapshots[-1].symbols), len(memory.symbols)))

    def _forget_last_line(self) -> None:
        """Text that `lm.learn` has added since then stays."""
        memory, (_, start, end) = self.lm.model.memory, self._learned.pop()
        snapshot = self._snapshots.pop() if self._snapshots else None
        later = memory.symbols[end:]
        if snapshot:
            memory.restore(snapshot)
            memory.extend(later)
        else:
            memory.replace(torch.cat([memory.symbols[:start], later]))

    def _rewrite(self, unchanged: int, text: str) -> None:
        while self._learned and self._learned[-1].length > unchanged:
            self._forget_last_line()
        word_start = self._get_completer().lexicon.find_word_start(text, len(text))
        anchor = len(text) - (len(text) - word_start) % _MAX_MATCHED_LENGTH
        while self._checkpoints and self._checkpoints[-1].length > min(unchanged, anchor):
            self._checkpoints.pop()
        if not self._checkpoints or self._checkpoints[-1].state is None:
            length = self._checkpoints.pop().length if self._checkpoints else 0
            self._checkpoints.append(_Checkpoint(length, self._get_completer().scorer.start()))
        # Unless each line is learned, any number of them are read at once.
        for piece in re.findall(
            r"[^\n]*\n|[^\n]+" if self.learns else r"(?s).+", text[self._checkpoints[-1].length : anchor]
        ):
            start, state = self._checkpoints[-1]
            end = start + len(piece)
            line = text[text.rfind("\n", 0, start) + 1 : end]
            is_learned = self.learns and line.endswith("\n")
            if is_learned and line.strip() and end > unchanged:
                self._learn_line(line, end)
            if not (is_learned and self.lm.model.config.has_attention):
                previous = text[max(0, start - 1) : start]
                state = self._read(
                    state, re.sub(r"(?<=\n)\n+", "", (previous or "\n") + collapse_spaces(piece, previous))[1:]
                )
            elif text.find("\n", end) < 0:  # the line is in the memory, so it leaves the state
                state = self._get_completer().scorer.start()
            else:
                state = None  # type: ignore[assignment]  # computed only if an undo returns here
            self._checkpoints.append(_Checkpoint(end, state))
        if self._checkpoints[-1].state is not self._root.state:
            self._root = Node(self._checkpoints[-1].state)
            self._offered.clear()
        self.text = text

    def _get_state(self) -> State:
        return self._read(self._root.state, self.text[self._checkpoints[-1].length :])

    @property
    def probabilities(self) -> Tensor:
        """Of each next symbol in `lm.tokenizer.symbols`."""
        return torch.tensor(self._get_state().log_probabilities).exp()

    def characters(self, count: int = 5) -> list[Suggestion]:
        completer, count = self._get_completer(), check_count(count)
        return run_searches(completer.scorer, [completer.complete_character(Node(self._get_state()), count)])[0]

    def words(self, count: int = 3) -> list[Suggestion]:
        """A word that was offered for a shorter beginning, and typed past, is not offered again."""
        completer, word, typed = self._get_completer(), self._get_word(), self.text[self._checkpoints[-1].length :]
        passed = {text for beginning, texts in self._offered.items() if beginning != word for text in texts}
        search = completer.complete_word(self._root, word[: len(word) - len(typed)], typed, check_count(count), passed)
        (found,) = run_searches(completer.scorer, [search])
        self._offered[word] = [suggestion.text for suggestion in found]
        return found


def check_count(count: int) -> int:
    if not 1 <= count <= MAX_SUGGESTIONS:
        raise ZslmError(f"the number of suggestions must be from 1 to {MAX_SUGGESTIONS}, not {count}")
    return count
