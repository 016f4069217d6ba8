"""What every picture shares. matplotlib comes with the `plot` extra."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy from matplotlib import rc_context
lazy from matplotlib.figure import Figure

from .atomic import atomic_output_file
from .errors import ZslmError

BLUE, GREY = "#0b62c4", "#777777"
_FORMATS = ("png", "svg", "pdf")


def check_figure_path(path: Path) -> None:
    """Refuse before the work that the picture is to show."""
    if not importlib.util.find_spec("matplotlib"):
        raise ZslmError('plotting needs matplotlib: pip install ".[plot]"')
    if path.suffix[1:].lower() not in _FORMATS:
        raise ZslmError(f"cannot draw {path}: its name must end in .png, .svg or .pdf")


@contextmanager
def create_figure(path: Path, width: float, height: float, panels: int = 1) -> Iterator[Any]:
    """Axes to draw on, saved if the block ends well."""
    check_figure_path(path)
    style = {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False, "text.parse_math": False}
    with rc_context(style):  # type: ignore[arg-type]
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure.subplots(1, panels)
        with atomic_output_file(path) as temporary:
            figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=110)
