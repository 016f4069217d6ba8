"""`zslm reproduce`."""

from argparse import Namespace
from pathlib import Path

from ..io.figures import check_figure_path
from .common import disable_loading_bars, open_model
from .experiments import make_store, run_experiment
lazy from ..data.dataset import LanguageDataset
lazy from ..evaluation import claims, ostling, paper
lazy from ..evaluation.run import plan_bible_jobs
lazy from ..training.recipe import Recipe


def run(arguments: Namespace) -> None:
    pictures = Path(arguments.pictures) if arguments.pictures else None
    if pictures:
        check_figure_path(pictures / "any.png")
    ponti = arguments.source == "ponti"
    arguments.recipe = arguments.recipe or ("paper-small" if ponti else "ostling-small")
    # A directory for each recipe, so that a larger run never picks up a smaller one's models.
    models = make_store(arguments, Path(arguments.models) / Recipe.load(arguments.recipe, arguments.set).signature)
    dataset = LanguageDataset.open(arguments.dataset)
    jobs = plan_bible_jobs(dataset, paper.COLUMNS if ponti else ostling.CAPACITY, arguments.folds, arguments.languages)
    if not ponti:
        disable_loading_bars()
        models.train_missing([ostling.JOINT_MODEL], dataset)
    scores = run_experiment(arguments, jobs, dataset, models, "papers")
    if scores is not None and ponti:
        print(claims.format_report(scores, dataset, pictures))
    elif scores is not None:
        print(
            ostling.format_report(
                scores, open_model(arguments, models.get_source(ostling.JOINT_MODEL)), dataset, pictures
            )
        )
