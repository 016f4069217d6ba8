"""The Hub client: private repositories, single commits, and errors in one line."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from huggingface_hub import (
    CommitInfo,
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    get_token,
    hf_hub_download,
    try_to_load_from_cache,
)
from huggingface_hub.errors import HTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

HUB_ERRORS = (OSError, HTTPError, RuntimeError, ValueError)  # a broken transfer is not an OSError


def find_file(source: str, name: str, subfolder: str = "", proxies: Any = None, **options: Any) -> Path | None:
    """The local path of a file in a directory or a model repository. None only if it is known not to exist."""
    name = f"{subfolder}/{name}" if subfolder else name
    if Path(source).is_dir():
        return Path(source, name) if Path(source, name).exists() else None
    try:
        return Path(hf_hub_download(source, name, **options))
    except RemoteEntryNotFoundError:
        return None
    except HUB_ERRORS as error:
        cached = try_to_load_from_cache(source, name, options.get("cache_dir"), options.get("revision"))
        # Neither a path nor None: the cache records that the file does not exist.
        if isinstance(error, LocalEntryNotFoundError) and not isinstance(cached, str | None):
            return None
        raise OSError(f"could not download {name} of {source}: {describe_error(error)}") from error


def open_repository(api: HfApi, repo_id: str, private: bool | None, repo_type: str = "model") -> str:
    """Create it if necessary, and return its full id. With `private`, an existing public repository is refused."""
    if not (api.token or get_token()):
        raise PermissionError("no Hugging Face token was found: run `hf auth login`, or set HF_TOKEN")
    repo_id = api.create_repo(repo_id, private=private, repo_type=repo_type, exist_ok=True).repo_id
    if private and not api.repo_info(repo_id, repo_type=repo_type).private:
        raise PermissionError(
            "the repository is public, and what you push can give back your text: "
            "choose another, or allow this with private=False (--public; for Trainer, hub_private_repo=False)"
        )
    return repo_id


def commit_files(
    api: HfApi,
    repo_id: str,
    files: Mapping[str, Path],
    replaced: Collection[str],
    repo_type: str = "model",
    **options: Any,
) -> CommitInfo:
    """Upload `files`, and delete other files that match the patterns `replaced`.

    This is one commit, whereas `upload_folder` makes several under Xet.
    """
    existing = api.list_repo_files(repo_id, repo_type=repo_type, revision=options.get("revision"))
    stale = [name for name in existing if name not in files and any(fnmatchcase(name, each) for each in replaced)]
    operations: list = [*map(CommitOperationDelete, stale), *(CommitOperationAdd(*pair) for pair in files.items())]
    options["commit_message"] = options.get("commit_message") or f"Upload {repo_type}"
    return api.create_commit(repo_id, operations, repo_type=repo_type, **options)


def describe_error(error: BaseException) -> str:
    """A Hub client's error, in one line."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    reason = " ".join(str(getattr(error, "server_message", None) or "").split())[:300]
    if status == 401 or (status == 403 and not reason):
        return f"the Hub refused (HTTP {status}): check that your token may write there"
    if status:
        return f"the Hub answered HTTP {status}" + f" ({reason})" * bool(reason)
    if isinstance(error, HTTPError):
        return f"the connection failed ({type(error).__name__})"
    return describe_error(error.__cause__) if error.__cause__ else str(error).strip().partition("\n")[0].rstrip(".")
