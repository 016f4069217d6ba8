"""Our run of the paper beside its own figures: the tables, each claim, and the analysis of character frequencies."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median

import numpy as np
from scipy.stats import bootstrap

from ..data.dataset import LanguageDataset
from ..io.figures import BLUE, create_figure
from ..io.lines import escape_controls
from .paper import COLUMNS
from .report import Scores

# The means that Ponti et al. print, in the order of COLUMNS.
PUBLISHED = dict(
    zip(COLUMNS, [8.572, 4.343, 4.691, 4.467, 3.007, 3.120, 2.731, 1.652, 1.550, 5.479, 3.251], strict=True)
)
PUBLISHED_CORRELATIONS = {"paper_zero_univ_bare": 0.53, "paper_few_univ_bare": -0.13}
# The column that the paper finds better, then the worse one.
CLAIMS = {
    "UNIV beats NINF, zero-shot": ("paper_zero_univ_bare", "paper_zero_ninf"),
    "UNIV beats NINF, few-shot": ("paper_few_univ_bare", "paper_few_ninf_bare"),
    "UNIV beats FITU": ("paper_few_univ_oest", "paper_few_fitu_oest"),
    "OEST hurts zero-shot": ("paper_zero_univ_bare", "paper_zero_univ_oest"),
    "OEST helps few-shot": ("paper_few_univ_oest", "paper_few_univ_bare"),
    "OEST helps joint": ("paper_joint_oest", "paper_joint_bare"),
    "PLAT is worse than OEST, zero-shot": ("paper_zero_univ_oest", "paper_zero_univ_plat"),
    "PLAT is worse than OEST, few-shot": ("paper_few_univ_oest", "paper_few_univ_plat"),
}
_SHOWN_CHARACTERS = 70


def bootstrap_interval(rows: np.ndarray, statistic: Callable[[np.ndarray], float]) -> tuple[float, float]:
    """95%, from resampling the rows, which are languages."""
    low, high = bootstrap(
        [np.arange(len(rows))], lambda draw: statistic(rows[draw]), n_resamples=5000, method="percentile", rng=0
    ).confidence_interval
    return float(low), float(high)


def format_table(header: str, rows: list[str]) -> str:
    return "\n".join(f"| {row} |" for row in [header, " | ".join(["---"] * (header.count("|") + 1)), *rows])


def format_means(scores: Scores) -> str:
    rows = [
        f"`{name}` | {len(own)} | {mean(own):.3f} | {median(own):.3f} | {published:.3f}"
        for name, published in PUBLISHED.items()
        if (own := scores.get(name, {}).values())
    ]
    return format_table("Column | Languages | Our mean | Our median | The paper's mean, over 77", rows)


def format_verdicts(scores: Scores) -> str:
    rows = []
    for claim, (better, worse) in CLAIMS.items():
        codes = sorted(set(scores.get(better, ())) & set(scores.get(worse, ())))
        if len(codes) > 1:
            margins = np.array([scores[worse][code] - scores[better][code] for code in codes])
            low, high = bootstrap_interval(margins, np.mean)
            verdict = "held" if low > 0 else "reversed" if high < 0 else "not shown"
            rows.append(
                f"{claim} | {PUBLISHED[worse] - PUBLISHED[better]:.3f} | {margins.mean():.3f} | "
                f"{low:.3f} to {high:.3f} | {(margins > 0).sum()} of {len(codes)} | {verdict}"
            )
    return format_table("Claim | The paper's margin | Ours | 95% interval | True in | Verdict", rows)


def format_language_table(scores: Scores, regime: str) -> str:
    """One of the paper's Tables 1 to 3."""
    names = [name for name, setting in COLUMNS.items() if setting.regime == regime and scores.get(name)]
    rows = [
        " | ".join([code, *(f"{scores[name][code]:.3f}" if code in scores[name] else "" for name in names)])
        for code in sorted({code for name in names for code in scores[name]})
    ]
    return format_table(
        " | ".join(["Language", *(name.removeprefix(f"paper_{regime}_").upper() for name in names)]), rows
    )


