"""`zslm push`."""

from argparse import Namespace

from .common import open_model, upload


def run(arguments: Namespace) -> None:
    upload(open_model(arguments), arguments.repo, arguments.private)
