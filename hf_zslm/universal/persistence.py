"""Makes transformers' own loading, saving and pushing carry the whole model, and keep a user's text private."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, ClassVar, cast

import torch
from huggingface_hub import CommitInfo, HfApi
from safetensors import SafetensorError
from transformers import PreTrainedModel
from transformers.utils.hub import resolve_revision

from .card import is_edited, make_card
from .configuration_zslm import FORMAT_VERSION, ZslmConfig
from .hub import HUB_ERRORS, commit_files, explain, find_file, open_repository
from .laplace import PRIOR_FILE, LaplacePrior, network_weights
from .push_guards import install_push_guards
from .tokenization_zslm import ZslmTokenizer

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_PUSH_OPTIONS = ("private", "token", "revision", "commit_message", "commit_description", "create_pr", "tags")
WEIGHT_FILES = (PRIOR_FILE, "model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")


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
        wants_report = kwargs.get("output_loading_info")
        kwargs |= options | {"use_safetensors": True, "output_loading_info": True}
        tolerant, kwargs["ignore_mismatched_sizes"] = kwargs.get("ignore_mismatched_sizes"), True  # to name the misfit
        try:
            model, report = cast(Any, super()).from_pretrained(source, *args, **kwargs)
        except SafetensorError as error:
            raise ValueError(f"model.safetensors of {source} is damaged or cut short ({error})") from error
        if report["missing_keys"]:
            raise ValueError(f"the weights of {source} do not fit its config: they lack {min(report['missing_keys'])}")
        if report["mismatched_keys"] and not tolerant:
            raise ValueError(f"the weights of {source} do not fit its config, in {min(report['mismatched_keys'])[0]}")
        model.prior = LaplacePrior.find(source, **options)
        if model.prior:
            model.prior.check_fits(model)
        if not Path(source).is_dir():
            model.hub_id = str(source)
        return (model, report) if wants_report else model

    @property
    def is_personal(self) -> bool:
        """Whether it may have learned from a user's text, by adaptation or by any other fine-tuning."""
        if self.config.adapted_characters or self.config.memory_size or self.prior is None:
            return True
        if (self.config.provenance or {}).get("personal"):
            return True
        weights = network_weights(self).items()
        return not all(torch.equal(weight.cpu(), self.prior.mean[name].to(weight.dtype)) for name, weight in weights)

    def make_tokenizer(self) -> ZslmTokenizer:
        return ZslmTokenizer.from_symbols(self.config.symbols)

    def save_pretrained(  # type: ignore[override]
        self, save_directory: str | os.PathLike, is_main_process: bool = True, push_to_hub: bool = False, **kwargs: Any
    ) -> None:
        """The weights, remote code, prior, tokenizer and card."""
        folder = Path(save_directory)
        repo_id = kwargs.pop("repo_id", folder.name)
        push_options = {name: kwargs.pop(name) for name in _PUSH_OPTIONS if name in kwargs}
        folder.mkdir(parents=True, exist_ok=True)
        self.config.auto_map = dict(self.auto_map)
        super().save_pretrained(folder, is_main_process, **kwargs)
        if not is_main_process:
            return
        if self.prior:
            self.prior.save_pretrained(folder)
        else:
            (folder / PRIOR_FILE).unlink(missing_ok=True)
        tokenizer = self.make_tokenizer()
        if len(tokenizer) == self.config.vocab_size:  # otherwise the user has a tokenizer of their own to save
            tokenizer.save_pretrained(folder)
        card = folder / "README.md"
        if not is_edited(card):
            make_card(self.config, self.is_personal).save(card)
        for file in folder.glob("*.safetensors"):  # safetensors ignores the umask, and makes them unreadable to others
            shutil.copymode(folder / "config.json", file)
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
        directory, is_reported = Path(tempfile.mkdtemp(prefix="zslm-unsent-")), False
        try:
            self.save_pretrained(directory, max_shard_size=max_shard_size or "50GB")
            if tokenizer is not None:
                tokenizer.save_pretrained(directory)
            try:
                api = HfApi(token=token)
                repo_id = open_repository(api, repo_id, private if private is not None else self.is_personal or None)
                if revision and not revision.startswith("refs/pr"):
                    api.create_branch(repo_id, branch=revision, exist_ok=True)
                all_tags = [*(self.model_tags or ()), *(tags or ())]
                make_card(self.config, self.is_personal, repo_id, all_tags).save(directory / "README.md")
                files = {path.name: path for path in directory.iterdir()}
                if is_edited(find_file(repo_id, "README.md", revision=revision, token=token)):
                    del files["README.md"]
                described: dict = {"commit_message": commit_message, "commit_description": commit_description}
                return commit_files(
                    api, repo_id, files, WEIGHT_FILES, revision=revision, create_pr=create_pr, **described
                )
            except HUB_ERRORS as error:
                is_reported = True
                raise OSError(
                    f"could not push to {repo_id}: {explain(error)}. The model is saved in {directory}"
                ) from error
        finally:
            if not is_reported:
                shutil.rmtree(directory)
