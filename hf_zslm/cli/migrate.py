"""`zslm migrate`."""

from argparse import Namespace
from pathlib import Path

from .. import UNIVERSAL
from ..io.atomic import MODEL_MARKER, check_output
from ..io.errors import ZslmError
from .common import open_model, print_row
lazy from ..io.symbols import decode_lines


def run(arguments: Namespace) -> None:
    source, out = Path(arguments.model).resolve(), Path(arguments.out).resolve()
    if source.exists() and (out.is_relative_to(source) or source.is_relative_to(out)):
        raise ZslmError("--out must be outside the original model's directory, which is never changed")
    check_output(out, arguments.overwrite, MODEL_MARKER)
    old = open_model(arguments)
    arguments.revision = None
    if not (lines := decode_lines(old.tokenizer, old.model.memory.symbols.cpu().numpy())):
        raise ZslmError(
            "the model keeps no text, as it is a prior or was made with counts=False (--plain-map): "
            "run `zslm adapt` on the original text instead"
        )
    prior = open_model(arguments, UNIVERSAL)
    migrated = prior.adapt(lines, old.language, effort=arguments.effort, seed=arguments.seed, progress=True)
    migrated.save_pretrained(arguments.out, arguments.overwrite)
    print_row(
        f"moved {migrated.model.config.adapted_characters:,} characters to the new prior; saved to {arguments.out}"
    )
