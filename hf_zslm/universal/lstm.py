"""One layer of the plain LSTM."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

LayerState = tuple[Tensor, Tensor]  # hidden state and memory cell, each [batch, size]

# DropConnect and PLAT make new weights at each call, so cuDNN has to gather them anyway.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")

_MIN_FUSED_STEPS = 6  # the fused kernel repacks the weights at each call, which shorter inputs do not repay


class Weights(NamedTuple):
    input: Tensor
    recurrent: Tensor
    bias: Tensor


class LstmLayer(nn.Module):
    """The gates are stacked as in `torch.nn.LSTM`: input, forget, cell, output."""

    def __init__(self, input_size: int, size: int, generators: int = 0) -> None:
        super().__init__()
        self.size = size
        self.input = nn.Parameter(torch.empty(4 * size, input_size))
        self.recurrent = nn.Parameter(torch.empty(4 * size, size))
        self.bias = nn.Parameter(torch.empty(4 * size))
        shapes = {name: getattr(self, name).shape for name in Weights._fields} if generators else {}
        self.generator = nn.ParameterDict({name: torch.empty(generators, *shape) for name, shape in shapes.items()})

    def reset_parameters(self) -> None:
        bound = self.size**-0.5
        init.uniform_(self.input, -bound, bound)
        init.uniform_(self.recurrent, -bound, bound)
        init.copy_(self.bias, torch.tensor([0.0, 1.0, 0.0, 0.0]).repeat_interleave(self.size))  # remember at first
        for generator in self.generator.values():
            init.uniform_(generator, -bound / 4, bound / 4)

    def weights(self, vector: Tensor) -> Weights:
        """Under PLAT, a linear function of the language's f(t), whose bias is the layer's own weights."""
        own = Weights(self.input, self.recurrent, self.bias)
        if not self.generator:
            return own
        made = ((vector @ self.generator[name].flatten(1)).view_as(getattr(self, name)) for name in Weights._fields)
        return Weights(*(weight + change for weight, change in zip(own, made, strict=True)))


def run_layer(inputs: Tensor, state: LayerState, weights: Weights, lengths: Tensor | None) -> tuple[Tensor, LayerState]:
    """`inputs` is [time, batch, size]. With `lengths`, each row's state stops at its own end."""
    if lengths is not None or len(inputs) < _MIN_FUSED_STEPS:
        return run_steps(F.linear(inputs, weights.input, weights.bias), state, weights.recurrent, lengths)
    parameters = [*weights, torch.zeros_like(weights.bias)]
    start = [part[None].to(inputs.dtype).contiguous() for part in state]
    parameters = [part.contiguous() for part in parameters]
    # `train` only makes the kernel keep what the backward pass needs; cuDNN refuses that pass otherwise.
    outputs, hidden, cell = torch.lstm(inputs, start, parameters, True, 1, 0.0, torch.is_grad_enabled(), False, False)
    return outputs, (hidden[0], cell[0])


def run_steps(
    driven: Tensor, state: LayerState, recurrent: Tensor, lengths: Tensor | None = None
) -> tuple[Tensor, LayerState]:
    """`driven` is the inputs' term of the gates, [time, batch, 4 * size]."""
    outputs = []
    for time, share in enumerate(driven.unbind()):
        hidden, cell = update_cell(torch.addmm(share, state[0], recurrent.T), state[1])
        outputs.append(hidden)
        if lengths is not None:
            running = (time < lengths)[:, None]
            hidden, cell = hidden.where(running, state[0]), cell.where(running, state[1])
        state = hidden, cell
    return torch.stack(outputs), state


def update_cell(gates: Tensor, cell: Tensor) -> LayerState:
    write, forget, content, read = gates.chunk(4, dim=1)
    cell = torch.addcmul(forget.sigmoid() * cell, write.sigmoid(), content.tanh())
    return read.sigmoid() * cell.tanh(), cell
