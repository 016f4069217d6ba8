"""Count-based baselines, run live on the same lines. `varikn` and `pyppmd` come with the `peers` extra."""

import math
import unicodedata
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

lazy import pyppmd
lazy import varikn

from ..data.corpus import FEW_SHOT_LINES
from ..io.lines import count_characters
from .kneser_ney import PADDED_VOCABULARY, KneserNey
from .settings import CURVE_SIZES, PROSE_SIZES, Dataset


def kneser_ney(dataset: Dataset, code: str, lines: int | None) -> float:
    return KneserNey(dataset.sample_support(code, lines)).bpc(dataset.lines(code, "test"))


def ppmd_online(dataset: Dataset, code: str) -> float:
    test = dataset.lines(code, "test")
    packed = pyppmd.compress("".join(line + "\n" for line in test).encode(), max_order=8, mem_size=1 << 27)
    return 8 * len(packed) / count_characters(test)


def _tokens(line: str) -> list[str]:
    return ["<s>", *(f"{ord(character):x}" for character in unicodedata.normalize("NFD", line)), "</s>"]


def varikn_few_shot(dataset: Dataset, code: str) -> float:
    """VariKN fits its discounts on text of its own, so it holds back a tenth of the lines."""
    support, test = dataset.lines(code, "few_shot"), dataset.lines(code, "test")
    with TemporaryDirectory() as directory:
        train, held_back, arpa = (str(Path(directory, name)) for name in ("train", "held_back", "model.arpa"))
        for path, lines in ((train, support[len(support) // 10 :]), (held_back, support[: len(support) // 10])):
            Path(path).write_text("".join(" ".join(_tokens(line)) + "\n" for line in lines), encoding="ascii")
        trainer = varikn.VarigramTrainer(True, False)
        trainer.set_datacost_scale(0.001)
        trainer.set_max_order(10)
        trainer.initialize(train, 0, 0, -1, held_back, "<s>", False, "")
        trainer.grow(1)
        trainer.write_file(arpa, True)
        model = varikn.Perplexity(arpa, 0, "", "", "", "", 0, True)
    model.set_init_hist(1)
    seen = {token for line in support[len(support) // 10 :] for token in _tokens(line)}
    bits = 0.0
    for line in test:
        model.clear_history()
        for token in _tokens(line):
            bits -= model.token_logprob(token) * math.log2(10)
            if token not in seen:  # it has paid for "unknown", and must still say which
                bits += math.log2(max(1, PADDED_VOCABULARY - len(seen)))
    return bits / count_characters(test)


Peer = Callable[[Dataset, str], float]
KNESER_NEY: dict[str, Peer] = {
    f"kneser_ney_{lines or 'all'}": partial(kneser_ney, lines=lines) for lines in (*CURVE_SIZES, FEW_SHOT_LINES, None)
}
LIBRARIES: dict[str, Peer] = {"ppmd_online": ppmd_online, "varikn_few_shot": varikn_few_shot}
PROSE_KNESER_NEY: dict[str, Peer] = {
    f"kneser_ney_{name}": partial(kneser_ney, lines=size) for name, size in PROSE_SIZES.items() if size != 0
}
BASELINES = KNESER_NEY | PROSE_KNESER_NEY | LIBRARIES
