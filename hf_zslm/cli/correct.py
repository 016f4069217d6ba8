"""`zslm correct`."""

import sys
from argparse import Namespace
from itertools import tee

from ..io.errors import ZslmError
from ..io.lines import escape_controls
from .common import open_model, parse_language_code, print_json, read_source_lines, read_text, show_progress


def run(arguments: Namespace) -> None:
    (lines, again), language = tee(read_source_lines(arguments, blank=True)), parse_language_code(arguments)
    wrong, right = [read_text(arguments, [file]) for file in arguments.examples or ()] or ([], [])
    if len(wrong) != len(right):
        raise ZslmError(f"the two files of --examples must have the same lines, not {len(wrong)} and {len(right)}")
    originals, examples = (line.split_original()[0] for line in lines), zip(wrong, right, strict=True)
    results = open_model(arguments).iterate_corrections(originals, arguments.count, language, arguments.only, examples)
    is_terminal, separator = sys.stdout.isatty(), ""
    for result, line in zip(results, again if is_terminal else show_progress(again, "correcting"), strict=True):
        if arguments.json:
            edits = {
                name: [
                    edit._asdict() | {"suggestions": [s.to_dict() for s in edit.suggestions]}
                    for edit in getattr(result, name)
                ]
                for name in ("edits", "uncertain")
            }
            print_json({"file": line.source, "line": line.number, "text": result.text, **edits})
        elif is_terminal:
            print(escape_controls(result.text.expandtabs()))
        else:
            line_break = line.split_original()[1]
            sys.stdout.buffer.write((separator + result.text + line_break).encode())
            separator = "" if line_break else "\n"
