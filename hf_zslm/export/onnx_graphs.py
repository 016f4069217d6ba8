"""One step of the attention network as ONNX graphs. They are traced from the model's own modules."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.export import Dim

from ..model import ZslmForCausalLM
from ..model.attention import GatherKernel
from ..model.attention_network import AttentionNetwork
from ..model.ngrams import Candidates
from ..scoring.attention_steps import StepRecurrence
from ..scoring.packing import copy_for_inference

_MIN_QUANTIZED_SIZE = 1 << 14


class _KernelByOrder:
    """A `GatherKernel` for each order, so that the short lists of the high orders are not padded to the longest."""

    def __init__(self, kernels: Sequence[GatherKernel]) -> None:
        self.kernels = kernels

    def attend(self, queries: Tensor, key_value: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor, Sequence[Tensor]]:
        parts = zip(self.kernels, queries.split(1), key_value.split(1), slopes.split(1), strict=True)
        results, log_normalizers, weights = zip(*(kernel.attend(*inputs) for kernel, *inputs in parts), strict=True)
        return torch.cat(results), torch.cat(log_normalizers), weights

    def add_pointers(self, output: Tensor, columns: np.ndarray, weights: Sequence[Tensor], gates: Tensor) -> Tensor:
        for kernel, own_weights, own_gates in zip(self.kernels, weights, gates.split(1), strict=True):
            output = kernel.add_pointers(output, columns, own_weights, own_gates)
        return output


class _Encoder(nn.Module):
    def __init__(self, network: AttentionNetwork, vector: Tensor) -> None:
        super().__init__()
        self.network, self.offset = network, network.language(vector) if network.language else torch.zeros(())

    def forward(self, symbols: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        recurrence = StepRecurrence(state)
        return *self.network.run_encoder(
            self.network.embedding(symbols) + self.offset, recurrence
        ), recurrence.get_final()


class _Decoder(nn.Module):
    def __init__(self, network: AttentionNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, hidden: Tensor, state: Tensor, entries: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
        network, recurrence = self.network, StepRecurrence(state)
        kernel = _KernelByOrder(
            [
                GatherKernel(values[None], symbols[None].long(), distances[None])
                for values, symbols, distances in entries
            ]
        )
        counts = torch.stack([distances.amax(1) for *_, distances in entries])
        hidden_states, softmax_weight, gates, weights = network.run_decoder(hidden, kernel, counts, recurrence)
        mixture = network.compute_softmax(hidden_states[-1]) * softmax_weight[:, None]
        mixture = kernel.add_pointers(mixture, np.arange(network.config.vocab_size), weights, gates)
        return mixture, recurrence.get_final() if recurrence.final else state + 0


class _Gate(nn.Module):
    """For one position."""

    def __init__(self, gate: nn.Module) -> None:
        super().__init__()
        self.gate = gate

    def forward(self, probabilities: Tensor, counts: Tensor, log_size: Tensor) -> tuple[Tensor, Tensor]:
        positions = torch.zeros_like(probabilities, dtype=torch.long)
        return self.gate(probabilities, Candidates(positions, positions, counts), log_size)


def _quantize_weights(graph: onnx.GraphProto) -> None:
    """Store each large weight as int8, with a scale for each row or column. The runtime restores it when it loads."""
    nodes = []
    for tensor in list(graph.initializer):
        if (
            (values := numpy_helper.to_array(tensor)).size >= _MIN_QUANTIZED_SIZE
            and values.dtype == np.float32
            and values.ndim > 1
        ):
            choices = [np.abs(values).max(axis, keepdims=True).clip(min=1e-12) / 127 for axis in (-1, -2)]
            scale, name = min(choices, key=lambda choice: np.square(choice).mean()), tensor.name
            tensor.CopyFrom(numpy_helper.from_array((values / scale).round().astype(np.int8), f"{name}.int8"))
            graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
            nodes.append(helper.make_node("Cast", [f"{name}.int8"], [f"{name}.float"], to=onnx.TensorProto.FLOAT))
            nodes.append(helper.make_node("Mul", [f"{name}.float", f"{name}.scale"], [name]))
    nodes += graph.node
    del graph.node[:]
    graph.node.extend(nodes)


def _export_graph(
    path: Path, module: nn.Module, example: tuple, shapes: tuple, inputs: list[str], outputs: list[str]
) -> None:
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(), example, dynamic_shapes=shapes, input_names=inputs, output_names=outputs, verbose=False
        )
    assert program is not None
    proto = program.model_proto
    for part in (proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output, *proto.graph.initializer):
        del part.metadata_props[:]  # stack traces, with the paths of this installation
    del proto.graph.value_info[:]
    _quantize_weights(proto.graph)
    onnx.save(proto, path)


@torch.no_grad()
def write_graphs(model: ZslmForCausalLM, directory: Path) -> None:
    """Write `encoder.onnx`, `decoder.onnx` and, if the model has an n-gram gate, `gate.onnx`."""
    config, network, rows = model.config, copy_for_inference(model.network, pack=False), {0: Dim.DYNAMIC}
    encoder = _Encoder(network, model.language_vectors().to("cpu", torch.float32))
    example: tuple = torch.zeros(3, dtype=torch.int32), torch.zeros(3, 1, 2, config.hidden_size)
    _export_graph(
        directory / "encoder.onnx",
        encoder,
        example,
        (rows, rows),
        ["symbols", "state"],
        ["hidden", "latent", "next_state"],
    )
    widths = range(5, 5 + len(config.attention_orders))
    entries = [
        [torch.zeros(3, width, 2 * config.latent_size), torch.zeros(3, width, dtype=torch.int32), torch.ones(3, width)]
        for width in widths
    ]
    example = (
        torch.zeros(3, config.embedding_size),
        torch.zeros(3, config.layer_pattern.count("L"), 2, config.hidden_size),
        entries,
    )
    names = [
        "hidden",
        "state",
        *(f"{name}_{index}" for index in range(len(widths)) for name in ("values", "symbols", "distances")),
    ]
    shapes = rows, rows, [[rows | {1: Dim.DYNAMIC}] * 3 for _ in widths]
    _export_graph(
        directory / "decoder.onnx", _Decoder(network), example, shapes, names, ["probabilities", "next_state"]
    )
    if network.ngram_gate:
        example, names = (
            (torch.ones(3), torch.ones(3, len(config.ngram_orders)), torch.ones(1)),
            ["probabilities", "counts", "log_size"],
        )
        _export_graph(
            directory / "gate.onnx",
            _Gate(network.ngram_gate),
            example,
            (rows, rows, None),
            names,
            ["updated", "normalizer"],
        )
