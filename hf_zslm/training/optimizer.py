"""Optimizers for weight matrices that move equally fast in every direction of their inputs."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MIN_HALF_PRECISION_DAMPING = 0.1  # damping


def _inverse_power(matrix: Tensor, power: float, floor: float) -> Tensor:
    if power == 1:
        return torch.cholesky_inverse(torch.linalg.cholesky_ex(matrix).L)
    spectrum, directions = torch.linalg.eigh(matrix.cpu())  # no faster on a GPU at this size
    return (directions * spectrum.clamp(min=floor).pow(-power)) @ directions.T


class Whitened(torch.optim.Optimizer):
    """Momentum times (G^T G)^-power: Shampoo on the input side only, scaled so that `lr` is a weight's typical step.

    At a power of 1/2, Muon makes much the same update, but works the root out anew at every step, which on a CPU
    costs half as much as the step itself. The inputs' statistics drift slowly, so here it is kept for `refresh` steps.
    """

    def __init__(
        self,
        matrices: Iterable[Tensor],
        lr: float,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        refresh: int = 32,
        damping: float = 1e-3,
        power: float = 0.5,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        whitening = {"refresh": refresh, "damping": damping, "power": power}
        super().__init__(matrices, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, **whitening})
        self.dtype = dtype  # of the large products

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                gradient = weight.grad.flatten(0, -2)
                self._update(weight.view_as(gradient), gradient, self.state[weight], group)

    def _update(self, weight: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> None:
        if not state:
            square = weight.new_zeros(weight.shape[1], weight.shape[1])
            state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(weight), moments=square, root=square.clone())
        step, refresh = int(state["step"].add_(1)), group["refresh"]
        if step <= 4 or step % 4 == 0:
            rounded = gradient.to(self.dtype if group["damping"] >= _MIN_HALF_PRECISION_DAMPING else gradient.dtype)
            state["moments"].mul_(1 - 4 / max(refresh, 8)).add_(rounded.T @ rounded)
        if step in (1, 4, 12) or step % refresh == 0:
            moments = state["moments"] / state["moments"].diagonal().mean().clamp(min=1e-30)
            moments.diagonal().add_(group["damping"])
            state["root"].copy_(_inverse_power(moments.nan_to_num(), group["power"], group["damping"]))
        momentum = state["momentum"].lerp_(gradient, 1 - group["momentum"])
        update = (momentum.to(self.dtype) @ state["root"].to(self.dtype)).float()
        if group["weight_decay"]:
            weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.addcdiv_(update, update.norm().clamp(min=1e-12), value=-group["lr"] * update.numel() ** 0.5)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalized by a Newton-Schulz iteration and scaled to AdamW's update size.

    Unlike `torch.optim.Muon`, it treats a parameter as `blocks` stacked matrices (an LSTM's gates, or the attention
    orders), and iterates in float32 on a CPU, where bfloat16 may be emulated.
    """

    def __init__(self, groups: Iterable[dict], lr: float, momentum: float = 0.95, weight_decay: float = 0.0) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "blocks": 1})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - group["momentum"])
                blocks = weight.grad.lerp(momentum, group["momentum"]).view(group["blocks"], -1, weight.shape[-1])
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(
                    _orthogonalize(blocks).reshape_as(weight), alpha=-group["lr"] * 0.2 * max(blocks.shape[1:]) ** 0.5
                )


def _orthogonalize(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    result = result.bfloat16() if result.is_cuda else result
    for _ in range(5):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), result, beta=3.4445)
    return result.float()
