"""The BPC of validation text during training."""

from collections.abc import Sequence

import torch
from accelerate import PartialState
from accelerate.utils import reduce

from ..io.lines import batch_lines, count_characters
from ..io.symbols import encode_lines
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..scoring.score import make_scorer


def validate(
    model: ZslmForCausalLM, tokenizer: ZslmTokenizer, texts: Sequence[tuple[str, list[str]]], characters: int
) -> float:
    """The mean BPC over the languages, each read as one text. The processes divide the languages between them."""
    process, total = PartialState(), torch.zeros((), device=model.device)
    for code, all_lines in texts[process.process_index :: process.num_processes]:
        lines = next(batch_lines(all_lines, characters))
        bits = make_scorer(model, model.filter_language(code)).advance(encode_lines(tokenizer, lines))
        total += float(bits.sum()) / count_characters(lines)
    return float(reduce(total, "sum")) / len(texts)
