"""What the commands share."""

import json
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

lazy import torch
lazy from tqdm import tqdm
lazy from transformers.utils.logging import disable_progress_bar

from .. import UNIVERSAL
from ..io.atomic import check_output_file
from ..io.errors import ZslmError
from ..io.figures import check_figure_path
from ..io.lines import escape_controls, limit_text_size
from ..io.reading import SourceLine, read_lines
lazy from ..data.languages import resolve_language
lazy from ..export.arpa import read_arpa
lazy from ..export.ngrams import NgramModel
lazy from ..language_model import LanguageModel, load
lazy from ..model.conditioning import Language
lazy from ..scoring.hardware import reuse_freed_memory


def read_source_lines(
    arguments: Namespace, sources: list[str] | None = None, blank: bool = False
) -> Iterator[SourceLine]:
    """Reads up to the first text at once, so that a bad file is reported before torch is imported."""
    lines, opening = read_lines(sources or arguments.text, arguments.column, arguments.encoding), []
    for line in lines:
        opening.append(line)
        if line.text:
            break
    return (line for line in chain(opening, lines) if blank or line.text)


def check_new_file(arguments: Namespace, name: str) -> Path:
    inputs = [*(arguments.text or ()), *filter(None, [getattr(arguments, "test", None)])]
    return check_output_file(Path(name), arguments.overwrite, inputs)


def resolve_name(arguments: Namespace, name: str) -> str:
    """A user's model may have codes of its own, so it resolves the name itself. Otherwise a typo is reported early."""
    return resolve_language(name) if arguments.model in (None, UNIVERSAL) else name


def parse_language_code(arguments: Namespace) -> str | None:
    return resolve_name(arguments, arguments.language) if arguments.language else None


def parse_language(arguments: Namespace) -> Language:
    """A code or name, a blend, or a file from `zslm fit-vector`."""
    typed = arguments.language or ""
    if typed.endswith(".json"):
        return _load_vector(Path(typed))
    if ":" not in typed:
        return parse_language_code(arguments)
    try:
        pairs = [(name, float(weight)) for name, weight in (part.split(":") for part in typed.split(","))]
    except ValueError as error:
        raise ZslmError(f"{typed!r} is not a blend such as eng:0.6,deu:0.4") from error
    blend = {resolve_name(arguments, name): weight for name, weight in pairs}
    if len(blend) < len(pairs):
        raise ZslmError(f"the blend {typed!r} names a language twice")
    return blend


def _load_vector(path: Path) -> Language:
    saved = path.read_bytes()
    try:
        return torch.tensor(json.loads(saved), dtype=torch.float32)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ZslmError(f"{path} is not a list of numbers, as `zslm fit-vector` writes") from error


def disable_loading_bars() -> None:
    disable_progress_bar()


def open_model(arguments: Namespace, source: str | None = None) -> LanguageModel:
    disable_loading_bars()
    reuse_freed_memory()
    revision = getattr(arguments, "revision", None)
    return load(source or arguments.model or UNIVERSAL, arguments.device, arguments.precision, revision=revision)


def open_ngrams(arguments: Namespace) -> NgramModel | None:
    """The n-gram model that `--fast` or `--arpa` asks for."""
    if not (arguments.fast or arguments.arpa):
        return None
    if arguments.language or getattr(arguments, "online", False) or getattr(arguments, "exact", False):
        raise ZslmError("--fast and --arpa do not go with --language, --online or --exact")
    ngrams = read_arpa(Path(arguments.arpa)) if arguments.arpa else open_model(arguments).distill()
    if not ngrams.is_character_model:
        raise ZslmError(f"{arguments.arpa} is a word model: export one with --unit character")
    return ngrams


def format_location(arguments: Namespace, line: SourceLine) -> str:
    """The line's number, after its file's name if there may be several files."""
    alone = arguments.text in ([line.source], ["-"])
    return str(line.number) if alone else f"{line.source}:{line.number}"


def show_progress[Item](lines: Iterable[Item], description: str) -> Iterable[Item]:
    """Counts lines on a terminal, if the job takes more than two seconds."""
    return tqdm(lines, description, unit=" lines", leave=False, delay=2, disable=None)


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_row(*cells: object) -> None:
    print("\t".join(escape_controls(str(cell)) for cell in cells))


def read_text(arguments: Namespace, sources: list[str] | None = None) -> list[str]:
    return list(limit_text_size(line.text for line in read_source_lines(arguments, sources)))


def check_new_figure(arguments: Namespace, name: str) -> Path:
    check_figure_path(Path(name))
    return check_new_file(arguments, name)


def upload(lm: LanguageModel, repo_id: str | None, private: bool | None) -> None:
    if repo_id:
        print_row(f"pushed to {lm.push_to_hub(repo_id, private).repo_url}")
