"""The paper's language model (equation 2): embeddings, LSTM layers and a tied softmax."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .conditioning import make_conditioning
from .configuration_zslm import ZslmConfig
from .lstm import LayerState, LstmLayer, run_layer

State = list[LayerState]


class Dropout(NamedTuple):
    embedding: float = 0.0
    hidden: float = 0.0
    output: float = 0.0
    connect: float = 0.0  # DropConnect, on the first layer's recurrent weights


def apply_dropout(values: Tensor, rate: float, generator: torch.Generator | None, variational: bool = True) -> Tensor:
    """With `variational`, one mask serves all time steps (Gal and Ghahramani)."""
    if not rate:
        return values
    mask = torch.empty_like(values[:1] if variational else values).bernoulli_(1 - rate, generator=generator)
    return values * (mask / (1 - rate))


def select_rows(state: State, rows: Tensor | slice) -> State:
    return [(hidden[rows], cell[rows]) for hidden, cell in state]


class Network(nn.Module):
    """Sequences are [time, batch] throughout, which is what the fused kernels want."""

    def __init__(self, config: ZslmConfig) -> None:
        super().__init__()
        self.config = config
        self.dropout = Dropout(
            config.embedding_dropout, config.hidden_dropout, config.output_dropout, config.drop_connect
        )
        self.generator: torch.Generator | None = None  # of the dropout masks; by default, the global one
        self.conditioning = make_conditioning(config)
        self.embedding = nn.Embedding(config.vocab_size, config.embedding_size)
        sizes, appended = config.layer_sizes, self.conditioning.appended
        self.generated = config.conditioning == "plat"
        generators = config.language_size if self.generated else 0
        self.layers = nn.ModuleList(
            LstmLayer(below + appended, size, generators)
            for below, size in zip([config.embedding_size, *sizes], sizes, strict=False)
        )
        projected = sizes[-1] * config.projection + appended
        self.projection = nn.Linear(projected, config.embedding_size, bias=False) if projected else None
        self.head = nn.Linear(config.embedding_size, config.vocab_size)

    def start(self, rows: int) -> State:
        zeros = self.head.bias.new_zeros
        return [(zeros(rows, size), zeros(rows, size)) for size in self.config.layer_sizes]

    def append_language(self, values: Tensor, vectors: Tensor, layer: int) -> Tensor:
        if not self.conditioning.appended:
            return values
        part = self.conditioning.part(vectors, layer).to(values)
        return torch.cat([values, part.expand(*values.shape[:2], -1)], dim=2)

    def projection_input(self, hidden: Tensor, vectors: Tensor) -> Tensor:
        return self.append_language(hidden if self.config.projection else hidden[..., :0], vectors, len(self.layers))

    def project(self, hidden: Tensor, vectors: Tensor) -> Tensor:
        """From the last layer's output to the input of `head`."""
        hidden = apply_dropout(hidden, self.dropout.output * self.training, self.generator)
        if self.projection is None:
            return hidden
        projected = self.projection(self.projection_input(hidden, vectors))
        return projected if self.config.projection else hidden + projected

    def forward(self, symbols: Tensor, vectors: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """What `head` turns into logits, [time, batch, embedding], and the state. `vectors` has 1 or `batch` rows."""
        layers = self.run_layers(self.embedding(symbols), vectors, state or self.start(symbols.shape[1]))
        return self.project(layers[-1][0], vectors), [after for _, after in layers]

    def run_layers(
        self, values: Tensor, vectors: Tensor, state: State, lengths: Tensor | None = None
    ) -> list[tuple[Tensor, LayerState]]:
        """Each layer's hidden states [time, batch, size] and its last state, for the embeddings `values`."""
        if self.generated and bool((vectors != vectors[0]).any()):
            return self._run_row_by_row(values, vectors, state, lengths)
        dropout, results = self.dropout if self.training else Dropout(), []
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, LstmLayer)
            values = apply_dropout(values, dropout.hidden if index else dropout.embedding, self.generator)
            weights = layer.weights(vectors[0])
            if index == 0 and dropout.connect:
                weights = weights._replace(
                    recurrent=apply_dropout(weights.recurrent, dropout.connect, self.generator, False)
                )
            values, after = run_layer(self.append_language(values, vectors, index), state[index], weights, lengths)
            results.append((values, after))
        return results

    def _run_row_by_row(
        self, values: Tensor, vectors: Tensor, state: State, lengths: Tensor | None
    ) -> list[tuple[Tensor, LayerState]]:
        """Under PLAT, rows in different languages have different weights."""
        rows = [
            self.run_layers(
                values[:, row], vectors[row], select_rows(state, row), None if lengths is None else lengths[row]
            )
            for row in (slice(index, index + 1) for index in range(len(vectors)))
        ]
        results = []
        for layer in zip(*rows, strict=True):
            outputs, hidden, cell = zip(*((output, *after) for output, after in layer), strict=True)
            results.append((torch.cat(outputs, dim=1), (torch.cat(hidden), torch.cat(cell))))
        return results
