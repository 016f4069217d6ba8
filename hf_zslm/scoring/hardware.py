"""Choosing a device and a precision that the machine has, and making good use of its processor."""

import ctypes
import platform

import torch

from ..io.errors import ZslmError

PRECISIONS = ("auto", "float32", "bfloat16", "float16")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if str(name) == "mps":
        if not torch.backends.mps.is_available():
            raise ZslmError("device mps is not available: torch sees no Apple GPU here")
        return torch.device("mps")
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise ZslmError(f"unknown device {str(name)!r}: use auto, cpu, mps, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ZslmError(f"device {name} is not available: torch sees {torch.cuda.device_count()} GPUs here")
    return torch.device(name)


def cpu_has_bfloat16() -> bool:
    """Natively. Elsewhere it is emulated, and slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16"))


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    if name not in PRECISIONS:
        raise ZslmError(f"unknown precision {name!r}: use {', '.join(PRECISIONS)}")
    # cuDNN's LSTM is fastest in float16.
    half = (
        "float16" if device.type == "cuda" else "bfloat16" if device.type == "cpu" and cpu_has_bfloat16() else "float32"
    )
    if name not in ("auto", "float32", half):
        raise ZslmError(f"this {device.type} device does not run the LSTM in {name}: use auto or float32")
    return getattr(torch, half if name == "auto" else name)


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed)


def reuse_freed_memory(include_large_buffers: bool = False) -> None:
    """Stop glibc from returning each step's buffers to the system, only to fault them in again on the next step.

    The threshold stops at 32 MB. A float32 training step has larger ones, but keeping those too takes more memory.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, max_mmaps = -1, -3, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)
        if include_large_buffers:
            ctypes.CDLL(None).mallopt(max_mmaps, 0)
