"""`zslm adapt`."""

from argparse import Namespace
from pathlib import Path

from ..io.atomic import MODEL_MARKER, check_output
from ..io.lines import count_characters, limit_text_size
from .common import open_model, parse_language_code, print_row, read_source_lines, upload


def run(arguments: Namespace) -> None:
    check_output(Path(arguments.out), arguments.overwrite, MODEL_MARKER)
    lines = list(limit_text_size(line.text for line in read_source_lines(arguments)))
    test = [line.text for line in read_source_lines(arguments, [arguments.test])] if arguments.test else []
    language = parse_language_code(arguments)
    base = open_model(arguments)
    adapted = base.adapt(
        lines, language, counts=not arguments.plain_map, effort=arguments.effort, seed=arguments.seed, progress=True
    )
    print(f"adapted to {len(lines):,} lines, {count_characters(lines):,} characters")
    adapted.save_pretrained(arguments.out, arguments.overwrite)  # before scoring, which may be interrupted
    if test:
        before, after = base.score(test, language), adapted.score(test)
        shared = len(set(test) & set(lines))
        description = f"{len(test):,} test lines" + f", {shared:,} of them also in the adaptation text" * bool(shared)
        adapted.record(description, after.bpc)
        print(f"bits per character on {description}: {before.bpc:.3f} before, {after.bpc:.3f} after")
        adapted.save_pretrained(arguments.out, overwrite=True)
    print_row(f"saved to {arguments.out}")
    upload(adapted, arguments.push_to_hub, arguments.private)
