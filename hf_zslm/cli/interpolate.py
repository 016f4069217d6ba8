"""`zslm interpolate`."""

from argparse import Namespace

from .common import (
    check_new_figure,
    open_model,
    print_json,
    print_row,
    read_text,
    resolve_name,
)
lazy from ..vectors.plots import draw_paths


def run(arguments: Namespace) -> None:
    plot = check_new_figure(arguments, arguments.plot) if arguments.plot else None
    lines, names = read_text(arguments), [resolve_name(arguments, name) for name in arguments.between]
    lm = open_model(arguments)
    first, second = map(lm.resolve_code, names)
    points = lm.interpolate(lines, first, second, arguments.points)
    for share, bpc in points:
        if arguments.json:
            print_json({"share": share, "bpc": bpc})
        else:
            print_row(f"{first}:{1 - share:.2f},{second}:{share:.2f}", f"{bpc:.3f}")
    if plot:
        draw_paths((first, second), {"text": points}, plot)
