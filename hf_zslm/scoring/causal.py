"""The same protocol for any causal language model, so that a subword model and ours can be compared."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..io.errors import ZslmError
from ..io.lines import count_characters
from .lstm import IGNORED, compute_target_bits
from .score import Score


def _iterate_windows(ids: list[int], context: int) -> Iterator[tuple[list[int], int]]:
    """Half-overlapping runs of tokens, and how many at the end of each are new."""
    done = 1
    while done < len(ids):
        end = min(len(ids), context if done == 1 else done + context // 2)
        yield ids[max(0, end - context) : end], end - done
        done = end


@torch.no_grad()
def score_causal(model: Any, tokenizer: Any, lines: list[str], separately: bool, batch_size: int) -> Score:
    """A text is the start token, then each line and a newline."""
    start = tokenizer.bos_token_id if tokenizer.bos_token_id is not None else tokenizer.eos_token_id
    if start is None:
        raise ZslmError("the tokenizer has no start or end token, so the first character cannot be scored")
    groups = [[line] for line in lines] if separately else [lines]
    texts = ["\n".join(group) + "\n" for group in groups]
    encoded = tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]
    if tokenizer.unk_token_id is not None and any(tokenizer.unk_token_id in ids for ids in encoded):
        raise ZslmError("the tokenizer turns some of this text into its unknown token, so its bits would be too few")
    context = min(getattr(model.config, "max_position_embeddings", None) or 2048, 2048)
    windows = [
        (text, *window) for text, ids in enumerate(encoded) for window in _iterate_windows([start, *ids], context)
    ]
    bits = np.zeros(len(texts))
    for first in range(0, len(windows), batch_size):
        batch = windows[first : first + batch_size]
        # Always padded on the right, where no real token can see it.
        rows = [torch.tensor(ids, device=model.device) for _, ids, _ in batch]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=IGNORED)
        logits = model(input_ids=padded.clamp(min=0), attention_mask=(padded != IGNORED).long()).logits
        for (text, ids, new), row, row_logits in zip(batch, rows, logits, strict=True):
            bits[text] += float(
                compute_target_bits(row_logits[len(ids) - new - 1 : len(ids) - 1], row[-new:]).double().sum()
            )
    return Score.total(map(Score, bits.tolist(), map(count_characters, groups), strict=True), keep=separately)
