"""Adaptation: fill the memory, run MAP inference, and update the posterior."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..io.errors import ZslmError
from ..io.lines import count_characters
from ..io.symbols import encode_lines, split_lines
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..training.prior import make_line_batch, sum_squared_gradients
from .batches import HeldOutSegments
from .map import MapSettings, maximize_posterior
from .settings import get_attention_settings, get_lstm_settings

_FISHER_SHARE = 1 / 24  # of the symbols that MAP inference trains on
_MAX_FISHER_SEGMENTS = 24


@dataclass(frozen=True)
class AdaptationConfig:
    counts: bool = True  # keep the text in the memory
    effort: float = 1.0  # a factor on the training time; 0 skips MAP inference
    posterior: bool = True  # add the text's Fisher information to the precision; only further adaptation needs it
    strength: float = 1.0  # a factor on the prior's penalty
    seed: int = 0


def adapt_in_place(
    model: ZslmForCausalLM,
    tokenizer: ZslmTokenizer,
    lines: list[str],
    config: AdaptationConfig,
    dtype: torch.dtype = torch.float32,
    progress: bool = False,
) -> None:
    """Adapt `model` to clean lines in its `adapted_language`."""
    if config.effort and model.prior is None:
        raise ZslmError(
            "this model has no prior.safetensors, which MAP inference needs: copy it from the original model, "
            "or make one with `estimate_prior`"
        )
    old = split_lines(model.memory.symbols.cpu().numpy())
    new = _fill_memory(model, split_lines(encode_lines(tokenizer, lines)), config)
    if config.effort:
        update_weights(model, new, old, count_characters(lines), config, dtype, progress)
    model.config.adapted_characters += count_characters(lines)


def _fill_memory(model: ZslmForCausalLM, lines: list[np.ndarray], config: AdaptationConfig) -> list[np.ndarray]:
    """Return `lines` in the order in which they were stored."""
    if config.effort and model.config.has_attention:
        # Attention reads the most recent entries, which must represent the whole text and not only its end.
        random.Random(config.seed).shuffle(lines)
    # The index is discarded, so that the result of MAP does not depend on how it was built.
    text = np.concatenate([model.memory.symbols.cpu().numpy(), *lines])
    model.memory.replace(torch.from_numpy(text if config.counts and model.has_memory else text[:0]))
    return lines


def update_weights(
    model: ZslmForCausalLM,
    new: list[np.ndarray],
    old: list[np.ndarray],
    characters: int,
    config: AdaptationConfig,
    dtype: torch.dtype,
    progress: bool = False,
) -> None:
    """Run MAP inference on the lines `new`, of `characters` characters, which follow the lines `old`."""
    assert model.prior is not None
    new_size = sum(map(len, new))
    # A diagonal posterior holds little of what earlier text taught, so as much of that text is replayed.
    lines = new + _sample_lines(old, new_size, config.seed)
    size = sum(map(len, lines))
    if model.config.has_attention:
        settings = get_attention_settings(size, config.effort)
    else:
        settings = get_lstm_settings(size, config.effort)
    # A little text should not move weights that have been trained on much.
    factor = min(1, math.sqrt(2 * characters / (model.config.adapted_characters + characters)))
    settings = replace(_scale_learning_rates(settings, factor), strength=settings.strength * config.strength)
    maximize_posterior(model, lines, characters * size // new_size, model.prior, settings, dtype, config.seed, progress)
    if config.posterior:
        sample = _sample_lines(new, settings.symbols * _FISHER_SHARE, config.seed)
        model.prior = model.prior.updated(model, _estimate_fisher(model, sample), new_size)
    else:
        model.prior = model.prior.recenter(model)


def _scale_learning_rates(settings: MapSettings, factor: float) -> MapSettings:
    rates = settings.optimization
    scaled = replace(rates, learning_rate=rates.learning_rate * factor, matrix_rate=rates.matrix_rate * factor)
    return replace(settings, optimization=scaled)


def _sample_lines(lines: list[np.ndarray], symbol_count: float, seed: int) -> list[np.ndarray]:
    """Random lines that hold `symbol_count` symbols, or all of them."""
    shuffled = random.Random(seed).sample(lines, len(lines))
    return shuffled[: np.cumsum(list(map(len, shuffled))).searchsorted(symbol_count) + 1]


def _estimate_fisher(model: ZslmForCausalLM, lines: list[np.ndarray]) -> dict[str, Tensor]:
    """The Fisher diagonal for each symbol."""
    network = model.network
    language = network.conditioning.describe(model.config.adapted_language)[None].to(model.device)
    if model.config.has_attention:
        segments = HeldOutSegments(model, lines, language)
        indices, memory = np.arange(len(segments.lengths))[:_MAX_FISHER_SEGMENTS], model.memory.get_index(network)
        sums = sum_squared_gradients(network, (segments.make_batch(index, memory) for index in indices[:, None]))
        size = int(segments.lengths[indices].sum())
    else:
        batches = [make_line_batch(line, language) for line in lines]
        sums, size = sum_squared_gradients(network, batches), sum(batch.symbol_count for batch in batches)
    return {name: total / size for name, total in sums.items()}
