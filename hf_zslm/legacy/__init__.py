"""Model formats 1 and 2: a plain LSTM, mixed with counts and word lists. Importing this registers them."""

from transformers import AutoModel, AutoModelForCausalLM

from ..model.configuration_zslm import ZslmConfig
from ..model.modeling_zslm import ZslmForCausalLM, ZslmModel
from .configuration_legacy import LegacyConfig
from .modeling_legacy import LegacyForCausalLM, LegacyModel

ZslmConfig.legacy_class = LegacyConfig  # type: ignore[attr-defined]
ZslmModel.legacy_class = LegacyModel  # type: ignore[attr-defined]
ZslmForCausalLM.legacy_class = LegacyForCausalLM  # type: ignore[attr-defined]

AutoModel.register(LegacyConfig, LegacyModel)
AutoModelForCausalLM.register(LegacyConfig, LegacyForCausalLM)
