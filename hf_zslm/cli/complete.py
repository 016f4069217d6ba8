"""`zslm complete`."""

from argparse import Namespace
from pathlib import Path

from .common import (
    open_model,
    parse_language,
    print_json,
    print_row,
)


def run(arguments: Namespace) -> None:
    language = parse_language(arguments)
    lm = open_model(arguments)
    if arguments.characters:
        suggestions = lm.next_characters(arguments.prefix, arguments.count, language)
    else:
        lists = {name: Path(file) for name in ("word_list", "blocklist") if (file := getattr(arguments, name))}
        suggestions = lm.complete(arguments.prefix, arguments.count, language, known_only=arguments.known_only, **lists)
    if arguments.json:
        return print_json([suggestion.to_dict() for suggestion in suggestions])
    for suggestion in suggestions:
        print_row(f"{suggestion.probability:.4f}", suggestion.text, "attested" if suggestion.attested else "unattested")
