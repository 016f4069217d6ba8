"""The shipped model, and the examples that people will run with it."""

import ast
import json
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest
from support import ROOT, python

import hf_zslm
from hf_zslm.evaluation import claims, ostling
from hf_zslm.evaluation.kneser_ney import KneserNey
from hf_zslm.evaluation.report import read_scores, summarize_bibles, summarize_prose
from hf_zslm.evaluation.results import read_results
from hf_zslm.evaluation.run import describe_model
from hf_zslm.evaluation.settings import GIVEN_MODEL, MAIN, PROSE_ABLATION, PROSE_MAIN

QUICK_SETTINGS = {
    "vectors.fitting._STEPS": 2,
    "vectors.queries._MAX_SNIPPETS": 1,
    "export.distillation.LABELLED_SYMBOLS": 2000,
    "export.distillation.SAMPLED_CHARACTERS": 20_000,
}


def sample(name):
    return (hf_zslm.SAMPLES / name).read_text("utf-8").splitlines()


def test_it_is_whole_small_and_carries_the_present_code(universal, tmp_path):
    """If the code or the card differs, run benchmarks/update_universal.py."""
    directory = Path(hf_zslm.UNIVERSAL)
    assert sum(path.stat().st_size for path in directory.iterdir()) < 40e6
    assert (len(universal.model.config.languages), universal.model.config.format_version) == (567, 3)
    assert not universal.model.is_personal
    assert not any(path.is_symlink() for path in directory.iterdir())
    universal.save_pretrained(tmp_path / "saved")
    for path in [*(tmp_path / "saved").glob("*.py"), tmp_path / "saved/README.md"]:
        assert (directory / path.name).read_text("utf-8") == path.read_text("utf-8")
    assert (ROOT / "model_cards/universal.md").read_bytes() == (directory / "README.md").read_bytes()


@pytest.mark.parametrize(("code", "size"), [("cym", 1), ("ukr", 12), ("amh", 1), ("amh", 12)])
def test_it_beats_kneser_ney_in_unseen_languages_and_scripts(universal, code, size):
    train, test = sample(f"{code}.txt")[:size], sample(f"{code}.test.txt")
    assert universal.adapt(train).score(test).bpc < min(KneserNey(train).bpc(test), universal.score(test).bpc)


@pytest.mark.parametrize("code", ["cym", "haw", "kal"])
def test_a_few_words_do_no_harm(universal, code):
    words, test = sample(f"{code}.txt")[3][:30], sample(f"{code}.test.txt")[:5]
    assert universal.adapt([words]).score(test).bpc < universal.score(test).bpc + 0.01


def test_the_model_package_imports_no_private_name():
    """It is copied into every saved model, which must keep running under later releases of torch and transformers."""
    for path in (ROOT / "hf_zslm/model").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and not node.level:
                assert not re.search(r"\b_|hf_zslm", ast.unparse(node)), path
            elif isinstance(node, ast.Attribute) and re.match(r"(torch|nn|F|np|init)\.", name := ast.unparse(node)):
                assert not re.match(r"[\w.]*\.(_|ops\b|backends\b)", name), path


def test_the_demo():
    before, after, counts = map(float, re.findall(r" (\d\.\d\d)$", python(ROOT / "examples/demo.py"), re.MULTILINE))
    assert after < counts < before


@pytest.mark.parametrize(
    ("page", "table", "results"),
    [
        ("benchmark", summarize_bibles, "bible77"),
        ("benchmark", summarize_prose, "prose"),
        ("paper", claims.format_means, "papers"),
        ("paper", claims.format_verdicts, "papers"),
        ("vectors", ostling.format_capacity, "papers"),
    ],
)
def test_the_docs_tables_are_the_results_files(page, table, results):
    scores = read_scores(ROOT / f"benchmarks/results/{results}.csv")
    assert table(scores) in (ROOT / f"docs/{page}.md").read_text("utf-8")


def test_the_tables_of_jobs_and_speed_are_their_results_files(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    tasks, speed = import_module("tasks"), import_module("speed")
    assert tasks.summarize(read_scores(tasks.RESULTS)) in (ROOT / "docs/benchmark.md").read_text("utf-8")
    assert speed.summarize(json.loads(speed.RESULTS.read_bytes())) in (ROOT / "docs/speed.md").read_text("utf-8")


def test_no_result_is_from_other_weights_or_settings(universal):
    settings, weights = MAIN | PROSE_MAIN | PROSE_ABLATION, describe_model(universal)
    rows = [
        row for name in ("prose", "bible77") for row in read_results(ROOT / f"benchmarks/results/{name}.csv").values()
    ]
    rows = [row for row in rows if "|weights:" in row.signature]
    assert rows
    for row in rows:
        assert row.signature.endswith(f"|settings:{settings[row.setting].digest}")
        assert settings[row.setting].start != GIVEN_MODEL or f"|weights:{weights}|" in row.signature


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))])
def test_the_examples_in_the_docs_run(
    page, hub, zslm, dataset, tiny_directory, adapted_directory, tmp_path, monkeypatch
):
    """Python blocks, and the `zslm` lines of `sh` blocks. Blocks marked `console` take hours, or need a download."""
    for name, source in {"bible": dataset, "yoruba-model": adapted_directory, "welsh-model": tiny_directory}.items():
        shutil.copytree(source, tmp_path / name)
    for name, source in {"yoruba.txt": "yor.txt", "test.txt": "yor.test.txt"}.items():
        (tmp_path / name).write_text("\n".join(line[:150] for line in sample(source)[:4]), encoding="utf-8")
    (tmp_path / "story.sfm").write_text(
        "".join(f"\\tx {line}\n\\ft A gloss.\n\n" for line in sample("yor.txt")[:4]), "utf-8"
    )
    (tmp_path / "vocab.json").write_text('["<pad>", "|", "A", "B", "I", "N"]')
    (tmp_path / "samples").mkdir()
    for name, source in {"yor.txt": "yoruba.txt", "yor.test.txt": "test.txt"}.items():
        shutil.copy(tmp_path / source, tmp_path / "samples" / name)
    # The examples run as they are written, with less text and fewer steps.
    for name, value in QUICK_SETTINGS.items():
        monkeypatch.setattr(f"hf_zslm.{name}", value)
    monkeypatch.setattr(hf_zslm, "SAMPLES", tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for kind, block in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        if kind == "python":
            exec(block, names)
        for command in re.findall(r"^zslm (.*)", block, re.MULTILINE):
            status, _, errors = zslm(*shlex.split(command.partition(" > ")[0], comments=True))
            assert status == 0, (command, errors)
