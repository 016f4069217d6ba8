"""`zslm train`."""

import os
from argparse import Namespace
from pathlib import Path

from .. import UNIVERSAL
from ..io.atomic import MODEL_MARKER, check_output
from .common import disable_loading_bars, print_row, upload
lazy from ..language_model import LanguageModel
lazy from ..training import pretraining
lazy from ..training.recipe import Recipe


def run(arguments: Namespace) -> None:
    check_output(Path(arguments.out), arguments.overwrite, MODEL_MARKER)
    disable_loading_bars()
    model = pretraining.train(
        arguments.dataset,
        arguments.out,
        Recipe.load(arguments.recipe, arguments.set),
        arguments.fold,
        arguments.languages,
        arguments.device,
        arguments.precision,
        arguments.overwrite,
        UNIVERSAL if arguments.model == "universal" and not Path("universal").exists() else arguments.model,
    )
    if os.environ.get("RANK", "0") == "0":
        print_row(f"saved to {arguments.out}")
        upload(LanguageModel(model), arguments.push_to_hub, arguments.private)
