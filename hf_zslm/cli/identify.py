"""`zslm identify`."""

import sys
from argparse import Namespace
from itertools import tee
from pathlib import Path

from .. import UNIVERSAL
from .common import (
    format_location,
    open_model,
    print_json,
    print_row,
    read_source_lines,
    show_progress,
)
lazy from ..language_model import make_identifier


def run(arguments: Namespace) -> None:
    lines, again = tee(read_source_lines(arguments))
    models = {source: open_model(arguments, source) for source in arguments.model or ()}
    # A model goes by its language, unless that is unknown or shared with another.
    codes = [lm.language for lm in models.values()]
    named = {
        lm.language if lm.language and codes.count(lm.language) == 1 else str(Path(source)): lm
        for source, lm in models.items()
    }
    identifier = make_identifier(named or None, open_model(arguments, UNIVERSAL))
    for answer, line in zip(
        identifier(line.text for line in lines),
        again if sys.stdout.isatty() else show_progress(again, "identifying"),
        strict=True,
    ):
        if arguments.json:
            print_json({"file": line.source, "line": line.number, **answer._asdict()})
        else:
            print_row(
                format_location(arguments, line), answer.language or "none", f"{answer.probability:.2f}", line.text
            )
