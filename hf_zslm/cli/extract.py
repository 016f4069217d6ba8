"""`zslm extract`."""

import sys
from argparse import Namespace

from ..io.lines import escape_controls
from .common import read_source_lines


def run(arguments: Namespace) -> None:
    escape = escape_controls if sys.stdout.isatty() else str
    for line in read_source_lines(arguments):
        print(escape(line.text))
