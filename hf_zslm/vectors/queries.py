"""Questions about a model's language vectors."""

import numpy as np
import torch

from ..io.errors import ZslmError
from ..io.lines import batch_lines, count_characters
from ..io.symbols import encode_lines
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..scoring.score import make_scorer
from .space import Neighbour, Space

_SNIPPET_WORDS, _MIN_SNIPPETS, _MAX_SNIPPETS = 2, 8, 32
_SNIPPET_BUDGET = 2500  # over all languages


def get_training_vectors(model: ZslmForCausalLM) -> dict[str, np.ndarray]:
    """Of the model's training languages, less those that it cannot be conditioned on."""
    if not model.network.conditioning.width:
        raise ZslmError("this model is unconditioned (bare), so it has no language vectors")
    codes = [code for code in model.config.languages or () if model.network.conditioning.describe(code).any()]
    if not codes:
        raise ZslmError("this model lists no training language that has a vector")
    with torch.no_grad():
        return dict(zip(codes, model.language_vectors(codes, len(codes)).cpu().numpy(), strict=True))


def rank_by_vector(model: ZslmForCausalLM, code: str) -> list[Neighbour]:
    space = Space(get_training_vectors(model))
    try:
        described = model.network.conditioning.describe(code)
    except ValueError as error:
        raise ZslmError(str(error)) from error
    if not described.any():
        raise ZslmError(f"URIEL has no typology for {code}: give some of its text instead")
    return space.nearest(model.language_vectors(code)[0].detach().cpu().numpy(), code)


def rank_by_text(model: ZslmForCausalLM, tokenizer: ZslmTokenizer, lines: list[str]) -> list[Neighbour]:
    """By the BPC of short snippets under each language's vector. In a longer text, the LSTM soon stops heeding it."""
    words = " ".join(next(batch_lines(lines, 1 << 16))).split()
    codes = list(get_training_vectors(model))
    count = min(max(_MIN_SNIPPETS, _SNIPPET_BUDGET // len(codes)), _MAX_SNIPPETS)
    starts = range(0, len(words), max(_SNIPPET_WORDS, len(words) // count))[:count]
    snippets = [" ".join(words[start : start + _SNIPPET_WORDS])[:24] for start in starts]
    symbols = [encode_lines(tokenizer, [snippet])[:-1] for snippet in snippets]
    characters = count_characters(snippets) - len(snippets)
    found = [
        Neighbour(code, float(sum(map(np.sum, make_scorer(model, code).score_branches(symbols)))) / characters)
        for code in codes
    ]
    return sorted(found, key=lambda each: each.distance)
