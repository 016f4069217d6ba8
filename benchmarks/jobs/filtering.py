"""The calibrated filter, against a Kneser-Ney threshold that keeps 97% of the support text under cross-validation."""

import random
from statistics import mean

import numpy as np

from hf_zslm.evaluation.kneser_ney import KneserNey

from . import Case

GOOD_COUNT, FOREIGN_COUNT, JUNK_COUNT = 50, 20, 16


def generate_junk(lines: list[str], rng: random.Random) -> str:
    line = rng.choice(lines)
    word, length = rng.choice(line.split()), rng.randint(5, 20)
    return rng.choice(
        [
            rng.choice("-=_*.") * 3 * length,
            word[:2] * length,
            " ".join([word] * length),
            " ".join(str(rng.randrange(10_000)) for _ in range(length)),
            "".join(rng.sample(line, len(line))),
            rng.randbytes(length + 8).hex(),
            f'<div class="row-{length}"><a href="/page/{rng.randrange(999)}.html">&nbsp;</a></div>',
        ]
    )


def make_samples(case: Case) -> dict[str, list[str]]:
    rng = random.Random(0)
    junk = [generate_junk(case.test, rng) for _ in range(JUNK_COUNT)]
    return {"good": case.test[:GOOD_COUNT], "foreign": rng.sample(case.foreign, FOREIGN_COUNT), "junk": junk}


def measure_filtering(case: Case) -> dict[str, float]:
    held_out = [
        bits.mean()
        for fold in range(5)
        for bits in KneserNey([line for index, line in enumerate(case.support) if index % 5 != fold]).line_bits(
            case.support[fold::5]
        )
    ]
    baseline, threshold, figures = KneserNey(case.support), np.percentile(held_out, 97), {}
    line_filter = case.lm.make_filter([])
    for kind, lines in make_samples(case).items():
        is_good = kind == "good"
        figures[kind] = 100 * mean((reason is None) == is_good for reason in line_filter.iterate_reasons(lines))
        figures[f"{kind}_baseline"] = 100 * mean(
            bool(bits.mean() <= threshold) == is_good for bits in baseline.line_bits(lines)
        )
    return figures
