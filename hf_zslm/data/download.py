"""Downloads corpus files from GitHub at a pinned commit."""

import hashlib
from pathlib import Path
from urllib.parse import quote

import requests
from requests.adapters import HTTPAdapter, Retry
from urllib3.exceptions import ReadTimeoutError

from ..io.atomic import atomic_output_file, get_cache_directory
from ..io.errors import ZslmError
from .languages import BibleLanguage

COMMIT = "44e5fca1bfb369a5da2ee23ebc6f421c88489c5c"
CORPUS_URL = f"https://raw.githubusercontent.com/christos-c/bible-corpus/{COMMIT}/bibles"
_ATTEMPTS = 3
_TIMEOUT = 30  # seconds


def git_blob_sha1(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def download(language: BibleLanguage, base_url: str = CORPUS_URL) -> Path:
    url = f"{base_url.rstrip('/')}/{quote(language.file)}"
    return download_file(url, get_cache_directory("corpus") / language.file, "--corpus", language.git_blob_sha1)


def download_file(url: str, path: Path, local_option: str, checksum: str | None = None) -> Path:
    """Return `path`, after downloading it if it is missing or does not match `checksum`, a git blob hash."""

    def is_intact(content: bytes) -> bool:
        return checksum is None or git_blob_sha1(content) == checksum

    if path.exists() and is_intact(path.read_bytes()):
        return path
    with requests.Session() as session:
        busy = Retry(total=_ATTEMPTS, connect=1, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
        session.mount(url, HTTPAdapter(max_retries=busy))
        for _ in range(_ATTEMPTS):  # the adapter does not retry a body that breaks off or arrives damaged
            try:
                response = session.get(url, timeout=_TIMEOUT)
                response.raise_for_status()
            except requests.exceptions.ChunkedEncodingError:
                cause = "the transfer broke off"
                continue
            except requests.RequestException as error:
                if error.args and isinstance(error.args[0], ReadTimeoutError):  # how requests reports a stalled body
                    cause = "the transfer stalled"
                    continue
                cause = f"HTTP {error.response.status_code}" if error.response is not None else type(error).__name__
                break
            if is_intact(response.content):
                with atomic_output_file(path) as temporary:
                    temporary.write_bytes(response.content)
                return path
            cause = "wrong checksum"
    raise ZslmError(f"could not download {url} ({cause}). Try again, or pass a local copy with {local_option}")
