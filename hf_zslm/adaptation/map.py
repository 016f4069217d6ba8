"""MAP inference (section 3.3): the one loop behind UNIV, NINF and FITU, which differ only in their prior."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from ..io.errors import ZslmError
from ..model import LaplacePrior, ZslmForCausalLM
from ..model.network import Dropout
from ..training.step import Learner, Optimization
from .batches import iterate_held_out_batches, iterate_windows


@dataclass(frozen=True)
class MapSettings:
    """A step trains on about `rows * window` symbols. The attention network takes them as whole lines."""

    steps: int
    rows: int
    window: int
    optimization: Optimization
    dropout: Dropout = Dropout()  # noqa: RUF009
    strength: float = 1.0  # a factor on the prior's precision
    frozen: tuple[str, ...] = ()  # parts of the names of weights that are not trained
    restart_share: float = 0.03  # of the plain LSTM's rows that lose their state at a step
    warmup_steps: int = 3

    @property
    def symbols(self) -> int:
        return self.steps * self.rows * self.window


def maximize_posterior(
    model: ZslmForCausalLM,
    lines: list[np.ndarray],
    characters: int,
    prior: LaplacePrior | None,
    settings: MapSettings,
    dtype: torch.dtype,
    seed: int = 0,
    progress: bool = False,
) -> None:
    """Equation 10, divided by the text's `characters`, in place. With no prior it is plain fine-tuning (FITU)."""
    network, device, rng = model.network, model.device, np.random.default_rng(seed)
    for name, weight in network.named_parameters():
        weight.requires_grad_(not any(part in name for part in settings.frozen))
    learner = Learner(network, settings.optimization, dtype)
    if prior and settings.strength:
        learner.add_penalty(prior, settings.strength / characters)
    language = network.conditioning.describe(model.config.adapted_language)[None].to(device)
    batches: Iterator[Any]
    if model.config.has_attention:
        batches = iterate_held_out_batches(model, lines, language, settings.rows * settings.window, rng)
    else:
        batches = iterate_windows(lines, language, settings.rows, settings.window, settings.restart_share, rng)
        original, network.dropout = network.dropout, settings.dropout
        network.generator = torch.Generator(device).manual_seed(seed)  # other threads may draw from the global one
    steps = tqdm(range(settings.steps), desc="adapting", leave=False, delay=2, disable=None if progress else True)
    network.train()
    with torch.enable_grad():
        for step in steps:
            batch: Any = next(batches)
            loss = learner.step(batch, min(1, (step + 1) / settings.warmup_steps) * (1 - step / settings.steps))
    network.eval().requires_grad_()
    if not model.config.has_attention:
        network.dropout, network.generator = original, None
    if not loss.isfinite():
        raise ZslmError(f"non-finite loss {float(loss)} while adapting: the model's weights may be damaged")
    with torch.no_grad():
        for weight in learner.weights.values():
            weight.copy_(weight.half())  # the last bits are noise, and without them the prior's mean is half the size
    model.config.trained_token_count += settings.symbols
