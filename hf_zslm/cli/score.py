"""`zslm score`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import tee

from .common import (
    format_location,
    open_model,
    open_ngrams,
    parse_language,
    print_json,
    print_row,
    read_source_lines,
    show_progress,
)
lazy from ..scoring.score import Score


def run(arguments: Namespace) -> None:
    (lines, again), language = tee(read_source_lines(arguments)), parse_language(arguments)
    texts, listed = (line.text for line in lines), []
    options = {"online": arguments.online, "separately": arguments.per_line, "exact": arguments.exact}
    ngrams = open_ngrams(arguments)
    scores = ngrams.iterate_scores(texts) if ngrams else open_model(arguments).scores(texts, language, **options)

    def iterate_printed() -> Iterator[Score]:
        is_printing = arguments.per_line and sys.stdout.isatty()
        for part, line in zip(scores, again if is_printing else show_progress(again, "scoring"), strict=True):
            if arguments.per_line and arguments.json:
                listed.append({"file": line.source, "line": line.number, **part.figures})
            elif arguments.per_line:
                print_row(format_location(arguments, line), f"{part.bpc:.3f}", line.text)
            yield part

    total = Score.total(iterate_printed())
    if arguments.json:
        print_json(total.figures | ({"lines": listed} if arguments.per_line else {}))
    elif not arguments.per_line:
        print(f"{total.bpc:.3f} bits per character, over {total.characters:,} characters")
