"""The files that a path stands for."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .atomic import DATASET_MARKER, EXPORT_MARKER, MODEL_MARKER, has_marker
from .errors import ZslmError

logger = logging.getLogger(__name__)
_SKIPPED_NAMES = {
    "system metadata": r"thumbs\.db|desktop\.ini|__macosx|~\$.*|.*\.(pfsx|typ|lng|prj|ldml|vrs|sty|ini|checkpoint)",
    "documentation": r"(readme|licen[cs]e|copying|changelog)([-_.].*)?",
    "a backup": r".*(~|\.(bak|bk|old|orig|backup|tmp|wbk|eaf\.\d+))|#.*#|backup of .*|backups?",
}


def _is_own_output(path: Path) -> bool:
    """Whether standard output or standard error is redirected to `path`."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            if path.is_file() and os.path.samestat(os.fstat(stream.fileno()), path.stat()):
                return True
    return False


def _get_skip_reason(path: Path) -> str | None:
    if not (path.is_dir() or path.is_file()):
        return "not a regular file"
    if any(has_marker(path, marker) for marker in (MODEL_MARKER, DATASET_MARKER, EXPORT_MARKER)):
        return "a model or a dataset"
    if _is_own_output(path):
        return "this command's output"
    return next(
        (kind for kind, pattern in _SKIPPED_NAMES.items() if re.fullmatch(pattern, path.name, re.IGNORECASE)), None
    )


def list_entries(directory: Path) -> Iterator[Path]:
    """The entries that may hold text, in order of name. The others are logged, unless they are hidden."""
    for path in sorted(directory.glob("[!.]*")):
        if reason := _get_skip_reason(path):
            logger.warning("skipped %s: it is %s", path, reason)
        else:
            yield path


def _walk(directory: Path, visited: set[Path]) -> Iterator[str]:
    for path in list_entries(directory):
        if path.resolve() in visited:
            logger.warning("skipped %s: it links to something that is read already", path)
            continue
        visited.add(path.resolve())
        yield from _walk(path, visited) if path.is_dir() else [str(path)]


def list_files(source: str | Path) -> list[str]:
    """`-` is standard input. Links are followed."""
    path = Path(source)
    if source == "-":
        return ["-"]
    if not path.exists():
        raise ZslmError(f"{source} does not exist")
    if _is_own_output(path):
        raise ZslmError(f"{source} is both an input and this command's output: redirect the output to another file")
    return list(_walk(path, {path.resolve()})) if path.is_dir() else [str(source)]
