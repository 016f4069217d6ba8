"""What `zslm benchmark` and `zslm reproduce` share."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from .. import UNIVERSAL
from .common import disable_loading_bars
lazy from ..evaluation.report import Scores, read_scores
lazy from ..evaluation.run import Job, ModelStore, run_jobs
lazy from ..evaluation.settings import Dataset


def make_store(arguments: Namespace, directory: Path) -> ModelStore:
    given = getattr(arguments, "model", UNIVERSAL)
    return ModelStore(directory, arguments.recipe, arguments.set, arguments.device, arguments.precision, given)


def run_experiment(
    arguments: Namespace, jobs: Sequence[Job], texts: Dataset, models: ModelStore, name: str
) -> Scores | None:
    """All the results so far, in the one process that is to report them."""
    disable_loading_bars()
    results = Path(arguments.results or f"benchmarks/results/{name}.csv")
    return read_scores(results) if run_jobs(jobs, texts, models, results) else None
