"""Run when ZSLM_REFERENCE names a directory with bible-corpus.tar.xz, languages.tsv and reference.csv."""

import csv
import os
import tarfile
from pathlib import Path

import pytest

import hf_zslm
from hf_zslm.data.bible_dataset import build_dataset
from hf_zslm.data.dataset import LanguageDataset
from hf_zslm.data.prose import GROUP_BY_NAME, ProseDataset
from hf_zslm.evaluation.kneser_ney import KneserNey
from hf_zslm.io.lines import batch_lines, count_characters
from hf_zslm.io.reading import read_lines

pytestmark = pytest.mark.skipif("ZSLM_REFERENCE" not in os.environ, reason="needs the real corpus")


def reference(name, delimiter):
    with Path(os.environ["ZSLM_REFERENCE"], name).open(encoding="utf-8") as file:
        return {row["code"]: row for row in csv.DictReader(file, delimiter=delimiter)}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("real")
    with tarfile.open(Path(os.environ["ZSLM_REFERENCE"], "bible-corpus.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    return build_dataset(directory / "dataset", directory), LanguageDataset.open(directory / "dataset")


def test_splits_and_checksums_match_the_reference(built):
    (rows, dataset), table = built, reference("languages.tsv", "\t")
    assert [row["code"] for row in rows] == list(table)
    for row, expected in zip(rows, table.values(), strict=True):
        for split in ("train", "validation", "test"):
            assert row[f"{split}_verses"] == int(expected[f"{split}_verses"])
        assert count_characters(dataset.lines(row["code"], "test")) == int(expected["test_characters"])
        assert row["is_upstream_file"] == (expected["text_in_this_copy"] == "upstream file")


def test_our_kneser_ney_gives_kenlms_figures(built):
    for code, row in list(reference("reference.csv", ",").items())[::10]:
        ours = KneserNey(built[1].lines(code, "few_shot")).bpc(built[1].lines(code, "test"))
        assert ours == pytest.approx(float(row["kenlm_few_shot"]), abs=0.002)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_every_language_is_read_as_it_was_written(built, encoding, tmp_path):
    for code in built[1].languages:
        lines = [
            line
            for line in built[1].lines(code, "few_shot")
            if line.encode(encoding, "replace").decode(encoding) == line
        ]
        for part in filter(None, [lines, *([line] for line in lines[:10])]):
            (tmp_path / "text.txt").write_bytes("\n".join(part).encode(encoding))
            expected = [" ".join(line.replace("\xad", "").split()) for line in part]  # soft hyphens are dropped
            assert [line.text for line in read_lines([tmp_path / "text.txt"])] == expected


@pytest.mark.parametrize("code", ["chq"])
def test_the_fast_scorer_is_within_the_protocols_tolerance(built, code):
    lm, lines = hf_zslm.load(), next(batch_lines(built[1].lines(code, "validation"), 10_000))
    assert lm.score(lines).bpc == pytest.approx(lm.score(lines, exact=True).bpc, abs=0.002)


@pytest.mark.parametrize("code", ["deu", "swh", "vie"])  # Vietnamese is the one whose counts add least
def test_three_verses_and_three_more_help_in_a_language_that_the_prior_knows(built, code):
    lm, lines = hf_zslm.load(), built[1].lines(code, "validation")
    once = lm.adapt(lines[-30::10])
    twice = once.adapt(lines[-60:-30:10])
    assert max(once.score(lines[:20]).bpc, twice.score(lines[:20]).bpc) < lm.score(lines[:20]).bpc


@pytest.mark.parametrize("name", ["szl_Latn", "amh_Ethi"])
def test_the_prose_benchmark_gives_the_reference_figures(name):
    with Path(os.environ["ZSLM_REFERENCE"], "prose-reference.csv").open(encoding="utf-8") as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    assert {key: row["group"] for key, row in rows.items()} == GROUP_BY_NAME
    prose = ProseDataset.open(Path(os.environ["ZSLM_REFERENCE"], "prose.json.xz"), [name])
    support, test = prose.sample_support(name, 10), prose.lines(name, "test")
    assert KneserNey(support).bpc(test) == pytest.approx(float(rows[name]["kneser_ney_10"]), abs=1e-4)
    bpc = hf_zslm.load().adapt(support, effort=0).score(test).bpc
    assert bpc == pytest.approx(float(rows[name]["small_10"]), abs=0.002)
