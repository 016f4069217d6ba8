"""Loads and saves models with the package's own classes, so no code or pickle in a directory is ever run."""

import os
from pathlib import Path
from typing import Any

from huggingface_hub.errors import HFValidationError, HTTPError, StrictDataclassError
from huggingface_hub.utils import validate_repo_id

from ..model import ZslmConfig, ZslmForCausalLM, ZslmTokenizer
from ..model.card import is_edited
from ..model.hub import describe_error
from ..model.publishing import WEIGHT_FILES
from .atomic import MODEL_MARKER, atomic_output_directory
from .errors import ZslmError


def _check_source(source: str, subfolder: str) -> None:
    if Path(source).is_dir():
        if not Path(source, subfolder, MODEL_MARKER).is_file():
            raise ZslmError(f"{source} is not a model: it has no {MODEL_MARKER}")
        return
    try:
        validate_repo_id(source)
    except HFValidationError as error:
        raise ZslmError(f"the model {source} is not a directory") from error
    if "/" not in source:
        raise ZslmError(f"the model {source} is neither a directory nor a Hub id such as account/name")


def load_model(source: str | os.PathLike, **hub_options: Any) -> tuple[ZslmForCausalLM, ZslmTokenizer]:
    source = os.fspath(source)
    _check_source(source, hub_options.get("subfolder", ""))
    try:
        settings, _ = ZslmConfig.get_config_dict(source, **hub_options)
        if settings.get("model_type") != ZslmConfig.model_type:
            raise ValueError(f"it is not an hf_zslm model, but {settings.get('model_type', 'of no known type')}")
        model = ZslmForCausalLM.from_pretrained(source, dtype="float32", **hub_options)
        tokenizer = model.make_tokenizer()
        if len(tokenizer) != model.config.vocab_size:  # the user has added tokens of their own
            tokenizer = ZslmTokenizer.from_pretrained(source, **hub_options)
    except (OSError, HTTPError) as error:
        cause = str(error).partition("\n")[0] if Path(source).is_dir() else _describe_hub_error(error)
        raise ZslmError(f"could not load {source}: {cause}") from error
    except (ValueError, RuntimeError, StrictDataclassError) as error:
        raise ZslmError(f"could not load {source}: {' '.join(str(error).split())}") from error
    return model, tokenizer


def save_model(model: ZslmForCausalLM, tokenizer: ZslmTokenizer, directory: Path, overwrite: bool) -> None:
    """Write `directory` atomically. A card that its user has edited stays."""
    with atomic_output_directory(directory, overwrite, MODEL_MARKER, owned=WEIGHT_FILES) as temporary:
        model.save_pretrained(temporary)
        tokenizer.save_pretrained(temporary)
        if is_edited(directory / "README.md"):
            (temporary / "README.md").unlink()


def _describe_hub_error(error: Exception) -> str:
    cause = describe_error(error)
    if any(f"HTTP {status}" in cause for status in ("401", "403", "404")):
        return "it is not a directory, and the Hub has no such model or revision that your token may read"
    return f"it is not a directory, and {cause}"
