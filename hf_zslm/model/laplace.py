"""The Laplace prior: a diagonal Gaussian over the network's weights (equations 7 and 8)."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor, nn

from .configuration_zslm import FORMAT_VERSION
from .hub import find_file

PRIOR_FILE = "prior.safetensors"
_BY_SYMBOL = ("embedding.weight", "head.bias")


def compact_losslessly(values: Tensor) -> Tensor:
    """Return float32 `values` as float16 if that changes none of them."""
    return values.half() if values.dtype == torch.float32 and torch.equal(values.half().float(), values) else values


def get_network_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    return dict(getattr(model, "network", model).named_parameters())


@dataclass(frozen=True, eq=False)
class LaplacePrior:
    """p(w) is proportional to exp(-sum(precision * (w - mean)^2) / 2). Both are keyed by the network's weight names."""

    mean: dict[str, Tensor]
    precision: dict[str, Tensor]

    @classmethod
    def standard(cls, model: nn.Module) -> "LaplacePrior":
        """N(0, 1): the paper's NINF, and the belief before any training."""
        weights = get_network_weights(model).items()
        return cls(
            {name: torch.zeros(weight.shape) for name, weight in weights},
            {name: torch.ones(weight.shape) for name, weight in weights},
        )

    def updated(self, model: nn.Module, fisher: dict[str, Tensor], characters: float) -> "LaplacePrior":
        """The posterior around the model's weights, after `characters` of text with this Fisher per character."""
        precision = {name: old + characters * fisher[name].cpu() for name, old in self.precision.items()}
        # Rounded as it will be saved, so that a model adapts alike before and after saving.
        return LaplacePrior(
            self.recenter(model).mean, {name: new.bfloat16().float() for name, new in precision.items()}
        )

    def recenter(self, model: nn.Module) -> "LaplacePrior":
        mean = {
            name: weight.detach().to("cpu", torch.float32, copy=True)
            for name, weight in get_network_weights(model).items()
        }
        return LaplacePrior(mean, self.precision)

    def penalty(self, model: nn.Module) -> Tensor:
        """-log p(w) in nats, less a constant. Divide by the text's characters to add it to a mean loss."""
        terms = [
            (self.precision[name].to(weight.device) * (weight - self.mean[name].to(weight.device)).square()).sum()
            for name, weight in get_network_weights(model).items()
        ]
        return torch.stack(terms).sum() / 2

    def resized(self, model: nn.Module) -> "LaplacePrior":
        """For a model whose vocabulary has changed size. New symbols get N(their present weights, 1)."""
        mean, precision, weights = dict(self.mean), dict(self.precision), get_network_weights(model)
        for name in _BY_SYMBOL:
            weight = weights[name].detach().float().cpu()
            new = weight[len(mean[name]) :]
            mean[name] = torch.cat([mean[name][: len(weight)], new])
            precision[name] = torch.cat([precision[name][: len(weight)], torch.ones_like(new)])
        return LaplacePrior(mean, precision)

    def check_fits(self, model: nn.Module) -> None:
        expected = {name: weight.shape for name, weight in get_network_weights(model).items()}
        for part in (self.mean, self.precision):
            found = {name: values.shape for name, values in part.items()}
            if mismatches := sorted({name for name, _ in expected.items() ^ found.items()}):
                raise ValueError(f"{PRIOR_FILE} does not fit the model's weights: they differ in {mismatches[0]}")

    def save_pretrained(self, save_directory: str | os.PathLike) -> None:
        tensors = {f"mean.{name}": compact_losslessly(values).contiguous() for name, values in self.mean.items()}
        # Two digits are more than a sampled Fisher has, and bfloat16 keeps its range.
        tensors |= {f"precision.{name}": values.bfloat16() for name, values in self.precision.items()}
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        save_file(tensors, Path(save_directory) / PRIOR_FILE, {"format_version": str(FORMAT_VERSION)})

    @classmethod
    def find(cls, source: str | os.PathLike, **hub_options: Any) -> "LaplacePrior | None":
        """The prior in a model's directory or Hub repository, if it has one."""
        path = find_file(os.fspath(source), PRIOR_FILE, **hub_options)
        if path is None:
            return None
        try:
            tensors = load(path.read_bytes())
        except SafetensorError as error:
            raise ValueError(f"{PRIOR_FILE} of {source} is damaged or cut short ({error})") from error
        mean, precision = (
            {name.removeprefix(prefix): values.float() for name, values in tensors.items() if name.startswith(prefix)}
            for prefix in ("mean.", "precision.")
        )
        return cls(mean, precision)

    @classmethod
    def from_pretrained(cls, source: str | os.PathLike, **hub_options: Any) -> "LaplacePrior":
        prior = cls.find(source, **hub_options)
        if prior is None:
            raise FileNotFoundError(f"{source} has no {PRIOR_FILE}")
        return prior