class Frequencies:
    """Each language's share of each character in its training text, the commonest characters first."""

    def __init__(self, dataset: LanguageDataset) -> None:
        counts = [Counter("".join(dataset.lines(code, "train"))) for code in dataset.languages]
        characters = sorted(set().union(*counts))
        shares = np.array([np.array([own[each] for each in characters]) / own.total() for own in counts])
        order = np.argsort(-shares.sum(0), kind="stable")
        self.codes, self.characters, self.shares = dataset.languages, [characters[i] for i in order], shares[:, order]

    @property
    def distances(self) -> dict[str, float]:
        """The cosine distance of each language from the mean of the others."""
        others = self.shares.sum(0) - self.shares
        cosines = (self.shares * others).sum(1) / np.linalg.norm(self.shares, axis=1) / np.linalg.norm(others, axis=1)
        return dict(zip(self.codes, (1 - cosines).tolist(), strict=True))

    def _points(self, scores: Scores, name: str) -> tuple[list[str], np.ndarray]:
        distances, codes = self.distances, [code for code in self.codes if code in scores.get(name, ())]
        return codes, np.array([(distances[code], scores[name][code]) for code in codes]).reshape(-1, 2)

    def correlations(self, scores: Scores) -> str:
        def pearson(points: np.ndarray) -> float:
            return float(np.corrcoef(points.T)[0, 1])

        rows = []
        for name, published in PUBLISHED_CORRELATIONS.items():
            _, points = self._points(scores, name)
            if len(points) >= 10:
                low, high = bootstrap_interval(points, pearson)
                rows.append(f"`{name}` | {published:.2f} | {pearson(points):.2f} | {low:.2f} to {high:.2f}")
        return format_table("Distance against | The paper | Ours | 95% interval", rows)

    def draw_heat_map(self, path: Path) -> None:
        order = np.argsort(list(self.distances.values()))
        labels = [escape_controls(character).replace(" ", "␣") for character in self.characters[:_SHOWN_CHARACTERS]]
        with create_figure(path, 9, 2 + len(order) / 9) as axes:
            image = axes.imshow(100 * self.shares[order, : len(labels)], cmap="Blues", norm="asinh", aspect="auto")
            axes.set_xticks(range(len(labels)), labels, fontsize=8)
            axes.set_yticks(range(len(order)), [self.codes[row] for row in order], fontsize=7)
            axes.set(xlabel="The commonest characters", ylabel="Languages, the least typical at the bottom")
            axes.figure.colorbar(image, shrink=0.4, ticks=[0, 1, 3, 10, 20], format="%d%%")

    def draw_correlations(self, scores: Scores, path: Path) -> None:
        with create_figure(path, 9, 3.6, panels=2) as panels:
            for axes, name, title in zip(panels, PUBLISHED_CORRELATIONS, ("Zero-shot", "Few-shot"), strict=True):
                codes, points = self._points(scores, name)
                axes.plot(*points.T, "o", color=BLUE, markersize=4)
                for row in {*np.argsort(points[:, 0])[-4:], *np.argsort(points[:, 1])[-2:]}:
                    axes.annotate(codes[row], points[row], (4, 0), textcoords="offset points", fontsize=8)
                axes.set(title=title, xlabel="Cosine distance from the other languages", ylabel="BPC of UNIV BARE")


def format_report(scores: Scores, dataset: LanguageDataset, pictures: Path | None) -> str:
    frequencies = Frequencies(dataset)
    if pictures:
        frequencies.draw_heat_map(pictures / "characters.png")
        frequencies.draw_correlations(scores, pictures / "distance.png")
    titles = {"zero": "Table 1: zero-shot", "joint": "Table 2: joint", "few": "Table 3: few-shot"}
    sections = {title: format_language_table(scores, regime) for regime, title in titles.items()}
    sections |= {
        "Means": format_means(scores),
        "Claims": format_verdicts(scores),
        "Correlations": frequencies.correlations(scores),
    }
    return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections.items())
