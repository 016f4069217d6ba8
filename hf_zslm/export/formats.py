"""Writes an export in any format, whole or not at all."""

import inspect
import json
import logging
from pathlib import Path
from typing import Any

from ..io.atomic import EXPORT_MARKER, atomic_output_directory, check_output_file
from ..io.errors import ZslmError
from ..model import ZslmForCausalLM, ZslmTokenizer
from .arpa import distill_ngrams, write_arpa
from .keyman import write_keyman_project
from .web_site import write_web_site

logger = logging.getLogger(__name__)
_FORMATS: dict[str, Any] = {"arpa": distill_ngrams, "keyman": write_keyman_project, "web": write_web_site}
_CONTENTS = {"arpa": "words and phrases of", "keyman": "the words of", "web": "all of"}


def check_exportable(model: ZslmForCausalLM) -> None:
    if not model.config.has_attention:
        raise ZslmError("only a model with memory attention can be exported: convert this one with `zslm migrate`")


def export_model(
    model: ZslmForCausalLM, tokenizer: ZslmTokenizer, path: Path, kind: str, overwrite: bool, **options: Any
) -> None:
    if kind not in _FORMATS:
        raise ZslmError(f"format must be arpa, keyman or web, not {kind!r}")
    if unknown := options.keys() - inspect.signature(_FORMATS[kind]).parameters.keys():
        raise ZslmError(f"the {kind} format has no option {min(unknown)}")
    check_exportable(model)
    if kind == "arpa":
        if path.is_dir():
            raise ZslmError(f"{path} is a directory: name a file, such as {path / 'model.arpa'}")
        check_output_file(path, overwrite).parent.mkdir(parents=True, exist_ok=True)
        write_arpa(distill_ngrams(model, tokenizer, **options), path)
    else:
        with atomic_output_directory(path, overwrite, EXPORT_MARKER, owned=("zslm.*.kpj", "gate.onnx")) as directory:
            _FORMATS[kind](model, tokenizer, directory, **options)
            (directory / EXPORT_MARKER).write_text(json.dumps({"format": kind}), encoding="ascii")
    if model.is_personal:
        logger.warning(
            "%s holds %s the text that the model learned: share it only if that may be read", path, _CONTENTS[kind]
        )
