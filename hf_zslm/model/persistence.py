"""The base model. It makes transformers' own loading and saving carry the prior, the tokenizer and the card."""

import os
import shutil
from pathlib import Path
from typing import Any, ClassVar, cast

from huggingface_hub import CommitInfo
from safetensors import SafetensorError
from transformers import PreTrainedModel
from transformers.utils.hub import resolve_revision

from .card import is_edited, make_card
from .configuration_zslm import FORMAT_VERSION, ZslmConfig
from .laplace import PRIOR_FILE, LaplacePrior
from .privacy import install_push_guards, is_personal
from .publishing import push_model
from .tokenization_zslm import ZslmTokenizer

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_PUSH_OPTIONS = ("private", "token", "revision", "commit_message", "commit_description", "create_pr", "tags")


class ZslmPreTrainedModel(PreTrainedModel):
    config_class = ZslmConfig
    config: ZslmConfig
    prior: LaplacePrior | None = None
    hub_id: str | None = None  # if it was pulled from the Hub
    auto_map: ClassVar[dict[str, str]] = {
        "AutoConfig": "configuration_zslm.ZslmConfig",
        "AutoModel": "modeling_zslm.ZslmModel",
        "AutoModelForCausalLM": "modeling_zslm.ZslmForCausalLM",
    }

    def post_init(self) -> None:
        super().post_init()
        install_push_guards()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        source = pretrained_model_name_or_path
        options = {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
        # One commit for the weights and the prior, even if the branch moves meanwhile.
        lookup = {name: options[name] for name in ("token", "local_files_only", "cache_dir") if name in options}
        options["revision"] = resolve_revision(source, options.get("revision"), **lookup)
        if legacy_class := vars(cls).get("legacy_class"):  # set by `hf_zslm.legacy`
            config: Any = kwargs.get("config")
            is_loaded = isinstance(config, ZslmConfig)
            settings = config.to_dict() if is_loaded else ZslmConfig.get_config_dict(config or source, **options)[0]
            if settings.get("format_version", FORMAT_VERSION) < FORMAT_VERSION:
                return legacy_class.from_pretrained(source, *args, **kwargs)
        return_report = kwargs.get("output_loading_info")
        kwargs |= options | {"use_safetensors": True, "output_loading_info": True}
        ignore_mismatches, kwargs["ignore_mismatched_sizes"] = (
            kwargs.get("ignore_mismatched_sizes"),
            True,
        )  # to name the misfit
        try:
            model, report = cast(Any, super()).from_pretrained(source, *args, **kwargs)
        except SafetensorError as error:
            raise ValueError(f"model.safetensors of {source} is damaged or cut short ({error})") from error
        if report["missing_keys"]:
            raise ValueError(f"the weights of {source} do not fit its config: they lack {min(report['missing_keys'])}")
        if report["mismatched_keys"] and not ignore_mismatches:
            raise ValueError(f"the weights of {source} do not fit its config, in {min(report['mismatched_keys'])[0]}")
        model.prior = LaplacePrior.find(source, **options)
        if model.prior:
            model.prior.check_fits(model)
        if not Path(source).is_dir():
            model.hub_id = str(source)
        return (model, report) if return_report else model

    @property
    def is_personal(self) -> bool:
        return is_personal(self)

    def make_tokenizer(self) -> ZslmTokenizer:
        return ZslmTokenizer.from_symbols(self.config.symbols)

    def save_pretrained(  # type: ignore[override]
        self, save_directory: str | os.PathLike, is_main_process: bool = True, push_to_hub: bool = False, **kwargs: Any
    ) -> None:
        """The weights, remote code, prior, tokenizer and card."""
        directory = Path(save_directory)
        repo_id = kwargs.pop("repo_id", directory.name)
        push_options = {name: kwargs.pop(name) for name in _PUSH_OPTIONS if name in kwargs}
        directory.mkdir(parents=True, exist_ok=True)
        self.config.auto_map = dict(self.auto_map)
        super().save_pretrained(directory, is_main_process, **kwargs)
        if not is_main_process:
            return
        if self.prior:
            self.prior.save_pretrained(directory)
        else:
            (directory / PRIOR_FILE).unlink(missing_ok=True)
        tokenizer = self.make_tokenizer()
        if len(tokenizer) == self.config.vocab_size:  # otherwise the user has a tokenizer of their own to save
            tokenizer.save_pretrained(directory)
        card = directory / "README.md"
        if not is_edited(card):
            make_card(self.config, self.is_personal).save(card)
        for file in directory.glob(
            "*.safetensors"
        ):  # safetensors ignores the umask, and makes them unreadable to others
            shutil.copymode(directory / "config.json", file)
        if push_to_hub:
            self.push_to_hub(repo_id, max_shard_size=kwargs.get("max_shard_size"), **push_options)

    def push_to_hub(  # type: ignore[override]
        self,
        repo_id: str,
        private: bool | None = None,
        token: str | bool | None = None,
        *,
        revision: str | None = None,
        commit_message: str | None = None,
        commit_description: str | None = None,
        create_pr: bool = False,
        max_shard_size: int | str | None = None,
        tags: list[str] | None = None,
        tokenizer: ZslmTokenizer | None = None,
    ) -> CommitInfo:
        """In one commit. A model that has learned from your text becomes public only with `private=False`."""
        options = {"commit_message": commit_message, "commit_description": commit_description, "create_pr": create_pr}
        return push_model(self, repo_id, private, token, revision, tags or [], tokenizer, max_shard_size, **options)
