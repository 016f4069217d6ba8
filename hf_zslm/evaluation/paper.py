"""The columns of Ponti et al.'s three tables: a conditioning, a prior and a regime, with none of our additions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import torch

from ..adaptation.map import MapSettings, maximize_posterior
from ..data.dataset import LanguageDataset, compute_digest
from ..data.languages import FOLDS, fold_languages
from ..io.lines import batch_lines, count_characters
from ..io.symbols import encode_lines, split_lines
from ..language_model import LanguageModel
from ..model import LaplacePrior, ZslmForCausalLM
from ..scoring.hardware import choose_precision
from ..training.step import Optimization
from .results import Result, add_result, read_results
from .settings import ModelPlan

TUNING_FILE = "tuning.csv"
_ROWS, _WINDOW = 16, 48
_PLAT_WIDTH = 4
_MAX_MOVES = 6  # along one axis of the search


class Choice(NamedTuple):
    """What is tuned. `penalty` is lambda: times the Fisher per character for UNIV, and times 1 for NINF."""

    rate: float = 0.0
    penalty: float = 0.0


def search_coordinates(start: Choice, factors: Choice, cost: Callable[[Choice], float]) -> Choice:
    """Along each axis in turn, for as long as that helps, so that no method is held back by the edge of a grid."""
    best, cost = start, cache(cost)
    for axis, factor in factors._asdict().items():
        for step in (factor, 1 / factor) if factor else ():
            for _ in range(_MAX_MOVES):
                moved = best._replace(**{axis: float(f"{getattr(best, axis) * step:.3g}")})
                if not cost(moved) < cost(best) - 0.001:
                    break
                best = moved
    return best


def _get_recipe(lm: LanguageModel) -> dict:
    return (lm.model.config.provenance or {})["recipe"]


@dataclass(frozen=True)
class PaperSetting:
    regime: str  # zero, few or joint
    prior: str  # univ, ninf or fitu
    conditioning: str
    folds: tuple[int, ...] = tuple(FOLDS)
    languages: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        return compute_digest([self.regime, self.prior, self.conditioning, _ROWS, _WINDOW, _MAX_MOVES])

    def model(self, fold: int) -> ModelPlan:
        changes = [f"model.conditioning={self.conditioning}"]
        changes += [f"model.language_size={_PLAT_WIDTH}"] * (self.conditioning == "plat")
        if self.regime == "joint":
            return ModelPlan(f"{self.conditioning}-all", None, tuple(changes))
        return ModelPlan(f"{self.conditioning}-fold{fold}", fold, tuple(changes))

    def measure(self, base: LanguageModel, dataset: LanguageDataset, code: str, directory: Path) -> float:
        return self._measure_bpc(
            base, dataset, code, self._tune_hyperparameters(base, dataset, directory), dataset.lines(code, "test")
        )

    def _measure_bpc(
        self, base: LanguageModel, dataset: LanguageDataset, code: str, choice: Choice, test: list[str]
    ) -> float:
        model = self._initialize_model(base, choice)
        model.config.adapted_language = code
        if self.regime == "few":
            self._adapt(model, base, dataset.lines(code, "few_shot"), choice)
        return LanguageModel(model, base.tokenizer, base.precision).score(test).bpc

    @torch.no_grad()
    def _initialize_model(self, base: LanguageModel, choice: Choice) -> ZslmForCausalLM:
        """NINF takes nothing from the trained model but its shape."""
        model = base.model.fork()
        if self.prior == "ninf":
            with torch.random.fork_rng([]):
                torch.manual_seed(_get_recipe(base)["seed"])
                model = ZslmForCausalLM(model.config)
                for weight in model.parameters() if self.regime == "zero" else ():
                    weight.normal_(std=choice.penalty**-0.5)
            model.prior = LaplacePrior.standard(model)
        return model.to(base.model.device)  # type: ignore[arg-type]

    def _adapt(self, model: ZslmForCausalLM, base: LanguageModel, lines: list[str], choice: Choice) -> None:
        recipe, symbols = _get_recipe(base), encode_lines(base.tokenizer, lines)
        settings = MapSettings(
            steps=max(1, round(recipe["few_shot_epochs"] * len(symbols) / (_ROWS * _WINDOW))),
            rows=_ROWS,
            window=_WINDOW,
            optimization=Optimization(**recipe["optimization"] | {"learning_rate": choice.rate}),
            dropout=model.network.dropout,
            strength=choice.penalty / (recipe["prior_characters"] if self.prior == "univ" else 1),
            restart_share=0.0,
        )
        prior, dtype = None if self.prior == "fitu" else model.prior, choose_precision(base.precision, model.device)
        maximize_posterior(model, split_lines(symbols), count_characters(lines), prior, settings, dtype, recipe["seed"])

    def _tune_hyperparameters(self, base: LanguageModel, dataset: LanguageDataset, directory: Path) -> Choice:
        """On the fold's validation languages. Every trial is kept in the model's directory, so none is run twice."""
        recipe, history = _get_recipe(base), base.model.config.provenance or {}
        rate = recipe["optimization"]["learning_rate"]
        searches = {
            ("zero", "ninf"): (Choice(0, 1), Choice(0, 100)),
            ("few", "ninf"): (Choice(rate, 0.1), Choice(2, 10)),
            ("few", "univ"): (Choice(rate, 1e5), Choice(2, 5)),
            ("few", "fitu"): (Choice(rate), Choice(2)),
        }
        if (self.regime, self.prior) not in searches:
            return Choice()
        codes = fold_languages(history["fold"], dataset.languages).validation[: recipe["tuning_languages"]]

        def trial(code: str, choice: Choice) -> float:
            name = f"{self.regime} {self.prior} rate={choice.rate:g} lambda={choice.penalty:g}"
            if (code, name) not in read_results(directory / TUNING_FILE):
                lines = next(batch_lines(dataset.lines(code, "validation"), recipe["validation_characters"]))
                bpc = self._measure_bpc(base, dataset, code, choice, lines)
                add_result(directory / TUNING_FILE, Result(code, name, bpc, history["signature"]))
            return read_results(directory / TUNING_FILE)[code, name].bpc

        return search_coordinates(
            *searches[self.regime, self.prior], lambda choice: mean(trial(code, choice) for code in codes)
        )


COLUMNS = {
    "paper_zero_ninf": PaperSetting("zero", "ninf", "bare"),
    "paper_zero_univ_bare": PaperSetting("zero", "univ", "bare"),
    "paper_zero_univ_oest": PaperSetting("zero", "univ", "oest"),
    "paper_few_ninf_bare": PaperSetting("few", "ninf", "bare"),
    "paper_few_fitu_oest": PaperSetting("few", "fitu", "oest"),
    "paper_few_univ_bare": PaperSetting("few", "univ", "bare"),
    "paper_few_univ_oest": PaperSetting("few", "univ", "oest"),
    "paper_joint_bare": PaperSetting("joint", "univ", "bare"),
    "paper_joint_oest": PaperSetting("joint", "univ", "oest"),
    # The paper gives only means for PLAT, and one fold is enough to set beside them.
    "paper_zero_univ_plat": PaperSetting("zero", "univ", "plat", folds=(0,)),
    "paper_few_univ_plat": PaperSetting("few", "univ", "plat", folds=(0,)),
}
