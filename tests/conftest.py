import os
import socket
import tempfile

# The Hub's clients read these once, at import. Nothing in the tests may leave this machine or touch the user's cache.
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    HUB_PORT = probe.getsockname()[1]
_HOME = tempfile.TemporaryDirectory(prefix="zslm-tests-")
os.environ.update(
    HF_HOME=_HOME.name,
    HF_ENDPOINT=f"http://127.0.0.1:{HUB_PORT}",
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    TRANSFORMERS_VERBOSITY="error",  # as the command sets it, before transformers is imported
    NO_PROXY="127.0.0.1",
)
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers already occupy the cores
for name in (
    "HF_TOKEN",
    "HF_HUB_OFFLINE",
    "HF_HUB_ETAG_TIMEOUT",
    "HF_HUB_CACHE",
    "HF_ASSETS_CACHE",
    "HF_DATASETS_CACHE",
):
    os.environ.pop(name, None)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from local_hub import TOKEN, LocalHub  # noqa: E402
from support import CODES, generate_lines, random_attention_model, random_legacy_model, random_model, write_corpus  # noqa: E402

import hf_zslm  # noqa: E402
from hf_zslm.cli import main  # noqa: E402
from hf_zslm.data.bible_dataset import build_dataset  # noqa: E402

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def dataset(corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "bible"
    build_dataset(directory, corpus, CODES)
    return directory


@pytest.fixture(scope="session")
def tiny_directory(dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs") / "fold0"
    arguments = [
        "--dataset",
        str(dataset),
        "--out",
        str(directory),
        "--fold",
        "0",
        "--recipe",
        "tiny",
        "--device",
        "cpu",
    ]
    assert main(["train", *arguments]) == 0
    return directory


@pytest.fixture(scope="session")
def tiny(tiny_directory):
    return hf_zslm.load(tiny_directory, "cpu", "float32")


@pytest.fixture(scope="session")
def lines():
    return generate_lines("new", 120)


@pytest.fixture(scope="session")
def adapted(tiny, lines):
    return tiny.adapt(lines[:80], "yor")


@pytest.fixture(scope="session")
def adapted_directory(adapted, tmp_path_factory):
    directory = tmp_path_factory.mktemp("adapted") / "model"
    adapted.save_pretrained(directory)
    return directory


@pytest.fixture(params=["bare", "oest", "plat", "vectors"])
def lstm_model(request):
    return random_model(request.param)


@pytest.fixture(
    params=["bare", "oest", "plat", "vectors", "attention", "attention-bare", "attention-vectors", "legacy"]
)
def any_model(request):
    architecture, _, conditioning = request.param.partition("-")
    if architecture == "attention":
        return random_attention_model(conditioning or "oest")
    return random_legacy_model("oest") if architecture == "legacy" else random_model(request.param)


@pytest.fixture
def zslm(capfd):
    """Runs the command, and returns its status, output and errors."""

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def run_failing(zslm):
    """Runs a command that must fail with one line, and returns that line."""

    def run(*arguments):
        status, _, errors = zslm(*arguments)
        assert status != 0
        assert len(errors.splitlines()) == 1, errors
        return errors

    return run


@pytest.fixture(scope="session", autouse=True)
def _hub_server():
    with LocalHub(HUB_PORT) as server:
        yield server


@pytest.fixture
def hub(_hub_server, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    _hub_server.repos.clear()
    _hub_server.failures.clear()
    _hub_server.break_uploads = False
    return _hub_server


@pytest.fixture(scope="session")
def universal():
    return hf_zslm.load(device="cpu")
