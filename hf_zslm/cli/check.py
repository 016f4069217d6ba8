"""`zslm check`: a ranking or a report."""

import heapq
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import count, tee
from pathlib import Path

from ..io.errors import ZslmError
from ..io.lines import escape_controls
from ..io.reading import SourceLine
from .common import (
    check_new_file,
    format_location,
    open_model,
    open_ngrams,
    parse_language_code,
    print_json,
    read_source_lines,
    show_progress,
)
from .filtering import run_filter
lazy from ..tasks.checking import CheckedLine
lazy from ..tasks.report import write_report

type Checked = Iterator[tuple[SourceLine, CheckedLine]]


def run(arguments: Namespace) -> None:
    if arguments.filter and (arguments.html or arguments.json):
        raise ZslmError("--filter prints the kept lines alone, so it does not go with --html or --json")
    if arguments.filter:
        return run_filter(arguments)
    if arguments.out:
        raise ZslmError("--out is for --filter: write a ranking with --html")
    if arguments.html:
        check_new_file(arguments, arguments.html)
    (lines, again), language = tee(read_source_lines(arguments)), parse_language_code(arguments)
    ngrams = open_ngrams(arguments)
    bits = (ngrams.iterate_bits if ngrams else open_model(arguments).make_checker(language))(
        line.text for line in lines
    )
    _rank(
        arguments,
        ((line, CheckedLine(line.number, line.text, next(bits))) for line in show_progress(again, "checking")),
    )


def _rank(arguments: Namespace, checked: Checked) -> None:
    total = count()
    ranked = ((-result.surprise, next(total), line, result) for line, result in checked)
    worst = [entry[2:] for entry in heapq.nsmallest(arguments.top or (500 if arguments.html else 20), ranked)]
    if arguments.html:
        write_report(
            Path(arguments.html), [(format_location(arguments, line), result) for line, result in worst], next(total)
        )
        print(f"wrote {arguments.html}", file=sys.stderr)
    for line, result in worst:
        if arguments.json:
            figures = {"surprise": result.surprise, "bpc": result.bpc}
            print_json({"file": line.source, "line": line.number, **figures, "text": line.text, "spans": result.spans})
        elif not arguments.html:
            mark = "\x1b[7m{}\x1b[0m" if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else "⟦{}⟧"
            text = "".join(
                mark.format(escape_controls(run)) if marked else escape_controls(run) for run, marked in result.spans
            )
            print(f"{escape_controls(format_location(arguments, line))}\t{result.surprise:.1f}\t{text}")
