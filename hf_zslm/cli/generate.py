"""`zslm generate`."""

from argparse import Namespace

from .common import (
    open_model,
    parse_language,
    print_row,
)


def run(arguments: Namespace) -> None:
    language = parse_language(arguments)
    lm = open_model(arguments)
    for index in range(arguments.count):
        seed = None if arguments.seed is None else arguments.seed + index
        print_row(
            lm.generate(
                arguments.prefix, language, length=arguments.length, temperature=arguments.temperature, seed=seed
            )
        )
