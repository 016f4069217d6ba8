"""The model. Its modules are copied into every saved model, so they import only each other and transformers' stack."""

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from .configuration_zslm import ZslmConfig
from .laplace import LaplacePrior
from .modeling_zslm import ZslmForCausalLM, ZslmModel
from .tokenization_zslm import ZslmTokenizer

__all__ = ["LaplacePrior", "ZslmConfig", "ZslmForCausalLM", "ZslmModel", "ZslmTokenizer"]

AutoConfig.register(ZslmConfig.model_type, ZslmConfig)
AutoModel.register(ZslmConfig, ZslmModel)
AutoModelForCausalLM.register(ZslmConfig, ZslmForCausalLM)
AutoTokenizer.register(ZslmConfig, ZslmTokenizer)

ZslmConfig.register_for_auto_class()
ZslmModel.register_for_auto_class("AutoModel")
ZslmForCausalLM.register_for_auto_class("AutoModelForCausalLM")
ZslmTokenizer.register_for_auto_class()
