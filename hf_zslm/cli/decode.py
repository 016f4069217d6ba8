"""`zslm decode`."""

import json
import sys
from argparse import Namespace
from itertools import batched
from pathlib import Path

lazy import numpy as np

from ..io.errors import ZslmError
from ..io.reading import read_lines
from .common import open_model, print_json, print_row
lazy from ..tasks.ctc import CtcDecoder


def _load_scores(decoder: CtcDecoder, file: str) -> np.ndarray:
    try:
        with Path(file).open("rb") as stream:
            return decoder.normalize_scores(np.lib.format.read_array(stream, allow_pickle=False))
    except ZslmError as error:
        raise ZslmError(f"{file}: {error}") from error
    except (ValueError, EOFError) as error:
        raise ZslmError(f"{file} is not a .npy file of numbers, as numpy.save writes") from error


def run(arguments: Namespace) -> None:
    try:
        labels = json.loads(Path(arguments.labels).read_bytes())
    except ValueError as error:
        raise ZslmError(f"{arguments.labels} is not a JSON list of labels or a vocab.json ({error})") from error
    options = {
        name: getattr(arguments, name)
        for name in ("word_delimiter", "lm_weight", "insertion_bonus", "beam_width")
        if name in arguments
    }
    decoder = CtcDecoder(open_model(arguments), labels, arguments.blank_index, **options)
    if arguments.tune:
        references = [line.text for line in read_lines([arguments.tune]) if line.text]
        rate = decoder.tune([_load_scores(decoder, file) for file in arguments.scores[: len(references)]], references)
        weights = f"--lm-weight {decoder.lm_weight} --insertion-bonus {decoder.insertion_bonus}"
        print(f"{rate:.1%} character errors with {weights}", file=sys.stderr)
    for files in batched(arguments.scores, 16, strict=False):
        results = decoder.decode_batch([_load_scores(decoder, file) for file in files], arguments.count)
        for file, transcripts in zip(files, results, strict=True):
            if arguments.json:
                print_json({"file": file, "transcripts": [each._asdict() for each in transcripts]})
            for text, score in () if arguments.json else transcripts:
                print_row(file, f"{score:.2f}", text)
