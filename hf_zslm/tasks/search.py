"""The beam search behind completion, correction and CTC decoding.

A search is a generator that yields the nodes whose distributions it needs. So `run_searches` can answer many searches
with one step of the network, and a prefix that several hypotheses share is computed once.
"""

import math
from collections.abc import Generator, Hashable, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from ..scoring.incremental import IncrementalScorer

type Search[Result] = Generator[Iterable[Node], None, Result]
_MAX_ACTIVE_SEARCHES = 48


class Node:
    """A text in a prefix tree. It has no reference to its parent, so discarded branches are freed."""

    __slots__ = ("children", "source", "state")

    def __init__(self, state: Any = None, source: Any = None) -> None:
        self.state, self.source = state, source  # until it is evaluated: None, and its parent's state with its symbol
        self.children: dict[int, Node] = {}

    def get_child(self, symbol: int) -> Node:
        if symbol not in self.children:
            self.children[symbol] = Node(None, (self.state, symbol))
        return self.children[symbol]


class Hypothesis(NamedTuple):
    score: float  # a natural log probability, without that of `pending`
    node: Node
    pending: tuple[int, ...] = ()  # symbols to append
    key: Any = None  # hypotheses with one text and one key are merged, and their probabilities added
    payload: Any = None


def add_log_probabilities(first: float, second: float) -> float:
    return max(first, second) + math.log1p(math.exp(-abs(first - second)))


def advance_beam(
    hypotheses: Iterable[Hypothesis], width: int, margin: float, floor: float = -math.inf, weight: float = 1.0
) -> Search[list[Hypothesis]]:
    """Append each hypothesis's pending symbols, and return the best `width`, the best first.

    Args:
        margin: Hypotheses this far below the best are dropped.
        floor: So are those below this score.
        weight: A factor on the language model's log probabilities.
    """
    while True:
        merged: dict[Hashable, Hypothesis] = {}
        for score, node, pending, key, payload in hypotheses:
            while pending and node.state is not None and score > floor:
                score += weight * node.state.log_probabilities.item(pending[0])
                node, pending = node.get_child(pending[0]), pending[1:]
            if score > floor:
                if other := merged.get((node, pending, key)):
                    payload = payload if score > other.score else other.payload
                    score = add_log_probabilities(score, other.score)
                merged[node, pending, key] = Hypothesis(score, node, pending, key, payload)
        ranked = sorted(merged.values(), key=lambda each: -each.score)
        if complete := [each for each in ranked if not each.pending][:width]:
            floor = max(floor, complete[0].score - margin)
        complete = [each for each in complete if each.score > floor]
        # A pending symbol can only lower a score, so such a score is an upper bound.
        bound = complete[-1].score if len(complete) == width else floor
        waiting = [each for each in ranked if each.pending and each.score > bound]
        if not waiting:
            return complete
        nodes = dict.fromkeys(islice(dict.fromkeys(each.node for each in waiting), 2 * width))
        hypotheses = complete + [each for each in waiting if each.node in nodes]
        yield [each.node for each in hypotheses]


def run_searches[Result](scorer: IncrementalScorer, searches: Sequence[Search[Result]]) -> list[Result]:
    """Run `searches` side by side, and return their results in order."""
    results: dict[int, Result] = {}
    queue, active = iter(range(len(searches))), list[int]()
    while active := active + list(islice(queue, _MAX_ACTIVE_SEARCHES - len(active))):
        requested: dict[Node, None] = {}
        for index in active:
            try:
                while not (nodes := [node for node in next(searches[index]) if node.state is None]):
                    pass
                requested |= dict.fromkeys(nodes)
            except StopIteration as stop:
                results[index] = stop.value
        states = scorer.step([node.source[0] for node in requested], [node.source[1] for node in requested])
        for node, state in zip(requested, states, strict=True):
            node.state, node.source = state, None
        active = [index for index in active if index not in results]
    return [results[index] for index in range(len(searches))]
