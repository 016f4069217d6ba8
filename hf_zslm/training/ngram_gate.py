"""Trains the n-gram gate, with the rest of the network frozen, on large memories."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from torch import Tensor
from tqdm.auto import tqdm

from ..model.attention_network import AttentionNetwork, MemoryIndex
from ..model.memory import count_ngrams, encode_entries, make_segments, split_segments
from ..model.ngrams import Candidates, NgramGate
from .corpus import Document
from .episodes import Episodes
from .recipe import Recipe

MAX_SEGMENT_LENGTH = 512
_BLOCK_SIZE, _BLOCKS_PER_STEP = 64, 16  # positions; a step mixes blocks of several episodes
_LEARNING_RATE = 8e-3


class GateExamples(NamedTuple):
    """The gate's inputs and targets at some positions."""

    probabilities: Tensor  # [candidates]
    candidates: Candidates
    log_sizes: Tensor  # [positions]
    is_target: Tensor  # [candidates]
    other_probability: Tensor  # [positions]: the target's, where it is not a candidate


class HeldOutText(NamedTuple):
    """An episode, split into a memory and the segments to predict from it."""

    memory: MemoryIndex
    description: Tensor  # [1, features]
    text: np.ndarray
    bounds: np.ndarray  # of the segments in `text`


@torch.no_grad()
def sample_held_out_text(
    network: AttentionNetwork, episodes: Episodes, memory_size: int, query_size: int, rng: random.Random
) -> HeldOutText:
    text, description = episodes.sample_episode(memory_size + query_size, rng)
    bounds, line_bounds = split_segments(text, MAX_SEGMENT_LENGTH), split_segments(text, len(text))
    memory_size = min(memory_size, max(len(text) - query_size, len(text) // 2))  # the document may be too short
    split = line_bounds[line_bounds.searchsorted(memory_size, "right") - 1]
    vectors, memory = network.conditioning(description[None]), MemoryIndex()
    if split:
        memory = MemoryIndex((encode_entries(network, text[:split], vectors),), count_ngrams(network, text[:split]))
    bounds = bounds[bounds >= split]
    return HeldOutText(memory, description[None], text, bounds[: bounds.searchsorted(split + query_size) + 1])


def sample_log_uniform(low: float, high: float, rng: random.Random) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


@torch.no_grad()
def collect_examples(network: AttentionNetwork, held_out: HeldOutText) -> Iterator[GateExamples]:
    if (counts := held_out.memory.counts) is None:
        return
    segments = make_segments(held_out.text, held_out.bounds[:-1], held_out.bounds[1:])
    prediction, all_positions = (
        network(segments, network.conditioning(held_out.description), held_out.memory),
        np.flatnonzero(segments.has_target),
    )
    for positions in np.array_split(all_positions, math.ceil(len(all_positions) / _BLOCK_SIZE)):
        mixture = network.compute_mixture(
            prediction, positions, network.compute_softmax(prediction.hidden_states[-1][positions])
        )
        candidates = counts.find_candidates(prediction.ngram_hashes[:, positions], mixture.device)
        index, targets = candidates[:2], torch.from_numpy(segments.next_ids[positions]).to(mixture.device)
        others = mixture.index_put(index, mixture.new_zeros(())).gather(1, targets[:, None])[:, 0]
        is_target = candidates.symbols == targets[candidates.positions]
        log_sizes, on_cpu = (
            torch.full((len(positions),), math.log(counts.size)),
            Candidates(*map(Tensor.cpu, candidates)),
        )
        yield GateExamples(mixture[index].cpu(), on_cpu, log_sizes, is_target.cpu(), others.cpu())


def sample_examples(network: AttentionNetwork, episodes: Episodes, index: int) -> list[GateExamples]:
    recipe, rng = episodes.recipe, random.Random(f"{episodes.recipe.seed}/gate/{index}")
    memory_size = sample_log_uniform(max(1, network.config.ngram_min_size), recipe.gate_max_memory, rng)
    held_out = sample_held_out_text(network, episodes, memory_size, recipe.gate_query_size, rng)
    return list(collect_examples(network, held_out))


def compute_gate_nats(gate: NgramGate, blocks: Sequence[GateExamples]) -> Tensor:
    offsets = np.cumsum([0, *(len(block.log_sizes) for block in blocks)]).tolist()
    shifted = [(b.candidates.positions + offset, *b.candidates[1:]) for b, offset in zip(blocks, offsets, strict=False)]
    device, columns = gate.output.weight.device, list(zip(*blocks, strict=True))
    candidates = Candidates(*(torch.cat(parts).to(device) for parts in zip(*shifted, strict=True)))
    probabilities, log_sizes, is_target, others = (torch.cat(columns[index]).to(device) for index in (0, 2, 3, 4))
    updated, normalizer = gate(probabilities, candidates, log_sizes)
    return normalizer.log() - (others.index_add(0, candidates.positions, updated * is_target) + 1e-20).log()


@torch.enable_grad()
def fit_gate(gate: NgramGate, blocks: Sequence[GateExamples], steps: int, seed: int) -> None:
    rng, optimizer = random.Random(seed), torch.optim.AdamW(gate.requires_grad_().parameters(), betas=(0.9, 0.99))
    for step in range(steps if blocks else 0):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(1, (step + 1) / 20) * (1 - step / steps)
        compute_gate_nats(gate, rng.choices(blocks, k=_BLOCKS_PER_STEP)).mean().backward()
        torch.nn.utils.clip_grad_norm_(gate.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()


def train_gate(network: AttentionNetwork, documents: list[Document], recipe: Recipe) -> None:
    """The processes divide the episodes between them, and then each fits the same gate."""
    if network.ngram_gate is None:
        return
    large = [document for document in documents if len(document.symbols) > network.config.ngram_min_size]
    if not large:  # an untrained gate changes nothing, and MAP inference trains it on the user's text
        return
    process, episodes = PartialState(), Episodes(large, recipe, network.conditioning)
    indices = range(process.process_index, recipe.gate_episodes, process.num_processes)
    progress = tqdm(indices, desc="n-gram gate", disable=bool(process.process_index) or None)
    blocks = [block for index in progress for block in sample_examples(network, episodes, index)]
    fit_gate(network.ngram_gate, gather_object(blocks), recipe.gate_steps, recipe.seed)
