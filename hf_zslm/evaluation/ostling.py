"""The experiments of Östling's talk, on the 77 languages."""

from pathlib import Path
from statistics import mean

from ..data.corpus import sample_few_shot
from ..data.dataset import LanguageDataset
from ..data.typology import uriel
from ..io.lines import batch_lines
from ..language_model import LanguageModel
from ..vectors.plots import draw_dendrogram, draw_map, draw_paths
from ..vectors.queries import get_training_vectors
from ..vectors.space import Space
from .claims import format_table
from .report import Scores
from .settings import ModelPlan, Setting

FITTED_LINES = 32
_SCANDINAVIAN = ("dan", "isl", "nor", "swe")
_TRAINING_SETS = {
    "swedish": ("swe",),
    "danish": ("dan", "swe"),
    "scandinavian": _SCANDINAVIAN,
    "germanic": ("afr", "deu", "eng", "nld", *_SCANDINAVIAN),
    "all": (),
}
_PUBLISHED = (1.24, 1.29, 1.23, 1.26, 2.04)  # with 1, 2, 6, 15 and 991 languages
JOINT_MODEL = ModelPlan("vectors-all", None)
CAPACITY = {
    f"capacity_{name}": Setting(ModelPlan(f"vectors-{name}", None, (), codes), lines=0, languages=("swe",))
    for name, codes in _TRAINING_SETS.items()
}


def format_capacity(scores: Scores) -> str:
    rows = [
        f"`{name}` | {' '.join(codes) or 'all'} | {scores[name]['swe']:.3f} | {published:.2f}"
        for name, codes, published in zip(CAPACITY, _TRAINING_SETS.values(), _PUBLISHED, strict=True)
        if scores.get(name)
    ]
    return format_table("Setting | Trained on | Swedish BPC | Östling", rows)


def format_agreement(spaces: dict[str, Space]) -> str:
    rows = []
    for name, space in spaces.items():
        hits, related, chance = space.family_agreement()
        rows.append(f"{name} | {hits} of {related} | {chance:.1f}")
    return format_table("Vectors | Nearest neighbour is a relative | By chance", rows)


def format_fitting(lm: LanguageModel, dataset: LanguageDataset, codes: list[str]) -> str:
    """As in the talk, the model has trained on each language, and the search starts from its nearest neighbour."""
    rows, columns = [], []
    for code in codes:
        neighbour, test = lm.nearest_languages(code)[0].language, dataset.lines(code, "test")
        fitted = lm.fit_vector(sample_few_shot(dataset.lines(code, "train"), FITTED_LINES), neighbour)
        columns.append([lm.score(test, language).bpc for language in (neighbour, fitted, code)])
        rows.append(f"{code} | {neighbour} | " + " | ".join(f"{bpc:.3f}" for bpc in columns[-1]))
    rows.append("Mean | | " + " | ".join(f"{mean(column):.3f}" for column in zip(*columns, strict=True)))
    return format_table(f"Language | Start | BPC there | After {FITTED_LINES} sentences | With its own vector", rows)


def format_report(scores: Scores, lm: LanguageModel, dataset: LanguageDataset, pictures: Path | None) -> str:
    learned = Space(get_training_vectors(lm.model))
    if pictures:
        draw_dendrogram(learned, pictures / "dendrogram.png")
        draw_map(learned, pictures / "map.png")
        ends, *_ = (pair for pair in (("eng", "deu"), learned.codes[:2]) if set(pair) <= set(learned.codes))
        texts = [code for code in (*ends, "nld", "eus") if code in learned.codes]
        paths = {
            f"{code} text": lm.interpolate(next(batch_lines(dataset.lines(code, "test"), 20_000)), *ends)
            for code in texts
        }
        draw_paths((ends[0], ends[1]), paths, pictures / "blend.png")
    typology = Space({code: uriel().features[code] for code in learned.codes})
    sections = {
        "Capacity": format_capacity(scores),
        "Families": format_agreement({"Learned from text": learned, "URIEL's typology": typology}),
        "Fitting a vector": format_fitting(lm, dataset, learned.codes[:: max(1, len(learned.codes) // 7)]),
    }
    return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections.items())
