"""A recipe is everything that decides a training run's result. The named ones are TOML files in `recipes/`."""

import hashlib
import json
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from huggingface_hub.dataclasses import strict
from huggingface_hub.errors import StrictDataclassError

from ..io.errors import ZslmError
from ..model import ZslmConfig
from .step import Optimization

RECIPES = Path(__file__).with_name("recipes")


@strict
@dataclass
class Recipe:
    name: str
    model: dict  # arguments of ZslmConfig
    optimization: dict  # arguments of Optimization
    seed: int = 0

    batching: str = "episodes"  # for the attention network; the plain LSTM takes "passages" or "paper"
    batch_size: int = 32  # rows for each process
    window: int = 64  # symbols for each row and step
    steps: int = 0
    decay: str = "linear"  # or "thirds", the paper's: a tenth of the rate after each third
    decay_share: float = 1.0  # the last share of the steps, over which a linear decay runs
    warmup_steps: int = 0

    # For episodes
    max_episode_rows: int = 192
    augmented_share: float = 0.0  # of episodes with an altered orthography
    gate_episodes: int = 0  # on which the n-gram gate is trained
    gate_max_memory: int = 4_000_000  # symbols; each of those episodes has a log-uniform memory size up to this
    gate_query_size: int = 2000  # symbols to predict in each
    gate_steps: int = 3000

    # For passages
    windows_per_passage: int = 16
    sampling: str = "languages"  # Östling's two: uniform over "sentences", or over "languages"

    # For the paper's batching
    epochs: int = 1
    window_deviation: float = 0.0
    highest_language_rate: float = 0.0  # a limit on the factor that small languages get on the learning rate; 0 is none

    # For the paper's few-shot tables
    few_shot_epochs: int = 25
    tuning_languages: int = 5  # of the fold's validation languages

    validations: int = 20  # each also writes a checkpoint
    validation_characters: int = 6000  # for each language
    max_validations_without_improvement: int = 0  # then stop, and keep the best weights; 0 keeps the last

    fisher_lines: int = 2000
    prior_characters: float = 1e5  # lambda: the precision is 1 + this * the Fisher per character

    def __post_init__(self) -> None:
        if unknown := set(self.model) - set(ZslmConfig.__annotations__):
            raise ValueError(f"the model has no setting {min(unknown)!r}")
        batchings = ("episodes",) if ZslmConfig(**self.model).has_attention else ("passages", "paper")
        if self.batching not in batchings:
            raise ValueError(f"batching must be {' or '.join(batchings)} for this architecture, not {self.batching!r}")
        if self.decay not in ("linear", "thirds") or not 0 < self.decay_share <= 1:
            raise ValueError("decay must be linear or thirds, and decay_share above 0 and at most 1")
        if self.sampling not in ("sentences", "languages"):
            raise ValueError("sampling must be sentences or languages")
        counts = [
            "few_shot_epochs",
            "tuning_languages",
            "batch_size",
            "window",
            "windows_per_passage",
            "max_episode_rows",
            "gate_max_memory",
            "gate_query_size",
            "epochs",
            "validations",
            "fisher_lines",
        ]
        for name in counts + ["steps"] * (self.batching != "paper"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1")
        if self.batching == "episodes" and self.window < 4:
            raise ValueError("window must be at least 4")
        Optimization(**self.optimization)

    @classmethod
    def load(cls, name: str | Path, changes: Sequence[str] = ()) -> Recipe:
        """A named recipe or a TOML file, with changes such as `steps=100` or `model.conditioning=bare`."""
        try:
            settings = _read(name)
            for change in changes:
                key, _, value = change.partition("=")
                _merge(settings, tomllib.loads(f"{key}={json.dumps(value) if _is_word(value) else value}"))
            return cls(name=Path(name).stem, **settings)
        except (TypeError, ValueError, StrictDataclassError) as error:
            raise ZslmError(f"bad recipe {name}: {' '.join(str(error).split())}") from error

    @property
    def signature(self) -> str:
        """Hashes the settings that differ from their defaults, so that adding a setting changes no signature."""
        changed = {item.name: value for item in fields(self) if (value := getattr(self, item.name)) != item.default}
        return f"{self.name}-{hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:6]}"

    def rate_at(self, step: int, steps: int) -> float:
        """The factor on the learning rates."""
        warmup = min(1, (step + 1) / max(1, self.warmup_steps))
        if self.decay == "thirds":
            return warmup * 0.1 ** (3 * step // steps)
        decayed = (1 - step / steps) / self.decay_share
        return warmup * decayed if self.decay_share == 1 else min(warmup, decayed)


def _is_word(value: str) -> bool:
    return value.isalpha() and value not in ("true", "false")


def _read(name: str | Path) -> dict[str, Any]:
    path = Path(name) if str(name).endswith(".toml") else RECIPES / f"{name}.toml"
    if not path.is_file():
        raise ValueError(f"use a .toml file or one of {', '.join(sorted(p.stem for p in RECIPES.glob('*.toml')))}")
    own = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    return _merge(_read(own.pop("extends")), own) if "extends" in own else own


def _merge(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    for key, value in changes.items():
        settings[key] = _merge(settings.get(key, {}), value) if isinstance(value, dict) else value
    return settings
