"""From trained weights to a Laplace prior (section 3.2)."""

import math
import random
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import reduce
from torch import Tensor
from tqdm.auto import tqdm

from ..io.symbols import split_lines
from ..model import LaplacePrior, ZslmForCausalLM, ZslmTokenizer
from ..model.alphabet import LINE_END_ID
from ..model.attention_network import AttentionNetwork
from ..model.memory import make_segments
from ..model.network import Network
from .corpus import Document
from .episodes import Episodes
from .ngram_gate import sample_held_out_text, sample_log_uniform
from .recipe import Recipe
from .step import Batch, BatchLoss, EpisodeBatch, Optimization

_LINES_PER_EPISODE = 4
_MAX_LINE_LENGTH = 2048


def make_line_batch(symbols: np.ndarray, language: Tensor) -> Batch:
    """One line for the plain LSTM, from a zero state. It is truncated, to bound the memory of the backward pass."""
    text = torch.from_numpy(np.append(LINE_END_ID, symbols[:_MAX_LINE_LENGTH].astype(np.int64))).to(language.device)
    return Batch(text[:, None], language, torch.zeros(1, dtype=torch.bool, device=language.device))


def sum_squared_gradients(
    network: AttentionNetwork | Network, lines: Iterable[Batch | EpisodeBatch]
) -> dict[str, Tensor]:
    """The empirical Fisher diagonal (equation 9), summed over `lines`, which hold one line each.

    Dropout is off. As in MAP inference, the memory's entries are constants.
    """
    weights = dict(network.named_parameters())
    sums = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    loss, was_training = BatchLoss(network, Optimization(0), torch.float32), network.training
    network.train(not isinstance(network, Network))  # cuDNN refuses the backward pass of an nn.LSTM in evaluation mode
    for line in lines:
        with torch.enable_grad():
            gradients = torch.autograd.grad(
                loss(line)[1] * line.symbol_count, [*weights.values()], materialize_grads=True
            )
        for total, gradient in zip(sums.values(), gradients, strict=True):
            total.addcmul_(gradient, gradient)
    network.train(was_training)
    return sums


def _sample_episode_lines(network: AttentionNetwork, episodes: Episodes, index: int) -> Iterator[EpisodeBatch]:
    recipe, rng = episodes.recipe, random.Random(f"{episodes.recipe.seed}/fisher/{index}")
    memory_size = sample_log_uniform(recipe.window, recipe.max_episode_rows * recipe.window, rng)
    memory, description, text, bounds = sample_held_out_text(network, episodes, memory_size, 4 * recipe.window, rng)
    for start, end in pairwise(bounds[: _LINES_PER_EPISODE + 1]):
        yield EpisodeBatch(make_segments(text, np.array([start]), np.array([end])), description, memory)


def estimate_laplace_prior(
    model: ZslmForCausalLM,
    tokenizer: ZslmTokenizer,
    documents: list[Document],
    recipe: Recipe,
    distribute: bool = False,
) -> LaplacePrior:
    """With `distribute`, the processes divide the sampled lines between them.

    The attention network's lines come from training episodes. The plain LSTM's come equally from each document.
    """
    network, scored = model.network.requires_grad_(), []
    share = slice(PartialState().process_index, None, PartialState().num_processes) if distribute else slice(None)
    if model.config.has_attention:
        episodes = Episodes(documents, recipe, network.conditioning)

        def iterate_episode_lines() -> Iterator[EpisodeBatch]:
            indices = range(math.ceil(recipe.fisher_lines / _LINES_PER_EPISODE))[share]
            for index in tqdm(indices, desc="Fisher", leave=False, delay=2, disable=bool(share.start) or None):
                for line in _sample_episode_lines(network, episodes, index):
                    scored.append(line.segments.ids[1:])
                    yield line

        sums = sum_squared_gradients(network, iterate_episode_lines())
    else:
        rng, lines = random.Random(recipe.seed), []
        for document in documents:
            own = split_lines(document.symbols)
            sample = rng.sample(own, min(len(own), max(1, recipe.fisher_lines // len(documents))))
            language = network.conditioning.describe(document.code)[None].to(model.device)
            lines += [make_line_batch(symbols, language) for symbols in sample]
        scored, sums = (
            [line.text[1:, 0].numpy(force=True) for line in lines[share]],
            sum_squared_gradients(network, lines[share]),
        )
    characters = torch.tensor(sum(len(tokenizer.decode(symbols.tolist())) for symbols in scored), device=model.device)
    if distribute:
        characters, sums = reduce(characters, "sum"), reduce(sums, "sum")
    fisher = {name: total / characters for name, total in sums.items()}
    return LaplacePrior.standard(model).updated(model, fisher, recipe.prior_characters)
