"""`zslm check --filter`."""

import codecs
import hashlib
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, tee
from pathlib import Path
from typing import BinaryIO

from ..io.atomic import atomic_output_file
from ..io.errors import ZslmError
from ..io.lines import LINE_SEPARATORS, escape_controls
from ..io.reading import SourceLine
from .common import (
    check_new_file,
    format_location,
    open_model,
    open_ngrams,
    parse_language_code,
    read_source_lines,
    show_progress,
)
lazy from ..tasks.checking import compute_max_excess
lazy from ..tasks.filtering import CALIBRATION_LINES, LineFilter
lazy from ..training.checkpoint import hash_weights

type Classify = Callable[[Iterable[str]], Iterator[str | None]]
_CHECKPOINT_HEADER = "zslm filter checkpoint "


def _hash_line(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _classify_resumably(classify: Classify, texts: Iterator[str], checkpoint: Path, run: str) -> Iterator[str | None]:
    """The checkpoint has a hash and a verdict for each line. They are reused as far as the lines are the same."""
    header = f"{_CHECKPOINT_HEADER}{run}\n".encode()
    checkpoint.touch(0o600)
    with checkpoint.open("r+b") as file:
        if (first := file.readline(len(header))) and not first.startswith(_CHECKPOINT_HEADER.encode()):
            raise ZslmError(f"{checkpoint} is not a checkpoint of this command: move it, or choose another --out")
        valid_size = len(header)
        for text in texts if first == header else ():
            digest, _, reason = file.readline().decode(errors="replace").partition(" ")
            if digest != _hash_line(text) or not reason.endswith("\n"):
                texts = chain([text], texts)
                break
            valid_size = file.tell()
            yield reason.strip() or None
        file.seek(0)
        file.write(header)
        file.truncate(file.seek(valid_size))
        texts, again = tee(texts)
        for text, verdict in zip(again, classify(texts), strict=True):
            file.write(f"{_hash_line(text)} {verdict or ''}\n".encode())
            file.flush()
            yield verdict


def _make_classifier(arguments: Namespace, sample: list[str]) -> tuple[Classify, str]:
    """Also return a hash of the model."""
    language = parse_language_code(arguments)
    if ngrams := open_ngrams(arguments):
        model_hash = _hash_line(repr([level.log_probabilities.sum() for level in ngrams.levels]))
    else:
        lm = open_model(arguments)
        model_hash = hash_weights(lm.model.state_dict().values())
    if arguments.max_surprise is None:
        line_filter = LineFilter(ngrams.iterate_bits, None, sample) if ngrams else lm.make_filter(sample, language)
        return line_filter.iterate_reasons, model_hash
    check, limit = ngrams.iterate_bits if ngrams else lm.make_checker(language), arguments.max_surprise
    return lambda texts: (
        "surprising" if compute_max_excess(bits) > limit else None for bits in check(texts)
    ), model_hash


def _write_kept(
    arguments: Namespace, lines: Iterable[SourceLine], reasons: Iterator[str | None], output: BinaryIO
) -> None:
    encoder, dropped, is_ended = None, Counter[str](), True
    for line in lines if output.isatty() else show_progress(lines, "filtering"):
        location = format_location(arguments, line)
        if line.text and (reason := next(reasons)):
            dropped[reason] += 1
            print(
                "\r" * sys.stderr.isatty() + f"{escape_controls(location)}\t{reason}\t{escape_controls(line.text)}",
                file=sys.stderr,
            )
            continue
        # One file keeps its own encoding. Several may differ, and become UTF-8.
        encoder = encoder or codecs.getincrementalencoder(line.encoding if location.isdecimal() else "utf-8")()
        output.write(encoder.encode(line.raw if is_ended else "\n" + line.raw))
        is_ended = line.raw.endswith(("\n", "\r", *LINE_SEPARATORS))
    details = "".join(f"; {reason}: {count:,}" for reason, count in dropped.most_common())
    print(f"lines dropped: {dropped.total():,}{details}", file=sys.stderr)


def run_filter(arguments: Namespace) -> None:
    out = check_new_file(arguments, arguments.out) if arguments.out else None
    lines, again = tee(read_source_lines(arguments, blank=True))
    texts: Iterator[str] = (line.text for line in again if line.text)
    sample, language = list(islice(texts, CALIBRATION_LINES)), parse_language_code(arguments)
    (classify, model_hash), texts = _make_classifier(arguments, sample), chain(sample, texts)
    if out is None:
        return _write_kept(arguments, lines, classify(texts), sys.stdout.buffer)
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    reasons = _classify_resumably(
        classify, texts, checkpoint, _hash_line(repr([model_hash, language, arguments.max_surprise, sample]))
    )
    with atomic_output_file(out) as temporary, temporary.open("wb") as output:
        _write_kept(arguments, lines, reasons, output)
    reasons.close()  # type: ignore[attr-defined]
    checkpoint.unlink()
