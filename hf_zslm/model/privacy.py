"""The privacy policy: a model that may hold a user's text is pushed to a private repository by default.

`Trainer` and `Pipeline` upload without calling the model's `push_to_hub` and offer no hook, so two of their methods are
wrapped. For any other kind of model the wrappers change nothing.
"""

import sys
from collections.abc import Callable
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from huggingface_hub import HfApi

from .hub import open_repository
from .laplace import get_network_weights


def is_personal(model: Any) -> bool:
    """Whether it may have learned from a user's text, by adaptation or by any other fine-tuning."""
    if model.config.adapted_characters or model.config.memory_size or model.prior is None:
        return True
    if (model.config.provenance or {}).get("personal"):
        return True
    weights = get_network_weights(model).items()
    return not all(torch.equal(weight.cpu(), model.prior.mean[name].to(weight.dtype)) for name, weight in weights)


def _is_zslm(model: Any) -> bool:
    parts = model.modules() if hasattr(model, "modules") else ()  # it may be wrapped
    return any(getattr(getattr(part, "config", None), "model_type", None) == "zslm" for part in parts)


def _guard_trainer(module: Any) -> None:
    original = module.Trainer.init_hf_repo

    @wraps(original)
    def init_hf_repo(self: Any, token: str | None = None, **options: Any) -> None:
        chosen = options.get("private")
        chosen = self.args.hub_private_repo if chosen is None else chosen
        if _is_zslm(self.model) and chosen is not False and self.is_world_process_zero():  # training makes it personal
            repo_id = self.args.hub_model_id or Path(self.args.output_dir).absolute().name
            open_repository(HfApi(token=token or self.args.hub_token), repo_id, private=True)
        original(self, token, **options)

    module.Trainer.init_hf_repo = init_hf_repo


def _guard_pipeline(module: Any) -> None:
    original = module.Pipeline.push_to_hub

    @wraps(original)
    def push_to_hub(self: Any, repo_id: str, **options: Any) -> Any:
        if not _is_zslm(self.model):
            return original(self, repo_id, **options)
        return self.model.push_to_hub(repo_id, tokenizer=self.tokenizer, **options)

    module.Pipeline.push_to_hub = push_to_hub


_GUARDS: dict[str, Callable[[ModuleType], None]] = {
    "transformers.trainer": _guard_trainer,
    "transformers.pipelines.base": _guard_pipeline,
}


class _GuardingFinder:
    """Applies a guard once its module is imported. Importing both now would add seconds to every program."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name in _GUARDS else None
        if spec:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                _GUARDS[name](module)

            spec.loader.exec_module = exec_module
        return spec


def install_push_guards() -> None:
    """Each remote model has its own copy of this module, and only the first call has an effect."""
    if any(type(finder).__name__ == _GuardingFinder.__name__ for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _GuardingFinder())
    for name in _GUARDS.keys() & sys.modules.keys():
        _GUARDS[name](sys.modules[name])
