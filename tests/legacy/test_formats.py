"""Models that earlier releases saved. The fixtures stand for users' models, so they must never be made again."""

import json
import shutil

import pytest
import torch
from support import ROOT, bits_from_logits, generate_lines, read_memory_lines
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_zslm
from hf_zslm import ZslmForCausalLM

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture(params=[1, 2, 3])
def version(request):
    return request.param


def read_expected(version):
    return json.loads((FIXTURES / f"format{version}.json").read_text("utf-8"))


def test_every_format_opens_with_its_scores_and_saves_whole(version, tmp_path):
    expected = read_expected(version)
    hf_zslm.load(FIXTURES / f"format{version}", "cpu").save_pretrained(tmp_path / "again")
    for source in (FIXTURES / f"format{version}", tmp_path / "again"):
        lm = hf_zslm.load(source, "cpu")
        assert lm.model.config.format_version == version
        assert lm.score(expected["lines"]).bits == pytest.approx(expected["bits"], rel=1e-5)
        precision = float(sum(values.sum() for values in lm.prior.precision.values()))
        assert precision == pytest.approx(expected["precision"], rel=1e-5)
        for model_class in (AutoModelForCausalLM, ZslmForCausalLM):
            parts = model_class.from_pretrained(source), AutoTokenizer.from_pretrained(source)
            assert bits_from_logits(*parts, expected["lines"]) == pytest.approx(expected["bits"], rel=1e-5)


def test_every_format_can_be_adapted_and_taught(version, tmp_path):
    lm, lines = hf_zslm.load(FIXTURES / f"format{version}", "cpu"), generate_lines("formats", 60)
    before, remembered = lm.score(lines[50:]).bpc, read_memory_lines(lm)
    lm.adapt(lines[:50]).save_pretrained(tmp_path / "adapted")
    adapted = hf_zslm.load(tmp_path / "adapted", "cpu")
    assert sorted(read_memory_lines(adapted)) == sorted(remembered + lines[:50])
    assert adapted.score(lines[50:]).bpc < before
    assert lm.score(lines[50:], online=True).bpc < before
    assert len(lm.check(remembered)) == len(remembered)
    lm.learn(lines[:50])
    assert lm.score(lines[50:]).bpc < before


@pytest.mark.parametrize("version", [1, 2])
def test_migration_moves_the_text_and_the_language(version, zslm, tmp_path):
    old = shutil.copytree(FIXTURES / f"format{version}", tmp_path / "old")
    config = json.loads((old / "config.json").read_text("utf-8")) | {"adapted_language": "yor"}
    (old / "config.json").write_text(json.dumps(config), encoding="utf-8")
    before = {path.name: path.read_bytes() for path in old.iterdir()}
    assert zslm("migrate", "--model", old, "--out", tmp_path / "new", "--effort", 0)[0] == 0
    assert {path.name: path.read_bytes() for path in old.iterdir()} == before
    new, lines = hf_zslm.load(tmp_path / "new", "cpu"), read_memory_lines(hf_zslm.load(old))
    assert (new.model.config.format_version, new.language, read_memory_lines(new)) == (3, "yor", lines)
    assert sum(len(line) + 1 for line in lines) >= config["adapted_characters"] > 0
    torch.testing.assert_close(new.prior.mean, hf_zslm.load().prior.mean, atol=0, rtol=0)


def test_migration_refuses_to_change_the_original_or_to_move_no_text(run_failing, tiny_directory, tmp_path):
    old = shutil.copytree(FIXTURES / "format2", tmp_path / "old")
    for out in (old, old / "inner", tmp_path):
        assert "never changed" in run_failing("migrate", "--model", old, "--out", out, "--overwrite")
    assert "keeps no text" in run_failing("migrate", "--model", tiny_directory, "--out", tmp_path / "new")
