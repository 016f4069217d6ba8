"""The stopping criterion behind `generate(stop_strings=...)`."""

from typing import Any

import torch
from torch import Tensor
from transformers import StoppingCriteria


class StopSequences(StoppingCriteria):
    """transformers matches strings against single tokens, and so misses decomposed and byte-encoded characters."""

    def __init__(self, sequences: list[list[int]]) -> None:
        if not all(sequences):
            raise ValueError("stop_strings must not contain an empty string")
        self.sequences = sequences

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Any:
        endings = input_ids[:, -max(map(len, self.sequences)) :].tolist()
        is_done = [any(row[-len(sequence) :] == sequence for sequence in self.sequences) for row in endings]
        return torch.tensor(is_done, device=input_ids.device)
