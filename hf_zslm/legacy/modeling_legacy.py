"""Reference inference for formats 1 and 2."""

import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..model.modeling_zslm import ZslmForCausalLM, ZslmModel
from .combiner import Combiner, interpolate_lstm, smooth_distribution
from .configuration_legacy import LegacyConfig
from .counted_memory import CountedMemory
from .evidence import gather_evidence
from .lexicon import Lexicon


class LegacyModel(ZslmModel):
    """A `combiner` joins the LSTM with counts of the `memory` and a `lexicon` of related languages."""

    config_class = LegacyConfig
    config: LegacyConfig
    memory: CountedMemory
    memory_class = CountedMemory
    auto_map: ClassVar[dict[str, str]] = {
        "AutoConfig": "configuration_legacy.LegacyConfig",
        "AutoModel": "modeling_legacy.LegacyModel",
        "AutoModelForCausalLM": "modeling_legacy.LegacyForCausalLM",
    }
    _auto_class = None  # transformers cannot copy modules from two directories, so `save_pretrained` does
    _keep_in_fp32_modules_strict = ["combiner"]  # noqa: RUF012

    def add_output_modules(self) -> None:
        config = self.config
        self.lexicon = Lexicon(config) if config.combiner_size and config.lexicon_words else None
        self.combiner = Combiner(config.combiner_size, self.lexicon is not None) if config.combiner_size else None

    @property
    def has_memory(self) -> bool:
        return self.combiner is not None

    def predict(self, outputs: Tensor, contexts: Tensor) -> Tensor:
        logits, config, memory = self.network.head(outputs), self.config, self.memory
        if self.combiner is None or not config.memory_size or self.training:
            return logits
        (counts, han), kinds = memory.get_statistics(), memory.traits[:, 1]
        evidence, candidates, experts = gather_evidence(
            logits.float(),
            counts.lookup(memory.compute_keys(contexts)),
            kinds.numpy(force=True),
            contexts.numpy(force=True),
            np.array([[counts.size], [config.trained_token_count]], np.float32).repeat(len(contexts), 1),
            config.combiner_candidates,
            self.lexicon.evidence if self.lexicon else None,
        )
        combined = interpolate_lstm(
            self.combiner.log_probabilities(evidence, candidates, experts), logits, config.lstm_share
        )
        combined = smooth_distribution(combined, experts, memory.symbols, kinds)
        return (
            han.mixed(combined, contexts, torch.arange(combined.shape[1], device=contexts.device)) if han else combined
        )

    def save_pretrained(self, save_directory: str | os.PathLike, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        """Remote code must be flat, so the modules of both directories are written side by side."""
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        directory = Path(__file__).parent
        if directory.name == "legacy":  # otherwise this is remote code already, which transformers copies
            for path in (*directory.glob("[!_]*.py"), *directory.with_name("model").glob("[!_]*.py")):
                source = path.read_text(encoding="utf-8").replace("\nfrom ..model.", "\nfrom .")
                Path(save_directory, path.name).write_text(source, encoding="utf-8")
        super().save_pretrained(save_directory, *args, **kwargs)


class LegacyForCausalLM(LegacyModel, ZslmForCausalLM):
    pass
