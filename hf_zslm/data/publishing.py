"""Uploads a dataset."""

from pathlib import Path

from huggingface_hub import CommitInfo, HfApi

from ..io.errors import ZslmError
from ..model.hub import HUB_ERRORS, commit_files, describe_error, open_repository
from .dataset import MANIFEST, LanguageDataset


def push_dataset(directory: str | Path, repo_id: str, private: bool | None = None) -> CommitInfo:
    """In one commit, and only the files that `zslm dataset` wrote. A user's texts are private by default."""
    dataset, api = LanguageDataset.open(directory), HfApi()
    ours = ["README.md", MANIFEST, "languages.parquet", "data/*/*.parquet"]
    try:
        repo_id = open_repository(api, repo_id, dataset.is_personal or None if private is None else private, "dataset")
        paths = (path for pattern in ours for path in dataset.directory.glob(pattern))
        files = {path.relative_to(dataset.directory).as_posix(): path for path in paths}
        return commit_files(api, repo_id, files, ours[-1:], "dataset")
    except HUB_ERRORS as error:
        raise ZslmError(
            f"could not push to {repo_id}: {describe_error(error)}. The dataset is saved in {directory}"
        ) from error
