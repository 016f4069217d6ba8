"""The tables and the plots, from the results files."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from statistics import mean
from typing import Any

from ..data.corpus import FEW_SHOT_LINES
from ..data.prose import GROUP_BY_NAME
from ..io.errors import ZslmError
from ..io.figures import BLUE, GREY, create_figure
from .results import read_results
from .settings import ABLATION, CURVE_SIZES, MAIN, PROSE_ABLATION, PROSE_SIZES

Scores = dict[str, dict[str, float]]  # by setting, then by language
_OURS, _THEIRS = ("hf_zslm", BLUE), ("Kneser-Ney", GREY)
_SIZES = sorted([*CURVE_SIZES, FEW_SHOT_LINES])
# Each setting of a table, and the one that it is compared with.
_BIBLE_BASELINES = dict.fromkeys(MAIN, "") | {
    "few_shot": f"kneser_ney_{FEW_SHOT_LINES}",
    "online": "ppmd_online",
    "full_data": "kneser_ney_all",
    **{f"lines_{size}": f"kneser_ney_{size}" for size in CURVE_SIZES},
    **{name: name[: name.index("shot") + 4] for name in ABLATION},
    "varikn_few_shot": "few_shot",
}
_PROSE_BASELINES = {f"lines_{size}": f"kneser_ney_{size}" for size in PROSE_SIZES} | dict.fromkeys(
    PROSE_ABLATION, "lines_100"
)


def read_scores(results: Path) -> Scores:
    scores: Scores = defaultdict(dict)
    for result in read_results(results).values():
        scores[result.setting][result.code] = result.bpc
    return scores


def _format_rows(scores: Scores, baselines: Mapping[str, str], codes: Collection[str] | None = None) -> list[str]:
    """Each setting beside its rival, on the same languages."""
    rows = []
    for name, baseline_name in baselines.items():
        own = {code: bpc for code, bpc in scores.get(name, {}).items() if codes is None or code in codes}
        baseline, compared = scores.get(baseline_name, {}), " | | "
        if own and set(own) <= set(baseline):
            wins = sum(own[code] < baseline[code] for code in own)
            compared = f"`{baseline_name}` | {mean(baseline[code] for code in own):.3f} | {wins}"
        if own:
            rows.append(f"| `{name}` | {len(own)} | {mean(own.values()):.3f} | {compared} |")
    return rows


def summarize_bibles(scores: Scores) -> str:
    """A Markdown table."""
    header = ["| Setting | Languages | BPC | Compared with | Its BPC | Lower in |", "|---|---|---|---|---|---|"]
    return "\n".join(header + _format_rows(scores, _BIBLE_BASELINES))


def _get_group(group: str) -> list[str]:
    return [name for name in GROUP_BY_NAME if GROUP_BY_NAME[name] == group]


def summarize_prose(scores: Scores) -> str:
    """A Markdown table."""
    rows = [
        "| Group | Setting | Languages | BPC | Compared with | Its BPC | Lower in |",
        "|---|---|---|---|---|---|---|",
    ]
    for group in ("test", "seen", "validation"):
        rows += [f"| {group} {row}" for row in _format_rows(scores, _PROSE_BASELINES, _get_group(group))]
    return "\n".join(rows)


def _draw_curve(
    axes: Any, scores: Scores, points: Mapping[str, str], baselines: Mapping[str, str], codes: set[str]
) -> None:
    """`points` has the label of each setting. The first is zero-shot, and has no rival."""
    for names, first, (label, color), offset in (
        ([baselines[n] for n in points][1:], 1, _THEIRS, 8),
        (points, 0, _OURS, -15),
    ):
        means = [mean(scores[name][code] for code in codes) for name in names]
        axes.plot(range(first, first + len(means)), means, "o-", color=color, label=label)
        for index, value in enumerate(means, first):
            axes.annotate(
                f"{value:.2f}",
                (index, value),
                (offset / 2, offset),
                textcoords="offset points",
                ha="center",
                color=color,
            )
    axes.set_xticks(range(len(points)), list(points.values()))
    axes.set(xlabel="Lines of text in the language", title=f"Mean over {len(codes)} languages")


def _draw_languages(axes: Any, ours: dict[str, float], theirs: dict[str, float]) -> None:
    codes = sorted(set(ours) & set(theirs), key=ours.__getitem__)
    axes.vlines(codes, [ours[code] for code in codes], [theirs[code] for code in codes], color="#cccccc")
    for scores, (label, color) in ((theirs, _THEIRS), (ours, _OURS)):
        axes.plot(codes, [scores[code] for code in codes], "o", color=color, label=label)
    axes.tick_params("x", labelsize=9, labelrotation=90 * (len(codes) > 20))
    axes.set(title=f"From {FEW_SHOT_LINES} lines")


def plot(scores: Scores, suite: str, path: Path) -> None:
    """BPC against lines of text where that curve has been run, and otherwise each language's BPC at 100 lines."""
    if suite == "prose":
        baselines, few_shot, points = _PROSE_BASELINES, "lines_100", {f"lines_{size}": size for size in PROSE_SIZES}
    else:
        baselines, few_shot = _BIBLE_BASELINES, "few_shot"
        points = {"zero_shot": "0"} | {few_shot if n == FEW_SHOT_LINES else f"lines_{n}": f"{n:,}" for n in _SIZES}
    points = (
        {name: label for name, label in points.items() if scores.get(name)}
        if scores.get(next(iter(points)))
        else points
    )
    needed = [*points, *[baselines[name] for name in points][1:]]
    codes = set.intersection(*(set(scores.get(name, ())) for name in needed))
    with create_figure(path, 8, 3.8) as axes:
        if codes and len(points) > 2:
            _draw_curve(axes, scores, points, baselines, codes.intersection(_get_group("test")) or codes)
        elif scores.get(few_shot) and scores.get(baselines[few_shot]):
            _draw_languages(axes, scores[few_shot], scores[baselines[few_shot]])
        else:
            raise ZslmError(f"the plot needs the settings {few_shot} and {baselines[few_shot]}")
        axes.set_ylabel("Bits per character (lower is better)")
        axes.margins(0.05, 0.12)
        axes.legend()
