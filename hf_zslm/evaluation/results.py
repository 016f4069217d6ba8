"""The results file. Each figure is saved as it comes, and any number of processes may add to one file."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from ..io.atomic import atomic_output_file
from ..io.errors import ZslmError


class Result(NamedTuple):
    code: str
    setting: str
    bpc: float
    signature: str


def read_results(path: Path) -> dict[tuple[str, str], Result]:
    if not path.exists():
        return {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = [row for row in csv.reader(file) if row] or [list(Result._fields)]
    if tuple(header) != Result._fields or any(len(row) != len(header) for row in rows):
        raise ZslmError(f"{path} is not a results file with the columns {','.join(Result._fields)}")
    return {(code, setting): Result(code, setting, float(bpc), signature) for code, setting, bpc, signature in rows}


@contextmanager
def _edit_results(path: Path) -> Iterator[dict[tuple[str, str], Result]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        yield (results := read_results(path))
        with atomic_output_file(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(Result._fields)
            for row in sorted(results.values(), key=lambda row: (row.setting, row.code)):
                writer.writerow([row.code, row.setting, f"{row.bpc:.4f}", row.signature])


def add_result(path: Path, result: Result) -> None:
    with _edit_results(path) as results:
        results[result.code, result.setting] = result


def delete_results(path: Path, stale: Iterable[Result]) -> None:
    """A row that another process has replaced meanwhile stays."""
    with _edit_results(path) as results:
        for row in stale:
            if results.get((row.code, row.setting)) == row:
                del results[row.code, row.setting]
