"""Trains the models that are missing, and scores each language with the one that its setting calls for."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from tqdm.auto import tqdm

from .. import UNIVERSAL
from ..data.dataset import LanguageDataset, compute_digest
from ..data.languages import bible_languages
from ..io.errors import ZslmError
from ..language_model import LanguageModel, load
from ..scoring.hardware import reuse_freed_memory
from ..training.checkpoint import hash_weights
from ..training.pretraining import start_processes, train
from ..training.recipe import Recipe
from .baselines import BASELINES, KNESER_NEY, LIBRARIES, PROSE_KNESER_NEY
from .results import Result, add_result, delete_results, read_results
from .settings import ABLATION, CURVE, GIVEN_MODEL, MAIN, PROSE_ABLATION, PROSE_MAIN, Dataset, Measurable, ModelPlan

PROTOCOL_VERSION = 1
type Settings = Mapping[str, Measurable | None]  # None for a count-based peer
GROUPS: dict[str, dict[str, Settings]] = {
    "bible": {
        "main": MAIN,
        "curve": {**CURVE, **dict.fromkeys(KNESER_NEY)},
        "ablation": ABLATION,
        "peers": dict.fromkeys(LIBRARIES),
    },
    "prose": {"main": {**PROSE_MAIN, **dict.fromkeys(PROSE_KNESER_NEY)}, "ablation": PROSE_ABLATION},
}


@dataclass(frozen=True)
class Job:
    code: str
    name: str
    setting: Measurable | None

    @property
    def model(self) -> ModelPlan | None:
        language = bible_languages().get(self.code)
        return self.setting.model(language.fold if language else 0) if self.setting else None


@dataclass(frozen=True)
class ModelStore:
    """Where the models of a run are, and how to train those that are missing."""

    directory: Path
    recipe: str
    changes: Sequence[str] = ()
    device: str = "auto"
    precision: str = "auto"
    given: str = UNIVERSAL

    def get_source(self, plan: ModelPlan) -> str:
        return self.given if plan == GIVEN_MODEL else str(self.directory / plan.name)

    def train_missing(self, plans: Sequence[ModelPlan], dataset: Dataset) -> None:
        for plan in dict.fromkeys(plans):
            if plan != GIVEN_MODEL and not Path(self.get_source(plan)).exists():
                assert isinstance(dataset, LanguageDataset)
                recipe = Recipe.load(self.recipe, [*self.changes, *plan.changes])
                options = plan.fold, list(plan.languages), self.device, self.precision
                train(dataset.directory, self.get_source(plan), recipe, *options)


def select_settings(suite: str, requested: Sequence[str]) -> Settings:
    """`requested` has names of settings or of their groups."""
    groups = GROUPS[suite]
    known = {name: setting for group in groups.values() for name, setting in group.items()}
    names = [name for group in requested for name in groups.get(group, [group])]
    if unknown := [name for name in names if name not in known]:
        raise ZslmError(f"unknown setting {unknown[0]!r}: use {', '.join([*groups, *known])}")
    if set(names) & set(LIBRARIES) and not all(map(importlib.util.find_spec, ("varikn", "pyppmd"))):
        raise ZslmError('the live peers need varikn and pyppmd: install SWIG and CMake, then pip install ".[peers]"')
    return {name: known[name] for name in names}


def plan_bible_jobs(
    dataset: LanguageDataset, settings: Settings, folds: Sequence[int], languages: Sequence[str]
) -> list[Job]:
    if dataset.is_personal:
        raise ZslmError("this benchmark needs the Bible dataset, not one made by --texts: use `zslm score` on that")
    codes = dataset.find_languages(languages or dataset.languages)
    fold_of = {code: bible_languages()[code].fold for code in codes if bible_languages()[code].fold in folds}
    return [
        Job(code, name, setting)
        for name, setting in settings.items()
        for code in sorted(fold_of, key=fold_of.__getitem__)
        if setting is None or (fold_of[code] in setting.folds and code in (setting.languages or codes))
    ]


def describe_model(lm: LanguageModel) -> str:
    """A hash of the weights, the prior's precision and the config fields that change predictions."""
    config = lm.model.config
    fields = [config.attention_window, config.memory_capacity, config.ngram_min_size, config.memory_size]
    precision = hash_weights(values for _, values in sorted(lm.prior.precision.items())) if lm.prior else None
    return compute_digest([hash_weights(lm.model.parameters()), precision, fields])


def run_jobs(jobs: Sequence[Job], dataset: Dataset, models: ModelStore, results: Path) -> bool:
    """Safe to stop and to repeat: a figure that the file has under the same signature is not measured again.

    Rows of the same settings and models that other weights or settings produced are deleted first. Several processes
    divide the jobs between them. Returns whether this is the first process.
    """
    saved = read_results(results)  # refuse a wrong file before hours of training
    accelerator = start_processes(models.device)
    reuse_freed_memory()
    models.train_missing([job.model for job in jobs if job.model], dataset)
    open_model = lru_cache(1)(lambda plan: load(models.get_source(plan), str(accelerator.device), models.precision))
    hash_model = cache(lambda plan: describe_model(open_model(plan)))

    def describe_method(job: Job) -> str:
        return f"|weights:{hash_model(job.model)}|settings:{job.setting.digest}" if job.setting else ""

    settings, plans = {job.name: job.setting for job in jobs}, {job.model for job in jobs}
    related = [Job(code, name, settings[name]) for code, name in saved if name in settings]
    stale = [
        j for j in related if j.model in plans and not saved[j.code, j.name].signature.endswith(describe_method(j))
    ]
    if stale and accelerator.is_main_process:
        delete_results(results, [saved[job.code, job.name] for job in stale])
    rank = accelerator.process_index
    for job in tqdm(jobs[rank :: accelerator.num_processes], desc="scoring", disable=bool(rank) or None):
        if (
            job.model
            and job.model.fold is not None
            and job.code in (open_model(job.model).model.config.languages or ())
        ):
            raise ZslmError(f"the model {job.model.name} was trained on {job.code}, so it cannot be scored as held out")
        signature = f"protocol:{PROTOCOL_VERSION}|corpus:{dataset.hashes[job.code]}{describe_method(job)}"
        known = read_results(results).get((job.code, job.name))
        if known and known.signature == signature:
            continue
        if job.setting and job.model:
            bpc = job.setting.measure(open_model(job.model), dataset, job.code, Path(models.get_source(job.model)))
        else:
            bpc = BASELINES[job.name](dataset, job.code)
        add_result(results, Result(job.code, job.name, bpc, signature))
    accelerator.wait_for_everyone()
    return accelerator.is_main_process
