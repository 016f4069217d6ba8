"""Checked lines as one self-contained HTML page."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

from ..io.atomic import atomic_output_file
from ..io.lines import escape_controls
from .checking import MARKED_BITS, CheckedLine

_PAGE = Path(__file__).with_name("report.html")


def _format_row(location: str, line: CheckedLine) -> str:
    runs = ((escape(escape_controls(run)), marked) for run, marked in line.spans)
    text = "".join(f"<mark>{run}</mark>" if marked else run for run, marked in runs)
    return f'<tr><td>{line.surprise:.1f}<td>{line.bpc:.2f}<td>{escape(escape_controls(location))}<td dir="auto">{text}'


def write_report(path: Path, worst: Sequence[tuple[str, CheckedLine]], total: int) -> None:
    """`worst` pairs each line with where it is."""
    rows = "\n".join(_format_row(location, line) for location, line in worst)
    page = Template(_PAGE.read_text(encoding="utf-8"))
    with atomic_output_file(path) as temporary:
        filled = page.substitute(rows=rows, shown=f"{len(worst):,}", total=f"{total:,}", marked=f"{MARKED_BITS:g}")
        temporary.write_text(filled, encoding="utf-8")
