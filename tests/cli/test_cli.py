import json
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from support import ROOT, python, same_weights

import hf_zslm
from hf_zslm.io.atomic import atomic_output_file
from hf_zslm.scoring.hardware import cpu_has_bfloat16


@pytest.fixture
def text(lines, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(lines[:80]), encoding="utf-8")
    return tmp_path / "text.txt"


@pytest.fixture
def copied(adapted_directory, tmp_path):
    return shutil.copytree(adapted_directory, tmp_path / "model")


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_help_and_early_errors_do_not_import_torch(tmp_path):
    script = f"""
import sys
from hf_zslm.cli import main
for arguments in (["--help"], ["adapt"], ["score", {str(tmp_path / "missing.txt")!r}]):
    try:
        main(arguments)
    except SystemExit:
        pass
print("heavy:", sorted({{"torch", "transformers", "numpy"}} & set(sys.modules)))
"""
    assert python("-c", script).endswith("heavy: []\n")


def test_the_installed_command_prints_its_result_and_nothing_else(zslm, text, adapted_directory):
    arguments = ["score", text, "--model", adapted_directory, "--per-line"]
    result = subprocess.run([sys.executable, "-m", "hf_zslm", *arguments], capture_output=True, encoding="utf-8")
    assert (result.returncode, result.stdout, result.stderr) == (0, zslm(*arguments)[1], "")


def test_importing_the_package_first_registers_the_auto_classes(adapted_directory):
    script = f"import hf_zslm, transformers as t; print(type(t.AutoConfig.from_pretrained({str(adapted_directory)!r})))"
    assert "hf_zslm.model.configuration_zslm.ZslmConfig" in python("-c", script, stdin=subprocess.DEVNULL)


def test_adapt_is_the_python_call(zslm, text, tiny_directory, adapted, lines, tmp_path):
    (tmp_path / "test.txt").write_text("\n".join(lines[80:]), encoding="utf-8")
    options = "--model", tiny_directory, "--language", "Yoruba", "--device", "cpu", "--precision", "float32"
    status, output, _ = zslm("adapt", text, "--out", tmp_path / "a/b", "--test", tmp_path / "test.txt", *options)
    assert status == 0
    assert f"{adapted.score(lines[80:]).bpc:.3f} after" in output
    assert same_weights(hf_zslm.load(tmp_path / "a/b", "cpu").model, adapted.model)


def test_output_is_never_replaced_unasked(zslm, run_failing, text, tiny_directory, copied, tmp_path):
    (copied / "notes.txt").write_text("mine")
    before, command = contents(copied), ("adapt", text, "--model", tiny_directory, "--out")
    assert "--overwrite" in run_failing(*command, copied)
    assert "never replaced" in run_failing(*command, tmp_path, "--overwrite")
    assert "is a file" in run_failing(*command, text / "model")
    assert contents(copied) == before
    assert zslm(*command, copied, "--overwrite")[0] == 0
    assert (hf_zslm.load(copied).language, (copied / "notes.txt").read_text()) == (None, "mine")


