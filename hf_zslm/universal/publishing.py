"""Uploads a model in one commit."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, HfApi

from .card import is_edited, make_card
from .hub import HUB_ERRORS, commit_files, describe_error, find_file, open_repository
from .laplace import PRIOR_FILE

WEIGHT_FILES = (PRIOR_FILE, "model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")


def push_model(
    model: Any,
    repo_id: str,
    private: bool | None,
    token: str | bool | None,
    revision: str | None,
    tags: list[str],
    tokenizer: Any,
    max_shard_size: int | str | None,
    **commit_options: Any,
) -> CommitInfo:
    """The body of `push_to_hub`. If the upload fails, the saved copy stays and the error has its path."""
    directory, is_reported = Path(tempfile.mkdtemp(prefix="zslm-unsent-")), False
    try:
        model.save_pretrained(directory, max_shard_size=max_shard_size or "50GB")
        if tokenizer is not None:
            tokenizer.save_pretrained(directory)
        try:
            api = HfApi(token=token)
            repo_id = open_repository(api, repo_id, private if private is not None else model.is_personal or None)
            if revision and not revision.startswith("refs/pr"):
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            all_tags = [*(model.model_tags or ()), *tags]
            make_card(model.config, model.is_personal, repo_id, all_tags).save(directory / "README.md")
            files = {path.name: path for path in directory.iterdir()}
            if is_edited(find_file(repo_id, "README.md", revision=revision, token=token)):
                del files["README.md"]
            return commit_files(api, repo_id, files, WEIGHT_FILES, revision=revision, **commit_options)
        except HUB_ERRORS as error:
            is_reported = True
            raise OSError(
                f"could not push to {repo_id}: {describe_error(error)}. The model is saved in {directory}"
            ) from error
    finally:
        if not is_reported:
            shutil.rmtree(directory)
