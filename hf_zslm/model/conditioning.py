"""How a language reaches the network: as a vector, made from its typology or learned."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from transformers import initialization as init

from .configuration_zslm import ZslmConfig

TYPOLOGY_SIZE = 245
URIEL_LANGUAGES = 7970

# A code, a blend of codes with weights, or a language vector. None is a language that we know nothing about.
Language = str | Mapping[str, float] | Tensor | None


class Conditioning(nn.Module):
    """BARE: every language has the same, empty vector. The other conditionings build on this one."""

    width = 0  # of a language's vector
    appended = 0  # how much of it each layer, and the softmax, reads beside its input

    def __init__(self, config: ZslmConfig) -> None:
        super().__init__()
        self.config = config

    def reset_parameters(self) -> None:
        pass

    def describe(self, code: str | None) -> Tensor:
        """What is known about a language, which is this module's input."""
        return torch.zeros(0)

    def forward(self, descriptions: Tensor) -> Tensor:
        return descriptions

    def part(self, vectors: Tensor, layer: int) -> Tensor:
        """What a layer reads. The softmax comes after the last layer."""
        return vectors[:, : self.appended]

    def vectors(self, languages: Sequence[Language]) -> Tensor:
        """[languages, width]"""
        known = {code: self._vector(code) for code in {item for item in languages if isinstance(item, str | None)}}
        return torch.stack([known[item] if isinstance(item, str | None) else self._vector(item) for item in languages])

    def _vector(self, language: Language) -> Tensor:
        if isinstance(language, str | None):
            return self(self.describe(language)[None])[0]
        if not self.width:
            raise ValueError("this model is unconditioned (bare), so it has no language vectors")
        if isinstance(language, Tensor):
            if language.shape != (self.width,):
                raise ValueError(f"a language vector has {self.width} values here, not shape {tuple(language.shape)}")
            if not language.isfinite().all():
                raise ValueError("a language vector must hold finite numbers")
            return language.to(next(self.parameters()))
        weights = list(language.values())
        if not all(weight >= 0 for weight in weights) or not math.isclose(sum(weights), 1, abs_tol=0.011):
            raise ValueError(f"the weights of a blend must not be negative and must sum to 1, not {weights}")
        return torch.stack([weight / sum(weights) * self._vector(code) for code, weight in language.items()]).sum(0)


class Oest(Conditioning):
    """OEST, equation 12: f(t) = ReLU(W t + b), joined to every hidden state, so read by each layer and the softmax."""

    codes: Tensor
    features: Tensor

    def __init__(self, config: ZslmConfig) -> None:
        super().__init__(config)
        self.width = self.appended = config.language_size
        self.encoder = nn.Linear(TYPOLOGY_SIZE, self.width)
        # URIEL travels with the weights, so that `language="yor"` works where hf_zslm is not installed.
        self.register_buffer("codes", torch.zeros(URIEL_LANGUAGES, 3, dtype=torch.uint8))
        self.register_buffer("features", torch.zeros(URIEL_LANGUAGES, math.ceil(TYPOLOGY_SIZE / 8), dtype=torch.uint8))

    def reset_parameters(self) -> None:
        init.constant_(self.encoder.bias, 0.5)  # every unit starts alive
        self.load_typology()

    def load_typology(self) -> None:
        table = Path(__file__).with_name("uriel.npz")
        if table.exists():
            with np.load(table) as uriel:
                init.copy_(self.codes, torch.from_numpy(uriel["codes"].view(np.uint8).reshape(-1, 3)))
                init.copy_(self.features, torch.from_numpy(uriel["features"]))

    def describe(self, code: str | None) -> Tensor:
        """The typology t. No language has all zeros, which stand for an unknown one."""
        typology = torch.zeros(TYPOLOGY_SIZE)
        if code is not None:
            if code not in (self.config.languages or ()) and not re.fullmatch("[a-z]{3}", code):
                raise ValueError(f"language must be a three-letter ISO 639-3 code such as 'yor', not {code!r}")
            for row in np.flatnonzero(self.codes.cpu().numpy().view("S3") == code.encode()):
                typology = torch.from_numpy(np.unpackbits(self.features[row].cpu().numpy(), count=TYPOLOGY_SIZE))
        return typology.to(self.encoder.weight)

    def forward(self, descriptions: Tensor) -> Tensor:
        return self.encoder(descriptions).relu()


class BoundedOest(Oest):
    """OEST for the attention network, which adds a projection of f(t) = tanh(W t / 4 + b) to every embedding."""

    def reset_parameters(self) -> None:
        self.load_typology()

    def forward(self, descriptions: Tensor) -> Tensor:
        return self.encoder(descriptions / 4).tanh()


class Plat(Oest):
    """PLAT: f(t) is read by no layer. It generates the layers' weights instead (see `LstmLayer.weights`)."""

    def __init__(self, config: ZslmConfig) -> None:
        super().__init__(config)
        self.appended = 0


class LearnedVectors(Conditioning):
    """Östling's language vectors: one for each layer's input and one for the softmax, for each training language."""

    def __init__(self, config: ZslmConfig) -> None:
        super().__init__(config)
        if not config.languages:
            raise ValueError("learned language vectors need `languages` in the config")
        self.languages = config.languages
        self.appended = config.language_size
        self.width = self.appended * (1 if config.has_attention else config.num_hidden_layers + 1)
        self.encoder = nn.Linear(len(self.languages), self.width, bias=False)

    def describe(self, code: str | None) -> Tensor:
        """One-hot; an unknown language is the mean of the known."""
        if code is not None and code not in self.languages:
            raise ValueError(f"this model has no vector for {code!r}: leave the language out, or fit a vector")
        chosen = self.encoder.weight.new_tensor([code in (None, known) for known in self.languages])
        return chosen / chosen.sum()

    def forward(self, descriptions: Tensor) -> Tensor:
        return self.encoder(descriptions)

    def part(self, vectors: Tensor, layer: int) -> Tensor:
        return vectors[:, layer * self.appended : (layer + 1) * self.appended]


def make_conditioning(config: ZslmConfig) -> Conditioning:
    oest = BoundedOest if config.has_attention else Oest
    return {"bare": Conditioning, "oest": oest, "plat": Plat, "vectors": LearnedVectors}[config.conditioning](config)
