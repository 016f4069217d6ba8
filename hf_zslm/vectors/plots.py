"""The languages as a tree and as a map, coloured by family, and a text's cost on the way from one to another."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from scipy.cluster.hierarchy import dendrogram, linkage

from ..io.errors import ZslmError
from ..io.figures import GREY, create_figure
from .space import Space

_COLORS = ("#0b62c4", "#d95f02", "#1b9e77", "#c51b7d", "#7a4fbf", "#a07800", "#00a5c4", "#d62020", "#5c8a00")


def _assign_colors(space: Space, axes: Any) -> dict[str, str]:
    """Each language's colour, with the legend drawn."""
    if len(space.codes) < 3:
        raise ZslmError(f"a picture needs at least three languages, and this model has {len(space.codes)}")
    largest = [family for family, _ in Counter(filter(None, space.families)).most_common()]
    colors = dict(zip(largest, _COLORS, strict=False))
    handles = [axes.plot([], [], "s", color=color, label=name)[0] for name, color in (colors | {"Other": GREY}).items()]
    axes.figure.legend(handles=handles, loc="outside lower center", ncols=5, fontsize=9)
    return {code: colors.get(family or "", GREY) for code, family in zip(space.codes, space.families, strict=True)}


def draw_dendrogram(space: Space, path: Path) -> None:
    with create_figure(path, 11, 4.2) as axes:
        colors, tree = _assign_colors(space, axes), linkage(space.points, "ward", optimal_ordering=True)
        dendrogram(tree, labels=space.codes, ax=axes, link_color_func=lambda _: "#444444", leaf_rotation=90)
        for label in axes.get_xticklabels():
            label.set(color=colors[label.get_text()], fontsize=9, fontweight="bold")
        axes.set_ylabel("Ward's distance")


def draw_map(space: Space, path: Path) -> None:
    with create_figure(path, 9, 6.5) as axes:
        colors = _assign_colors(space, axes)
        directions, sizes, _ = np.linalg.svd(space.points - space.points.mean(0), full_matrices=False)
        positions, shares = directions[:, :2] * sizes[:2], sizes**2 / (sizes**2).sum()
        axes.scatter(*positions.T, s=10, c=list(colors.values()))
        for code, position in zip(space.codes, positions, strict=True):
            axes.annotate(code, position, (3, 1), textcoords="offset points", color=colors[code], fontsize=9)
        axes.set(xlabel=f"First component ({shares[0]:.0%})", ylabel=f"Second component ({shares[1]:.0%})")


def draw_paths(ends: tuple[str, str], texts: Mapping[str, Sequence[tuple[float, float]]], path: Path) -> None:
    """Each text's BPC against the share of the second language."""
    with create_figure(path, 6, 3.6) as axes:
        for (name, points), color in zip(texts.items(), _COLORS, strict=False):
            axes.plot(*zip(*points, strict=True), "o-", color=color, label=name, markersize=4)
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1], [ends[0], "0.25", "0.5", "0.75", ends[1]])
        axes.set(xlabel="Language vector", ylabel="Bits per character")
        if len(texts) > 1:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
