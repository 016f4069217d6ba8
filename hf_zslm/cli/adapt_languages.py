"""`zslm adapt-languages`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..io.errors import ZslmError
from .common import open_model, print_row, upload
lazy from ..data.dataset import LanguageDataset
lazy from ..language_model import LanguageModel, load


def _find_known_code(lm: LanguageModel, code: str) -> str | None:
    """None for a dataset's own name for a language, unless the model was trained under it."""
    try:
        return lm.resolve_code(code)
    except ZslmError:
        return None


def _adapt_each(
    base: LanguageModel, source: str | Path, languages: Sequence[str], split: str, out: Path
) -> Iterator[tuple[str, LanguageModel]]:
    """A model for each language, saved as `out/CODE`. One that is there already is reused, so a run can go on."""
    dataset = LanguageDataset.open(source)
    for code in dataset.find_languages(languages):
        description = (
            f"{code} {'text' if dataset.is_personal else 'Bible'}, test split, after adapting to the {split} split"
        )
        if (out / code).exists():
            adapted = load(out / code, str(base.model.device))
            results = (adapted.model.config.provenance or {}).get("results", [])
            if not any(result["text"].startswith(description) for result in results):
                raise ZslmError(f"{out / code} holds another model: choose a new directory")
        else:
            adapted = base.adapt(dataset.lines(code, split), _find_known_code(base, code), progress=True)
            seen = " (the base model was trained on this language)" * (code in (base.model.config.languages or ()))
            adapted.record(description + seen, adapted.score(dataset.lines(code, "test")).bpc)
            adapted.save_pretrained(out / code)
        yield code, adapted


def run(arguments: Namespace) -> None:
    pattern = arguments.push_to_hub or ""
    if pattern and "{code}" not in pattern:
        raise ZslmError("each language needs its own repository: put {code} in --push-to-hub, as in me/zslm-{code}")
    out = Path(arguments.out)
    for code, lm in _adapt_each(open_model(arguments), arguments.dataset, arguments.languages, arguments.split, out):
        print_row(f"saved to {out / code}")
        upload(lm, pattern.replace("{code}", code), arguments.private)
