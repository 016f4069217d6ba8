"""The ARPA format, which KenLM, flashlight, pyctcdecode and Kaldi read."""

import re
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np

from ..io.atomic import atomic_output_file
from ..io.errors import ZslmError
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..tasks.lexicon import get_lexicon
from .distillation import Distillation
from .ngrams import END, START, UNKNOWN, Level, NgramModel, encode_characters, estimate_ngrams

DEFAULT_ORDERS = {"character": 6, "word": 3}  # KenLM's default build reads at most order 6
MAX_ORDER, DEFAULT_MAX_NGRAMS = 12, 300_000
MIN_UNATTESTED_COUNT = 5  # in the sampled text
_SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]


def escape_token(token: str) -> str:
    """A space is `|`. Whatever ARPA would take for syntax is a numeric character reference, such as `&#124;`."""
    return "|" if token == " " else re.sub(r"[\x00-\x1f|]|&(?=#)|<(?=/?s>|unk>)", lambda m: f"&#{ord(m[0])};", token)


def unescape_token(token: str) -> str:
    return " " if token == "|" else re.sub(r"&#(\d{1,3});", lambda match: chr(int(match[1])), token)


def distill_ngrams(
    model: ZslmForCausalLM,
    tokenizer: ZslmTokenizer,
    unit: str = "character",
    order: int | None = None,
    max_ngrams: int = DEFAULT_MAX_NGRAMS,
    unattested: bool = False,
    effort: float = 1.0,
) -> NgramModel:
    """Estimate an n-gram model from the model's own text and a much larger sample from it."""
    order = DEFAULT_ORDERS.get(unit, 0) if order is None else order
    if unit not in DEFAULT_ORDERS or not 2 <= order <= MAX_ORDER:
        raise ZslmError(f"unit must be character or word, and order from 2 to {MAX_ORDER}; got {unit!r} and {order}")
    lexicon = get_lexicon(model, tokenizer)
    if max_ngrams < (minimum := 2 * len(lexicon.characters if unit == "character" else lexicon.words.folded) + 6):
        raise ZslmError(f"max_ngrams must be at least {minimum:,} for this model's vocabulary, not {max_ngrams:,}")
    distillation = Distillation(model, tokenizer, effort)
    own = distillation.own_lines
    lines = own + distillation.lines
    if unit == "character":
        counts, attested = Counter("".join(lines)), set("".join(own))
    else:
        sentences = list(filter(None, map(lexicon.split_words, lines)))
        counts, attested = Counter(chain.from_iterable(sentences)), set(lexicon.split_words(" ".join(own)))
    others = [token for token, count in counts.most_common() if count >= MIN_UNATTESTED_COUNT and token not in attested]
    others = others[: max(0, max_ngrams // 2 - len(attested))] if unattested or unit == "character" else []
    vocabulary = ["", "", "", *sorted([*attested, *others])]
    if unit == "character":
        source = distillation.make_character_source(vocabulary)
        return estimate_ngrams(
            encode_characters(lines, vocabulary), vocabulary, order, max_ngrams, source, distillation.student_share
        )
    ids = {word: index for index, word in enumerate(vocabulary)}
    tokens = np.fromiter(
        chain.from_iterable([START, *(ids.get(w, UNKNOWN) for w in words), END] for words in sentences), np.int32
    )
    if not len(tokens):
        raise ZslmError("the model's text has no words")
    return estimate_ngrams(tokens, vocabulary, order, max_ngrams)


def write_arpa(ngrams: NgramModel, path: Path) -> None:
    names = tokens = [*_SPECIAL_TOKENS, *map(escape_token, ngrams.vocabulary[END + 1 :])]
    with atomic_output_file(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {order}={len(level.keys)}\n" for order, level in enumerate(ngrams.levels, 1))
        for order, level in enumerate(ngrams.levels, 1):
            file.write(f"\n\\{order}-grams:\n")
            keys, values, backoffs = (part.tolist() for part in level)
            if order > 1:
                names = [f"{names[key // len(tokens)]} {tokens[key % len(tokens)]}" for key in keys]
            row = "{:.6f}\t{}\t{:.6f}\n" if order < len(ngrams.levels) else "{:.6f}\t{}\n"
            file.writelines(map(row.format, values, names, backoffs, strict=True))
        file.write("\n\\end\\\n")


def read_arpa(path: Path) -> NgramModel:
    """Read what `write_arpa` wrote."""
    try:
        header, *sections = re.split(r"\n\\\d+-grams:\n", path.read_text(encoding="utf-8").rpartition("\n\\end\\")[0])
        sizes, levels, previous, ids = re.findall(r"ngram \d+=(\d+)", header), list[Level](), {"": 0}, dict[str, int]()
        for size, section in zip(sizes, sections, strict=True):
            rows = [(*row.split("\t"), "0") for row in section.split("\n") if row]
            ids = ids or {row[1]: index for index, row in enumerate(rows)}
            keys = np.array(
                [
                    previous[context] * len(ids) + ids[token]
                    for context, _, token in (row[1].rpartition(" ") for row in rows)
                ]
            )
            if len(rows) != int(size) or (np.diff(keys) <= 0).any():
                raise ValueError
            levels.append(Level(keys, *(np.array([float(row[column]) for row in rows]) for column in (0, 2))))
            previous = {row[1]: index for index, row in enumerate(rows)}
        if list(ids)[: END + 1] != _SPECIAL_TOKENS:
            raise ValueError
    except (ValueError, KeyError) as error:
        raise ZslmError(f"{path} is not a whole ARPA file from `zslm export`") from error
    return NgramModel(["", "", "", *map(unescape_token, list(ids)[END + 1 :])], levels)
