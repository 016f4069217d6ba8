"""A character-level language model for any language, from a hundred sentences or none."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from wrapt import register_post_import_hook

from .io.errors import ZslmError
lazy from .adaptation.fine_tuning import estimate_prior, map_loss
lazy from .language_model import LanguageModel, identify, load
lazy from .model import LaplacePrior, ZslmConfig, ZslmForCausalLM, ZslmModel, ZslmTokenizer
lazy from .scoring.generation import accelerate_cache
lazy from .tasks.ctc import CtcDecoder

# OpenMP's threads spin for milliseconds while they wait, which beside one busy process makes a job many times slower.
# This is read when torch loads, so it has no effect if torch was imported first.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("KMP_BLOCKTIME", "100us")

__version__ = "0.1.0"
__all__ = [
    "METRIC",
    "SAMPLES",
    "UNIVERSAL",
    "CtcDecoder",
    "LanguageModel",
    "LaplacePrior",
    "ZslmConfig",
    "ZslmError",
    "ZslmForCausalLM",
    "ZslmModel",
    "ZslmTokenizer",
    "estimate_prior",
    "identify",
    "load",
    "map_loss",
]

UNIVERSAL: str = str(Path(__file__).with_name("universal"))
SAMPLES = Path(__file__).with_name("samples")
METRIC = str(Path(__file__).with_name("metric") / "bits_per_character")

# `import hf_zslm` must register every model format with the Auto classes, yet `zslm --help` must not wait for torch.
register_post_import_hook(lambda _: import_module(".legacy", __name__), "transformers")


def _install_fast_generation(model_package: Any) -> None:
    # The lambda defers the import, since the scoring package may be what is importing the model.
    model_package.ZslmForCausalLM.accelerate_cache = lambda model, cache: accelerate_cache(model, cache)


register_post_import_hook(_install_fast_generation, f"{__name__}.model")
