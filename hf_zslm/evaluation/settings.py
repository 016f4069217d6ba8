"""What each `setting` of the results files means. They are data, and one method scores them all."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch

from ..adaptation import online
from ..adaptation.adapt import AdaptationConfig, adapt_in_place
from ..adaptation.settings import get_attention_settings
from ..data.corpus import FEW_SHOT_LINES
from ..data.dataset import LanguageDataset, compute_digest
from ..data.languages import FOLDS
from ..data.prose import ProseDataset
from ..language_model import LanguageModel
from ..model import LaplacePrior
from ..scoring.hardware import choose_precision
from ..scoring.score import Score

type Dataset = LanguageDataset | ProseDataset
CURVE_SIZES = (10, 30, 300, 1000)
PROSE_SIZES = {"0": 0, "1": 1, "10": 10, "100": FEW_SHOT_LINES, "701": None}
_DEFAULT = AdaptationConfig()


class ModelPlan(NamedTuple):
    """A model that a setting needs, and how to train it if its directory is missing."""

    name: str
    fold: int | None
    changes: tuple[str, ...] = ()  # to the recipe
    languages: tuple[str, ...] = ()  # to train on, if not all


GIVEN_MODEL = ModelPlan("", None)  # the one that `--model` names; by default, the shipped model


class Measurable(Protocol):
    @property
    def folds(self) -> tuple[int, ...]: ...

    @property
    def languages(self) -> tuple[str, ...]:
        """Those that it is measured on, if not all of its folds'."""

    @property
    def digest(self) -> str:
        """A hash of everything but the text and the weights that decides its result."""

    def model(self, fold: int) -> ModelPlan: ...

    def measure(self, base: LanguageModel, dataset: Any, code: str, directory: Path) -> float:
        """The BPC of a language's test split. `directory` is the model's."""


@dataclass(frozen=True)
class Setting:
    start: ModelPlan | None = None  # if not the fold that held the language out
    lines: int | None = FEW_SHOT_LINES  # to adapt to; None for the whole training split
    online: bool = False
    adaptation: AdaptationConfig = _DEFAULT
    rounds: int = 1  # the lines are divided into this many texts, which are adapted to one after another
    typology: bool = True  # whether the language is named to the model
    fisher: bool = True  # if not, every weight has the prior's median precision
    folds: tuple[int, ...] = tuple(FOLDS)
    languages: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        described: list = [self.lines, self.typology, self.fisher, self.rounds]
        config = online.ONLINE_CONFIG if self.online else self.adaptation
        if self.online:
            described += [online.GROWTH, online.MIN_CHARACTERS, online.BLOCK]
        if self.online or self.lines != 0:
            # Text sizes up to a thousand symbols a line, as powers of ten.
            largest = 7 if self.online or self.lines is None else 3 + math.ceil(math.log10(self.lines))
            sizes = range(1, largest + 1) if config.effort else ()
            described += [config, *(get_attention_settings(10**size, config.effort) for size in sizes)]
        return compute_digest(repr(described))

    def model(self, fold: int) -> ModelPlan:
        return self.start or ModelPlan(f"fold{fold}", fold)

    def measure(self, base: LanguageModel, dataset: Dataset, code: str, directory: Path) -> float:
        lm = LanguageModel(base.model.fork(), base.tokenizer, base.precision)
        model, dtype = lm.model, choose_precision(lm.precision, lm.model.device)
        model.config.adapted_language = model.filter_language(code) if self.typology else None
        support = dataset.sample_support(code, self.lines)
        for index in range(self.rounds if support else 0):
            if model.prior and not self.fisher:
                model.prior = _make_isotropic(model.prior)
            config = replace(self.adaptation, posterior=index + 1 < self.rounds)  # only a later round reads it
            adapt_in_place(model, lm.tokenizer, support[index :: self.rounds], config, dtype)
        return Score.total(lm.scores(dataset.lines(code, "test"), online=self.online)).bpc


def _make_ablations(prefix: str, base: Setting) -> dict[str, Setting]:
    return {
        f"{prefix}_no_map": replace(base, adaptation=replace(_DEFAULT, effort=0.0)),
        f"{prefix}_no_memory": replace(base, adaptation=replace(_DEFAULT, counts=False)),
        f"{prefix}_no_penalty": replace(base, adaptation=replace(_DEFAULT, strength=0.0)),
        f"{prefix}_no_fisher": replace(base, fisher=False),
        f"{prefix}_twice": replace(base, rounds=2),
        f"{prefix}_twice_no_fisher": replace(base, rounds=2, fisher=False),
    }


MAIN = {
    "zero_shot": Setting(lines=0),
    "few_shot": Setting(),
    "online": Setting(lines=0, online=True),
    "full_data": Setting(GIVEN_MODEL, lines=None),
}
CURVE = {f"lines_{size}": Setting(lines=size) for size in CURVE_SIZES}
ABLATION = _make_ablations("few_shot", Setting(folds=(0,))) | {
    "zero_shot_no_typology": Setting(lines=0, typology=False, folds=(0,)),
    "few_shot_no_typology": Setting(typology=False, folds=(0,)),
}
PROSE_MAIN = {f"lines_{name}": Setting(GIVEN_MODEL, size, typology=False) for name, size in PROSE_SIZES.items()}
PROSE_ABLATION = _make_ablations("lines_100", PROSE_MAIN["lines_100"])


def _make_isotropic(prior: LaplacePrior) -> LaplacePrior:
    median = float(torch.cat([values.flatten() for values in prior.precision.values()]).median())
    return LaplacePrior(prior.mean, {name: torch.full_like(values, median) for name, values in prior.precision.items()})
