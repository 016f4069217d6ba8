"""A saved model's card. It is made from the config alone, so it can hold neither the user's text nor their paths."""

import html
import re
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from .configuration_zslm import ZslmConfig

SIGNATURE = "<!-- Written by hf_zslm. Remove this line to keep your edits when the model is saved again. -->"
_PACKAGE = Path(__file__).parent.parent
# Inside the package once installed, and beside it in a clone. Remote code has neither.
_TEMPLATES = [_PACKAGE / "model_cards" / "template.md", _PACKAGE.parent / "model_cards" / "template.md"]
_BARE_TEMPLATE = """---
{{ card_data }}
---
{{ signature }}

A character-level language model made with hf_zslm.
{% if personal %}It contains text that it was adapted to, or can give such text back.{% endif %}
"""


def _escape_markdown(text: str) -> str:
    """Shown as typed, whatever Markdown or HTML it looks like."""
    return re.sub(r"([\\`*_\[\]|#!])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def is_edited(card: Path | None) -> bool:
    """Whether `card` exists and its user has taken it over, so that it must not be replaced."""
    return card is not None and card.exists() and SIGNATURE.encode() not in card.read_bytes()


def make_card(config: ZslmConfig, personal: bool, name: str | None = None, tags: Sequence[str] = ()) -> ModelCard:
    """`personal`: whether the model has learned from a user's text. `name` is its id on the Hub, if it has one."""
    history = config.provenance or {}
    results = history.get("results", [])
    data = ModelCardData(
        language=config.adapted_language if personal else config.languages,
        license="cc-by-sa-4.0",
        library_name="transformers",
        pipeline_tag="text-generation",
        tags=["hf_zslm", "character-level", "lstm", "low-resource", *tags],
        base_model=history.get("base_model"),
        model_name=name or "zslm",
        eval_results=[
            EvalResult(
                "text-generation", "text", result["text"], "bpc", result["bpc"], metric_name="Bits per character"
            )
            for result in results
        ]
        or None,
    )
    template = next((path.read_text(encoding="utf-8") for path in _TEMPLATES if path.exists()), _BARE_TEMPLATE)
    return ModelCard.from_template(
        data,
        template_str=template,
        signature=SIGNATURE,
        config=config,
        history=history,
        personal=personal,
        name=name or "path/to/this/model",
        literal=_escape_markdown,
    )
