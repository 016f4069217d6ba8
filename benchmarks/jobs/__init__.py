"""One measurement for each of the users' jobs. Each takes a `Case`, and returns its figures by name."""

from typing import NamedTuple

from hf_zslm import LanguageModel


class Case(NamedTuple):
    lm: LanguageModel
    support: list[str]  # the lines that `lm` was adapted to, which every baseline gets too
    test: list[str]
    foreign: list[str]
