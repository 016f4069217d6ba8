"""The one training step. With a prior it is a step of MAP inference (equation 10)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..model import LaplacePrior
from ..model.attention_network import AttentionNetwork, MemoryIndex
from ..model.network import Network, State
from ..model.segments import Segments
from ..scoring.attention import compute_nats
from ..scoring.hardware import autocast
from .optimizer import Muon, Whitened
from .symbol_features import FactorizedEmbedding

_MIN_MATRIX_SIZE = 64  # the attention network's narrower matrices are updated by Adam


class Batch(NamedTuple):
    """For the plain LSTM."""

    text: Tensor  # [time + 1, rows]: each symbol is the target of the one before
    languages: Tensor  # [rows or 1, features], from `Conditioning.describe`
    carry: Tensor  # [rows]: whether the row continues from its last state
    stream: int = 0  # whose last state that is
    rate: float = 1.0  # a factor on the learning rate

    @property
    def symbol_count(self) -> int:
        return self.text[1:].numel()


@dataclass(frozen=True)
class EpisodeBatch:
    """For the attention network."""

    segments: Segments
    languages: Tensor  # [groups or 1, features], from `Conditioning.describe`
    memory: MemoryIndex = MemoryIndex()  # noqa: RUF009
    rate: float = 1.0

    @property
    def symbol_count(self) -> int:
        return int(self.segments.has_target.sum())


@dataclass(frozen=True)
class Optimization:
    """Adam at `learning_rate`. With a `matrix_rate`, the hidden matrices go to `matrix_optimizer` instead."""

    learning_rate: float
    matrix_rate: float = 0.0
    matrix_optimizer: str = "whitened"  # or "muon"
    embedding_share: float = 1.0  # a factor on the embeddings' learning rate
    # A factor for the typology's encoder. Adam moves all of a unit's ninety live inputs one way, which can kill it.
    encoder_share: float = 1.0
    generator_share: float = 0.1  # PLAT's generators: their steps add up in the weights, and at 1 saturate the gates
    momentum: float = 0.9
    second_momentum: float = 0.99
    epsilon: float = 1e-8
    matrix_momentum: float | None = None  # by default, `momentum`
    weight_decay: float = 0.0
    matrix_decay: float | None = None  # by default, `weight_decay`
    embedding_decay: float | None = None
    damping: float = 1e-3
    refresh: int = 32
    power: float = 0.5
    max_gradient_norm: float = 1.0
    label_smoothing: float = 0.0  # for the plain LSTM
    softmax_loss_weight: float = 0.0  # of the attention network's loss without its pointers

    def __post_init__(self) -> None:
        if self.matrix_optimizer not in ("whitened", "muon"):
            raise ValueError(f"matrix_optimizer must be whitened or muon, not {self.matrix_optimizer!r}")


class BatchLoss(nn.Module):
    """A module of its own, so that distributed training sees every weight used inside one forward pass."""

    def __init__(self, network: Any, settings: Optimization, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.settings, self.dtype = network, settings, dtype
        self.states: dict[int, State] = {}  # the plain LSTM's, which continue from one window to the next

    def forward(self, batch: Batch | EpisodeBatch) -> tuple[Tensor, Tensor]:
        """The objective, and the mean nats of a symbol."""
        with autocast(batch.languages.device, self.dtype):
            vectors = self.network.conditioning(batch.languages)
            if isinstance(batch, EpisodeBatch):
                return self._compute_episode_loss(batch, vectors)
            loss = self._compute_window_loss(batch, vectors)
        return loss, loss

    def _compute_window_loss(self, batch: Batch, vectors: Tensor) -> Tensor:
        state = self.states.get(batch.stream) or self.network.start(len(batch.carry))
        state = [(hidden * batch.carry[:, None], cell * batch.carry[:, None]) for hidden, cell in state]
        outputs, state = self.network(batch.text[:-1], vectors, state)
        self.states[batch.stream] = [(hidden.detach().float(), cell.detach().float()) for hidden, cell in state]
        logits = self.network.head(outputs).flatten(0, 1).float()
        return F.cross_entropy(logits, batch.text[1:].flatten(), label_smoothing=self.settings.label_smoothing)

    def _compute_episode_loss(self, batch: EpisodeBatch, vectors: Tensor) -> tuple[Tensor, Tensor]:
        prediction = self.network(batch.segments, vectors, batch.memory)
        positions = np.flatnonzero(batch.segments.has_target)
        nats, softmax_nats = compute_nats(self.network, prediction, positions, batch.segments.next_ids[positions])
        return nats.mean() + self.settings.softmax_loss_weight * softmax_nats.mean(), nats.mean()


def _build_optimizers(weights: dict[str, Tensor], settings: Optimization, dtype: torch.dtype, is_plain: bool) -> list:
    def is_matrix(name: str, weight: Tensor) -> bool:
        if is_plain:
            return weight.ndim == 2 and name.startswith("layers.")
        return weight.ndim >= 2 and min(weight.shape[-2:]) >= _MIN_MATRIX_SIZE and not name.startswith("embedding.")

    def select_value(value: float | None, default: float) -> float:
        return default if value is None else value

    matrices = {name: weight for name, weight in weights.items() if settings.matrix_rate and is_matrix(name, weight)}
    groups: dict[str, dict] = {
        "embedding.": {
            "share": settings.embedding_share,
            "weight_decay": select_value(settings.embedding_decay, settings.weight_decay),
        },
        "conditioning.encoder": {"share": settings.encoder_share},
        ".generator.": {"share": settings.generator_share},
        "": {},
    }
    remaining = {name: weight for name, weight in weights.items() if name not in matrices}
    for part, group in groups.items():
        group["params"] = [remaining.pop(name) for name in list(remaining) if part in name]
    betas = settings.momentum, settings.second_momentum
    adam = torch.optim.AdamW(
        groups.values(), settings.learning_rate, betas, settings.epsilon, settings.weight_decay, fused=True
    )
    if not matrices:
        return [adam]
    momentum = select_value(settings.matrix_momentum, settings.momentum)
    shared = settings.matrix_rate, momentum, select_value(settings.matrix_decay, settings.weight_decay)
    if settings.matrix_optimizer == "muon":
        blocks = [
            {"params": [weight], "blocks": 4 if ".lstm." in name else weight.shape[:-2].numel()}
            for name, weight in matrices.items()
        ]
        return [adam, Muon(blocks, *shared)]
    product = dtype if dtype == torch.bfloat16 else torch.float32  # float16 lacks the range
    return [adam, Whitened(matrices.values(), *shared, settings.refresh, settings.damping, settings.power, product)]


class Learner:
    """A network and its optimizers. It trains the weights that require gradients."""

    def __init__(
        self,
        network: Network | AttentionNetwork,
        settings: Optimization,
        dtype: torch.dtype,
        distribute: Callable[[nn.Module], nn.Module] = lambda module: module,
        factorize_embedding: bool = False,
    ) -> None:
        self.network, self.settings, self.device = network, settings, network.head.bias.device
        self.weights: dict[str, Tensor] = {name: w for name, w in network.named_parameters() if w.requires_grad}
        self.factorized = FactorizedEmbedding(self.weights.pop("embedding.weight")) if factorize_embedding else None
        if self.factorized:
            self.weights["embedding.features"] = self.factorized.features
        loss = BatchLoss(network, settings, dtype)
        self.loss, self.states = distribute(loss), loss.states
        self.optimizers = _build_optimizers(self.weights, settings, dtype, isinstance(network, Network))
        self.scaler = torch.amp.GradScaler(
            self.device.type, 2.0**12, growth_interval=500, enabled=dtype == torch.float16
        )
        self._penalties: list[tuple[Tensor, Tensor, Tensor]] = []

    @torch.no_grad()
    def load_weights(self, weights: dict[str, Tensor]) -> None:
        for name, values in weights.items():
            self.weights[name].copy_(values)
        if self.factorized:
            self.factorized.update_embedding()

    def add_penalty(self, prior: LaplacePrior, scale: float) -> None:
        """Add `scale * prior.penalty` to the loss. Its gradient is known, so it skips autograd."""
        self._penalties = [
            (weight, prior.mean[name].to(self.device), scale * prior.precision[name].to(self.device))
            for name, weight in self.weights.items()
        ]

    def step(self, batch: Batch | EpisodeBatch, rate: float) -> Tensor:
        """Train on one batch at `rate` times the full learning rates. Returns its mean loss in nats."""
        objective, loss = self.loss(batch)
        self.scaler.scale(objective).backward()
        if self.factorized:
            self.factorized.move_gradient()
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        for weight, mean, precision in self._penalties:
            if weight.grad is not None:
                weight.grad.addcmul_(weight.detach() - mean, precision)
        nn.utils.clip_grad_norm_(self.weights.values(), self.settings.max_gradient_norm)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * rate * batch.rate * group.get("share", 1)
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()
        if self.factorized:
            self.factorized.update_embedding()
        return loss.detach()
