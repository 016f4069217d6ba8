"""`zslm export`."""

from argparse import Namespace

from .common import open_model, print_row

_OPTIONS = ("unit", "order", "max_ngrams", "unattested", "effort", "runtime", "language")


def run(arguments: Namespace) -> None:
    options = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    open_model(arguments).export(arguments.out, arguments.format, arguments.overwrite, **options)
    print_row(f"saved to {arguments.out}")
