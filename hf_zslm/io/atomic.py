"""Output that is written whole or not at all."""

import ctypes
import json
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy from filelock import FileLock, Timeout
lazy from huggingface_hub import cached_assets_path

from .errors import ZslmError

MODEL_MARKER = "config.json"
DATASET_MARKER = "zslm_dataset.json"
EXPORT_MARKER = "zslm_export.json"
_PARTIAL_LOCK = re.compile(r"\..*\.partial-[0-9a-f]{8}\.lock", re.DOTALL)


def get_cache_directory(name: str) -> Path:
    return cached_assets_path("hf_zslm", name)


def _make_sibling_path(path: Path, role: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{role}-{uuid.uuid4().hex[:8]}")


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


@contextmanager
def _partial_path(path: Path) -> Iterator[Path]:
    """A temporary path beside `path`. It is locked while in use, so that those of killed runs can be removed."""
    temporary = _make_sibling_path(path, "partial")
    for lock in filter(lambda each: _PARTIAL_LOCK.fullmatch(each.name), list(path.parent.iterdir())):
        with suppress(Timeout, OSError), FileLock(lock, timeout=0):
            if lock.with_suffix("").exists():  # if not, its owner may be about to acquire the lock
                _remove(lock.with_suffix(""))
                lock.unlink()
    lock = temporary.with_name(f"{temporary.name}.lock")
    try:
        with FileLock(lock):
            try:
                yield temporary
            finally:
                _remove(temporary)
    finally:
        lock.unlink(missing_ok=True)


def has_marker(directory: Path, marker: str) -> bool:
    """Whether `directory` is one of our models or datasets. Other programs write a `config.json` too."""
    try:
        content = json.loads((directory / marker).read_bytes())
    except OSError, ValueError:
        return False
    return marker != MODEL_MARKER or (isinstance(content, dict) and content.get("model_type") == "zslm")


def check_output_file(path: Path, overwrite: bool, inputs: Iterable[str | Path] = ()) -> Path:
    """Refuse early. An input is never replaced."""
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in inputs):
        raise ZslmError(f"{path} is an input, which is never replaced: choose another name for the output")
    if path.exists() and not overwrite:
        raise ZslmError(f"{path} already exists: choose another name, or replace it with --overwrite")
    return path


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """safetensors and tokenizers are written in Rust, and report a full disk with exceptions of their own."""
    try:
        yield
    except Exception as error:
        if code := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from error
        raise


@contextmanager
def atomic_output_file(path: Path) -> Iterator[Path]:
    """A temporary path that replaces `path` if the block ends well."""
    with _partial_path(path) as temporary:
        with _translate_write_errors(path):
            yield temporary
        _flush(temporary)
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)


def check_output(directory: Path, overwrite: bool, marker: str) -> None:
    """Refuse early. Only a directory that holds the `marker` file, and so is of our own kind, is ever replaced."""
    nearest = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise ZslmError(f"cannot write {directory}: {nearest} is a file")
    if not os.access(nearest, os.W_OK):
        raise ZslmError(f"cannot write {directory}: no permission in {nearest}")
    if directory.resolve() == Path.cwd():
        raise ZslmError("the output cannot be the current directory: name a new directory inside it")
    if directory.exists() and any(directory.iterdir()):
        if not has_marker(directory, marker):
            raise ZslmError(f"{directory} already holds other files, which are never replaced: choose a new directory")
        if not overwrite:
            raise ZslmError(f"{directory} already exists: choose another directory, or replace it with --overwrite")


@contextmanager
def atomic_output_directory(
    directory: Path, overwrite: bool, marker: str, owned: tuple[str, ...] = ()
) -> Iterator[Path]:
    """A temporary directory that replaces `directory` if the block ends well.

    What the user has put in the old directory stays. Old entries go only if rewritten, or if they match `owned`.
    """
    check_output(directory, overwrite, marker)
    directory = directory.resolve()
    with _partial_path(directory) as temporary:
        temporary.mkdir()
        if directory.exists():
            shutil.copymode(directory, temporary)
        with _translate_write_errors(directory):
            yield temporary
        for path in temporary.rglob("*"):
            if path.is_file():
                _flush(path)
                # A file keeps its permissions, and a new one gets those of the marker.
                for old in filter(Path.exists, (directory / marker, directory / path.relative_to(temporary))):
                    shutil.copymode(old, path)
        check_output(directory, overwrite, marker)
        if directory.exists():
            ours = {
                path.name for path in (*temporary.iterdir(), *(old for each in owned for old in directory.glob(each)))
            }
            shutil.copytree(
                directory,
                temporary,
                True,
                lambda parent, _: ours if Path(parent) == directory else (),
                dirs_exist_ok=True,
            )
            _exchange(temporary, directory)
        else:
            temporary.rename(directory)


def _exchange(first: Path, second: Path) -> None:
    """Swap two directories: in one step on Linux, so that even a kill leaves one of them in place."""
    current_directory, exchange = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename and rename(current_directory, bytes(first), current_directory, bytes(second), exchange) == 0:
        return
    previous = second.rename(_make_sibling_path(second, "previous"))
    try:
        first.rename(second)
    except BaseException:
        previous.rename(second)
        raise
    previous.rename(first)
