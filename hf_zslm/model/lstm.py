"""One LSTM layer, and which way through it is the fastest: the library's fused kernel, or a step at a time."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .unrolled import in_cpu_bfloat16

LayerState = tuple[Tensor, Tensor]  # hidden state and memory cell, each [batch, size]

# DropConnect and PLAT make new weights at each call, so cuDNN has to gather them anyway.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")

_FUSED_FROM_STEPS = 6  # the fused kernel repacks the weights at each call, which shorter inputs do not repay
_HAS_FBGEMM = torch.backends.quantized.engine in ("x86", "fbgemm")
_PACKED: WeakKeyDictionary[nn.Module, tuple[list, "Packed | None"]] = WeakKeyDictionary()
_half_linear = torch.ops.quantized.linear_dynamic_fp16.default


class Weights(NamedTuple):
    input: Tensor
    recurrent: Tensor
    bias: Tensor

    def gates(self, driven: Tensor, hidden: Tensor) -> Tensor:
        return torch.addmm(driven, hidden, self.recurrent.T)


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

    def train(self, mode: bool = True) -> Self:
        if mode:
            _PACKED.pop(self, None)  # fused optimisers change weights without saying so
        return super().train(mode)

    def weights(self, vector: Tensor) -> Weights:
        """Under PLAT, a linear function of the language's f(t), whose bias is the layer's own weights."""
        own = Weights(self.input, self.recurrent, self.bias)
        if not self.generator:
            return own
        made = ((vector @ self.generator[name].flatten(1)).view_as(getattr(self, name)) for name in Weights._fields)
        return Weights(*(weight + change for weight, change in zip(own, made, strict=True)))


class Packed(NamedTuple):
    """A layer for FBGEMM, which stores float16 and computes in float32.

    Steps of a few rows wait on memory, and the fused kernel repacks its weights at each call. This has neither cost.
    """

    input: Any  # with the bias
    recurrent: Any

    def drive(self, inputs: Tensor) -> Tensor:
        return _half_linear(inputs, self.input)

    def gates(self, driven: Tensor, hidden: Tensor) -> Tensor:
        return _half_linear(hidden, self.recurrent).add_(driven)


def suits_packing(steps: int) -> bool:
    """The fused kernel is the faster for long rows, and FBGEMM takes no bfloat16."""
    return steps < _FUSED_FROM_STEPS and not torch.is_autocast_enabled("cpu")


def packed(layer: LstmLayer) -> Packed | None:
    """None unless it is for inference on a CPU, and float16 holds the weights exactly."""
    if layer.training or torch.is_grad_enabled() or not _HAS_FBGEMM:
        return None
    weights = layer.input, layer.recurrent, layer.bias
    if not layer.bias.is_cpu or any(weight.is_inference() for weight in weights):
        return None
    stamp = [(weight.data_ptr(), weight._version) for weight in weights]
    if layer not in _PACKED or _PACKED[layer][0] != stamp:
        exact = not layer.generator and all(
            matrix.dtype == torch.float32 and torch.equal(matrix, matrix.half().float()) for matrix in weights[:2]
        )
        pack = torch.ops.quantized.linear_prepack_fp16
        made = Packed(pack(layer.input, layer.bias.clone()), pack(layer.recurrent, None)) if exact else None
        _PACKED[layer] = stamp, made
    return _PACKED[layer][1]


def run_layer(inputs: Tensor, state: LayerState, weights: Weights, lengths: Tensor | None) -> tuple[Tensor, LayerState]:
    """`inputs` is [time, batch, size]. With `lengths`, each row's state stops at its own end."""
    if lengths is not None or len(inputs) < _FUSED_FROM_STEPS:
        return run_steps(F.linear(inputs, weights.input, weights.bias), state, weights.gates, lengths)
    parameters = [*weights, torch.zeros_like(weights.bias)]
    if in_cpu_bfloat16(inputs) and not torch.is_grad_enabled():
        return _run_with_exact_cells(inputs, state, parameters)
    start = [part[None].to(inputs.dtype).contiguous() for part in state]
    parameters = [part.contiguous() for part in parameters]
    # `train` only makes the kernel keep what the backward pass needs; cuDNN refuses that pass otherwise.
    outputs, hidden, cell = torch.lstm(inputs, start, parameters, True, 1, 0.0, torch.is_grad_enabled(), False, False)
    return outputs, (hidden[0], cell[0])


def _run_with_exact_cells(inputs: Tensor, state: LayerState, parameters: list[Tensor]) -> tuple[Tensor, LayerState]:
    """Autocast would round the memory cells too, and lose the small changes by which a long text is remembered."""
    inputs, hidden, *parameters = (part.bfloat16().contiguous() for part in (inputs, state[0], *parameters))
    start = [hidden[None].contiguous(), state[1][None].float().contiguous()]
    with torch.autocast("cpu", enabled=False):
        outputs, hidden, cell = torch.lstm(inputs, start, parameters, True, 1, 0.0, False, False, False)
    return outputs, (hidden[0], cell[0])


def run_steps(
    driven: Tensor, state: LayerState, gates: Callable[[Tensor, Tensor], Tensor], lengths: Tensor | None = None
) -> tuple[Tensor, LayerState]:
    """`driven` is the inputs' share of the gates, [time, batch, 4 * size], and `gates` adds the state's share."""
    outputs = []
    for time, share in enumerate(driven.unbind()):
        hidden, cell = update_cell(gates(share, state[0]), state[1])
        outputs.append(hidden)
        if lengths is not None:
            running = (time < lengths)[:, None]
            hidden, cell = hidden.where(running, state[0]), cell.where(running, state[1])
        state = hidden, cell
    return torch.stack(outputs), state


def update_cell(gates: Tensor, cell: Tensor) -> LayerState:
    write, forget, _, read = gates.sigmoid().chunk(4, dim=1)
    cell = torch.addcmul(forget * cell, write, _tanh(gates.narrow(1, 2 * cell.shape[1], cell.shape[1])))
    return read * _tanh(cell), cell


def _tanh(values: Tensor) -> Tensor:
    """On a batch, torch's sigmoid is three times as fast as its tanh."""
    if len(values) < 8 or values.requires_grad or values.dtype != torch.float32:
        return values.tanh()
    doubled = (values + values).sigmoid_()
    return doubled.add_(doubled).sub_(1.0)
