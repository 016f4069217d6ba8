"""`zslm languages`."""

from argparse import Namespace
from pathlib import Path

from ..data.languages import bible_languages, get_language_name
from ..data.typology import differences, uriel
from ..io.errors import ZslmError
from .common import (
    check_new_figure,
    open_model,
    parse_language_code,
    print_json,
    print_row,
    read_text,
)
lazy from ..language_model import LanguageModel
lazy from ..vectors.plots import draw_dendrogram, draw_map
lazy from ..vectors.queries import get_training_vectors
lazy from ..vectors.space import Space


def _describe_language(code: str) -> dict[str, object]:
    known = bible_languages().get(code)
    if known is None:
        return {"code": code, "name": get_language_name(code), "family": None, "fold": None}
    return {"code": code, "name": known.name, "family": known.family, "fold": known.fold}


def _nearest_by_typology(code: str) -> list[tuple[str, float]]:
    if code not in uriel().features:
        raise ZslmError(f"URIEL has no typology for {code}: give some of its text with --text")
    sizes = {other: len(differences(code, other)) for other in bible_languages() if other != code}
    return sorted(sizes.items(), key=lambda pair: pair[1])


def _draw(lm: LanguageModel | None, pictures: dict[str, Path]) -> None:
    vectors = get_training_vectors(lm.model) if lm else {code: uriel().features[code] for code in bible_languages()}
    # Hundreds of labels would be illegible, and families are known only for the 77 Bible languages.
    with_family = {code: vector for code, vector in vectors.items() if code in bible_languages()}
    space = Space(with_family if len(vectors) > 2 * len(bible_languages()) and len(with_family) > 2 else vectors)
    for kind, path in pictures.items():
        {"dendrogram": draw_dendrogram, "map": draw_map}[kind](space, path)


def run(arguments: Namespace) -> None:
    names = {"dendrogram": arguments.dendrogram, "map": arguments.map}
    pictures = {kind: check_new_figure(arguments, name) for kind, name in names.items() if name}
    code, lines = parse_language_code(arguments), read_text(arguments) if arguments.text else []
    lm = open_model(arguments) if arguments.model or lines else None
    code = lm.resolve_code(code) if lm and code else code
    if pictures:
        _draw(lm, pictures)
    if not (code or lines):
        for each in () if pictures else (lm and lm.model.config.languages) or bible_languages():
            print_json(_describe_language(each)) if arguments.json else print_row(*_describe_language(each).values())
        return
    nearest = lm.nearest_languages(None if lines else code, lines or None) if lm else _nearest_by_typology(code or "")
    # With only a text to go by, its nearest language is the best guess at its typology.
    reference = code if code in uriel().features else nearest[0][0]
    for other, distance in nearest[: arguments.count]:
        row, unlike = _describe_language(other), differences(reference, other)
        if arguments.json:
            print_json(row | {"distance": distance, "differences": unlike, "from": reference})
        else:
            figure, source = [f"{distance:.3f}"] * bool(lm), f" from {reference}" * (reference != code)
            print_row(
                other, row["name"], row["family"], *figure, f"differs{source} in {len(unlike)}: {' '.join(unlike)}"
            )
