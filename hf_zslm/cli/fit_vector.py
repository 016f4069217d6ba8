"""`zslm fit-vector`."""

import json
from argparse import Namespace

from ..io.atomic import atomic_output_file
from ..io.errors import ZslmError
from .common import (
    check_new_file,
    open_model,
    parse_language,
    print_row,
    read_text,
)


def run(arguments: Namespace) -> None:
    out = check_new_file(arguments, arguments.out)
    if out.suffix != ".json":
        raise ZslmError(f"{out} must end in .json, which is how --language tells a vector from a name")
    lines, test = read_text(arguments), read_text(arguments, [arguments.test]) if arguments.test else []
    start = parse_language(arguments)
    lm = open_model(arguments)
    vector = lm.fit_vector(lines, start)
    with atomic_output_file(out) as temporary:
        temporary.write_text(json.dumps(vector.tolist()) + "\n", encoding="ascii")
    if test:
        before, after = (lm.score(test, language).bpc for language in (start, vector))
        print(f"bits per character on {len(test):,} test lines: {before:.3f} before, {after:.3f} after")
    print_row(f"saved to {out}")