def test_a_disk_that_takes_no_more_leaves_the_old_model_whole(run_failing, text, copied):
    resource = pytest.importorskip("resource")
    before, original = contents(copied), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, original[1]))
    try:
        assert "File too large" in run_failing("adapt", text, "--model", copied, "--out", copied, "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original)
    assert contents(copied) == before
    assert sorted(path.name for path in copied.parent.iterdir()) == ["model", "text.txt"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_kill_while_writing_leaves_the_old_directory_whole(copied):
    script = f"""
import os, pathlib, signal
from hf_zslm.io.atomic import atomic_output_directory
with atomic_output_directory(pathlib.Path({str(copied)!r}), True, "config.json") as directory:
    (directory / "config.json").write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    before = contents(copied)
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert contents(copied) == before
    assert len(list(copied.parent.glob(".model.partial-*"))) == 2
    with atomic_output_file(
        copied.with_name("running.txt")
    ) as running:  # a later write removes what the killed run left
        running.write_text("a")
        with atomic_output_file(copied.with_name("other.txt")) as other:
            other.write_text("b")
    assert sorted(path.name for path in copied.parent.iterdir()) == ["model", "other.txt", "running.txt"]


def test_overwrite_replaces_only_our_models_and_keeps_edits_and_permissions(
    zslm, run_failing, text, tiny_directory, copied, tmp_path
):
    command = "adapt", text, "--model", tiny_directory, "--effort", 0, "--overwrite", "--out"
    (tmp_path / "project").mkdir()
    (tmp_path / "project/config.json").write_text('{"debug": true}')
    assert "never replaced" in run_failing(*command, tmp_path / "project")
    (copied / "README.md").write_text("My card.")
    for path in copied.iterdir():
        path.chmod(0o600)
    assert zslm(*command, copied)[0] == 0
    assert (copied / "README.md").read_text() == "My card."
    assert sys.platform == "win32" or {path.stat().st_mode & 0o777 for path in copied.iterdir()} == {0o600}
    assert "is an input" in run_failing("check", text, "--model", copied, "--html", text, "--overwrite")


def test_a_filter_does_not_read_its_own_output(text, copied, tmp_path):
    with (tmp_path / "z-kept.txt").open("w") as kept:
        command = [
            sys.executable,
            "-m",
            "hf_zslm",
            "check",
            tmp_path,
            "--model",
            copied,
            "--filter",
            "--max-surprise=999",
        ]
        result = subprocess.run(command, stdout=kept, stderr=subprocess.PIPE, text=True, timeout=100)
    assert "this command's output" in result.stderr
    assert (tmp_path / "z-kept.txt").read_bytes() == text.read_bytes()


def test_an_interrupt_while_scoring_keeps_the_adapted_model(zslm, text, tiny_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(hf_zslm.LanguageModel, "score", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    assert zslm("adapt", text, "--model", tiny_directory, "--test", text, "--out", tmp_path / "out")[0] == 130
    assert hf_zslm.load(tmp_path / "out").model.config.adapted_characters > 0


def edit_config(directory, **changes):
    (directory / "config.json").write_text(json.dumps(json.loads((directory / "config.json").read_text()) | changes))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


def pickle_only(directory):
    torch.save(hf_zslm.load(directory).model.state_dict(), directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()


DAMAGE = {
    "no prior.safetensors": lambda directory: (directory / "prior.safetensors").unlink(),
    "model.safetensors of": lambda directory: cut_short(directory / "model.safetensors"),
    "prior.safetensors of": lambda directory: cut_short(directory / "prior.safetensors"),
    "does not fit": lambda directory: shutil.copy(ROOT / "tests/fixtures/format1/prior.safetensors", directory),
    "format version 4": lambda directory: edit_config(directory, format_version=4),
    "they lack": lambda directory: edit_config(directory, layer_pattern="AMLAMM"),
    "do not fit its config": lambda directory: edit_config(directory, hidden_size=7),
    "not an hf_zslm model": lambda directory: edit_config(directory, model_type="gpt2"),
    "no file named model.safetensors": pickle_only,
    "is not a directory": shutil.rmtree,
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_model_is_named(cause, run_failing, text, copied, tmp_path):
    DAMAGE[cause](copied)
    assert cause in run_failing("adapt", text, "--model", copied, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_other_bad_arguments(run_failing, text, tiny_directory, tmp_path):
    assert "does not exist" in run_failing("score", tmp_path / "missing.txt")
    assert "Did you mean" in run_failing("score", text, "--language", "Yorba")
    assert "not available" in run_failing("score", text, "--device", "cuda:99")
    assert "unknown device" in run_failing("score", text, "--device", "gpu")
    assert "float16" in run_failing("score", text, "--device", "cpu", "--precision", "float16")
    assert "not a blend" in run_failing("generate", "--language", "eng:much")
    assert "temperature" in run_failing("generate", "--model", tiny_directory, "--temperature", "-1")
    assert "--count" in run_failing("complete", "--count", "0")


@pytest.mark.skipif(cpu_has_bfloat16(), reason="this processor has it")
def test_bfloat16_is_refused_where_it_would_be_emulated(run_failing, text):
    assert "bfloat16" in run_failing("score", text, "--device", "cpu", "--precision", "bfloat16")


def test_per_line_output_has_the_files_numbers_and_no_escapes(zslm, adapted_directory, adapted, tmp_path):
    (tmp_path / "a.txt").write_text("\nBa \x1b[2Jna\n\nKo\n")
    rows = [
        row.split("\t")
        for row in zslm("score", tmp_path / "a.txt", "--model", adapted_directory, "--per-line")[1].splitlines()
    ]
    assert [(row[0], row[2]) for row in rows] == [("2", "Ba \\x1b[2Jna"), ("4", "Ko")]
    assert rows[1][1] == f"{adapted.score('Ko').bpc:.3f}"


def test_languages(zslm):
    assert len(zslm("languages")[1].splitlines()) == 77
    nearest = json.loads(zslm("languages", "cak", "--count", "1", "--json")[1])
    assert (nearest["code"], nearest["differences"]) == ("usp", [])
