"""The contexts in which symbols are counted, each hashed to one integer. A change here is a new format version."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..model.alphabet import Kind
from ..model.state import CONTEXT_LENGTH

HISTORY = CONTEXT_LENGTH  # the most symbols that a context reads
SYMBOL_MASK = 0xFFFF  # a key's low bits are left free for the symbol that follows
EXACT, FOLDED, KINDS = range(3)


class Context(NamedTuple):
    """The last `words` words (the unfinished one counts) and `length` symbols before them, less the `skip` latest."""

    view: int
    length: int = 0
    words: int = 0
    skip: int = 0
    longer: str | None = None  # the context whose distinct occurrences make this one's continuation counts


ORDERS = {
    "order 0": Context(EXACT, 0, longer="order 1"),
    "order 1": Context(EXACT, 1, longer="order 2"),
    "order 2": Context(EXACT, 2, longer="order 3"),
    "order 3": Context(FOLDED, 3, longer="order 4"),
    "order 4": Context(FOLDED, 4, longer="order 5"),
    "order 5": Context(FOLDED, 5, longer="order 7"),
    "order 7": Context(FOLDED, 7, longer="order 10"),
    "order 10": Context(FOLDED, 10, longer="order 15"),
    "order 15": Context(FOLDED, 15, longer="order 28"),
    "order 28": Context(FOLDED, 28),
}
CONTEXTS = ORDERS | {
    "word": Context(FOLDED, words=1, longer="two words"),
    "word and ending": Context(FOLDED, 3, words=1, longer="two words"),
    "two words": Context(FOLDED, words=2, longer="order 28"),
    "skip": Context(FOLDED, 3, skip=1, longer="order 5"),
    "pattern": Context(KINDS, 5, longer="order 5"),
}
_NAMES = list(CONTEXTS)
LONGER = np.array([_NAMES.index(context.longer or name) for name, context in CONTEXTS.items()])


def _generate_multipliers(base: int, count: int) -> ndarray:
    return np.array([pow(base, power + 1, 2**64) - 2**63 for power in range(count)])


MULTIPLIERS = _generate_multipliers(
    0x9E3779B97F4A7C15, HISTORY
)  # what a hash multiplies each symbol by, from the latest back
_SALTS = _generate_multipliers(0xD1342543DE82EF95, len(CONTEXTS))
_VIEWS, _LENGTHS, _WORDS, _SKIPS = np.array([context[:4] for context in CONTEXTS.values()]).T


def context_keys(read: ndarray, traits: ndarray) -> ndarray:
    """[positions, HISTORY] to [positions, contexts]. `traits` holds each symbol's lower-case form and kind."""
    latest_first, positions = read[:, ::-1], np.arange(len(read))[:, None]
    views = np.concatenate([latest_first[None], traits.T.take(latest_first, 1)])
    # Each context's hash is the difference of two of these running sums. They overflow on purpose.
    sums = np.zeros((len(views), len(read), HISTORY + 1), np.int64)
    ((views + 1) * MULTIPLIERS).cumsum(2, out=sums[:, :, 1:])
    words = np.zeros((len(read), 3), np.int64)  # the lengths of the last none, one and two
    for count, border in ((1, Kind.PUNCTUATION.value), (2, Kind.SPACE.value)):
        ((views[KINDS] <= border).cumsum(1) < count).sum(1, out=words[:, count])
    ends = np.minimum(words.take(_WORDS, 1) + _LENGTHS, HISTORY)
    rows = (_VIEWS * len(read) + positions) * (HISTORY + 1)
    return (sums.take(rows + ends) - sums.take(rows + _SKIPS) + _SALTS) & ~SYMBOL_MASK
