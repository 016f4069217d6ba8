"""`zslm rescore`."""

from argparse import Namespace

from .common import (
    format_location,
    open_model,
    parse_language,
    print_json,
    print_row,
    read_source_lines,
)


def run(arguments: Namespace) -> None:
    lines, language = list(read_source_lines(arguments)), parse_language(arguments)
    scores = open_model(arguments).rescore(
        [line.text for line in lines], arguments.context, language, end=arguments.end
    )
    for value, line in sorted(zip(scores, lines, strict=True), key=lambda pair: -pair[0]):
        if arguments.json:
            print_json({"file": line.source, "line": line.number, "text": line.text, "log_probability": value})
        else:
            print_row(format_location(arguments, line), f"{value:.2f}", line.text)
