"""A copy of the attention network for inference on a CPU, with its weights packed for FBGEMM.

Trained weights are exact in float16. FBGEMM stores them so, in its kernel's layout, and computes in float32: the result
is the same, from half of the memory traffic and with no packing at each call.
"""

import copy
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..model.attention_network import AttentionNetwork

_CACHE: WeakKeyDictionary[AttentionNetwork, tuple[list, AttentionNetwork]] = WeakKeyDictionary()


class InferenceLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, pack: bool) -> None:
        super().__init__()
        self.weight, self.bias = weight.detach(), None if bias is None else bias.detach()
        is_exact = pack and torch.equal(weight.half().float(), weight)
        self.packed = torch.ops.quantized.linear_prepack_fp16(self.weight, self.bias) if is_exact else None

    def forward(self, inputs: Tensor) -> Tensor:
        if self.packed is None:
            return F.linear(inputs, self.weight, self.bias)
        return torch.ops.quantized.linear_dynamic_fp16.default(inputs, self.packed)


@torch.inference_mode(False)
@torch.no_grad()
def copy_for_inference(network: AttentionNetwork, pack: bool) -> AttentionNetwork:
    """In float32 on the CPU. Each LSTM gains `gates`, one linear map from its input and hidden state to its gates."""
    shared = {id(weight): nn.Parameter(weight.to("cpu", torch.float32), False) for weight in network.parameters()}
    result = copy.deepcopy(network, shared | {id(network.config): network.config}).cpu().eval()
    for module in [result, *result.encoder, *result.layers]:
        for name, child in list(module.named_children()):
            if isinstance(child, nn.Linear):
                setattr(module, name, InferenceLinear(child.weight, child.bias, pack))
            elif isinstance(child, nn.LSTM):
                *weights, input_bias, hidden_bias = child.parameters()
                child.gates = InferenceLinear(torch.cat([*weights], dim=1), input_bias + hidden_bias, pack)
    return result


def get_inference_network(network: AttentionNetwork) -> AttentionNetwork:
    """The cached copy of `network`, made again if its weights have changed."""
    fingerprint = [(weight.shape, float(weight.detach().sum())) for weight in network.parameters()]
    if network not in _CACHE or _CACHE[network][0] != fingerprint:
        has_fbgemm = torch.backends.quantized.engine in ("x86", "fbgemm")
        _CACHE[network] = fingerprint, copy_for_inference(network, has_fbgemm)
    return _CACHE[network][1]
