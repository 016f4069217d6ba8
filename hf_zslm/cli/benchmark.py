"""`zslm benchmark`."""

from argparse import Namespace
from pathlib import Path

from ..io.errors import ZslmError
from ..io.figures import check_figure_path
from .experiments import make_store, run_experiment
lazy from ..data.dataset import LanguageDataset
lazy from ..data.prose import ProseDataset, select_names
lazy from ..evaluation.report import plot, summarize_bibles, summarize_prose
lazy from ..evaluation.run import Job, plan_bible_jobs, select_settings


def run(arguments: Namespace) -> None:
    suite = arguments.suite or ("bible" if arguments.dataset else "prose")
    if (suite == "bible") != bool(arguments.dataset) or (suite == "bible" and arguments.source):
        raise ZslmError("the bible benchmark needs --dataset, and the prose benchmark takes --source instead")
    if arguments.plot:
        check_figure_path(Path(arguments.plot))
    settings, models = select_settings(suite, arguments.settings), make_store(arguments, Path(arguments.models))
    if suite == "bible":
        bibles = LanguageDataset.open(arguments.dataset)
        jobs = plan_bible_jobs(bibles, settings, arguments.folds, arguments.languages)
        scores = run_experiment(arguments, jobs, bibles, models, "bible77")
    else:
        codes = select_names(arguments.languages)
        jobs = [Job(code, name, setting) for name, setting in settings.items() for code in codes]
        scores = run_experiment(arguments, jobs, ProseDataset.open(arguments.source, codes), models, "prose")
    if scores is not None:
        print((summarize_bibles if suite == "bible" else summarize_prose)(scores))
        if arguments.plot:
            plot(scores, suite, Path(arguments.plot))
