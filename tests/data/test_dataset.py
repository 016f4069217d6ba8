import random
import shutil
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

import pytest
from datasets import load_dataset
from support import CODES, serving

from hf_zslm import ZslmError
from hf_zslm.data.bible_dataset import build_dataset
from hf_zslm.data.corpus import read_splits
from hf_zslm.data.download import download, git_blob_sha1
from hf_zslm.data.languages import bible_languages, fold_languages, resolve_language
from hf_zslm.data.typology import uriel
from hf_zslm.io.atomic import get_cache_directory


def test_plain_load_dataset_reads_every_config(dataset):
    acu = load_dataset(str(dataset), "acu")
    assert set(acu) == {"train", "validation", "test", "few_shot"}
    assert acu["few_shot"]["text"] == random.Random(0).sample(list(acu["train"]["text"]), 100)
    assert acu["test"][0]["typology"] == uriel().features["acu"].tolist()
    everything = load_dataset(str(dataset), "all", split="test")
    assert set(everything["language"]) == set(CODES)
    assert set(everything["id"]) == set(acu["test"]["id"])
    assert not set(everything["id"]) & set(acu["train"]["id"])
    assert next(iter(load_dataset(str(dataset), "acu", split="train", streaming=True))) == acu["train"][0]
    assert load_dataset(str(dataset), "languages", split="train")[0]["family"] == "Jivaroan"


def test_a_rebuilt_directory_is_not_served_from_the_cache(corpus, tmp_path):
    build_dataset(tmp_path / "out", corpus, ["acu"])
    old = load_dataset(str(tmp_path / "out"), "acu", split="train")[0]["text"]
    shutil.copy(corpus / "Zulu-NT.xml", tmp_path / "Achuar-NT.xml")
    build_dataset(tmp_path / "out", tmp_path, ["acu"], overwrite=True)
    assert load_dataset(str(tmp_path / "out"), "acu", split="train")[0]["text"] != old


def test_verses_are_cleaned(corpus, tmp_path):
    extra = '<seg id="b.GEN.1.1"> e\u0301\n <b>x</b>&amp;y </seg><seg id="b.GEN.1.2"> </seg></text>'
    (tmp_path / "a.xml").write_text((corpus / "Zulu-NT.xml").read_text("utf-8").replace("</text>", extra), "utf-8")
    splits = read_splits(tmp_path / "a.xml")
    texts = [verse.text for name in ("train", "validation", "test") for verse in splits[name]]
    assert len(texts) == 401
    assert "é x&y" in texts


def test_damaged_xml_writes_nothing(corpus, tmp_path, run_failing):
    (tmp_path / "Achuar-NT.xml").write_bytes((corpus / "Achuar-NT.xml").read_bytes()[:900])
    command = "dataset", "--corpus", tmp_path, "--out", tmp_path / "out"
    assert "Achuar-NT.xml is damaged" in run_failing(*command, "--languages", "acu")
    assert "lacks 76 of the files" in run_failing(*command)
    assert [path.name for path in tmp_path.iterdir()] == ["Achuar-NT.xml"]


def mirror(answers, asked):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(unquote(self.path))
            status, body, promised = answers.pop(0) if len(answers) > 1 else answers[0]
            self.send_response(status)
            self.send_header("Content-Length", str(promised))
            self.end_headers()
            self.wfile.write(body)
            if body == b"stall":
                time.sleep(0.5)

        def log_message(self, *_):
            pass

    return serving(Handler)


def test_downloads_are_retried_checked_and_cached():
    language, asked = replace(bible_languages()["kek"], git_blob_sha1=git_blob_sha1(b"right")), []
    with mirror([(503, b"", 0), (200, b"ri", 5), (200, b"wrong", 5), (200, b"right", 5)], asked) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        assert download(language, url).read_bytes() == download(language, url).read_bytes() == b"right"
        assert asked == ["/Q'eqchi'.xml"] * 4
        (get_cache_directory("corpus") / language.file).write_bytes(b"rotten")
        assert download(language, url).read_bytes() == b"right"
    assert git_blob_sha1(b"") == "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


def test_a_stalled_download_is_retried(monkeypatch):
    monkeypatch.setattr("hf_zslm.data.download._TIMEOUT", 0.2)
    language = replace(bible_languages()["gla"], git_blob_sha1=git_blob_sha1(b"right"))
    with mirror([(200, b"stall", 9), (200, b"right", 5)], []) as server:
        assert download(language, f"http://127.0.0.1:{server.server_port}").read_bytes() == b"right"


@pytest.mark.parametrize(("answer", "cause"), [((404, b"", 0), "HTTP 404"), ((200, b"x", 1), "wrong checksum")])
def test_a_failed_download_is_named(answer, cause, tmp_path, run_failing):
    with mirror([answer], []) as server:
        assert cause in run_failing(
            "dataset", "--out", tmp_path / "out", "--url", f"http://127.0.0.1:{server.server_port}"
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("typed", "code"),
    [
        ("yor", "yor"),
        ("YO", "yor"),
        (" Yorùbá ", "yor"),
        ("pt-BR", "por"),
        ("ger", "deu"),
        ("Ewe", "ewe"),
        ("ssw", "ssw"),
        ("alb", "sqi"),
        ("Swahili", "swh"),
        ("K'iche'", "quc"),
        ("qaa", "qaa"),
    ],
)
def test_languages_resolve(typed, code):
    assert resolve_language(typed) == code


def test_an_unknown_language_suggests_the_nearest():
    with pytest.raises(ZslmError, match=r"Did you mean .*yor \(Yoruba\)"):
        resolve_language("yorba")


def test_folds_and_typology_are_the_papers():
    codes = list(bible_languages())
    folds = [fold_languages(fold, codes) for fold in range(4)]
    assert sorted(code for fold in folds for code in fold.held_out) == codes
    assert all(sorted(fold.training + fold.validation + fold.held_out) == codes for fold in folds)
    assert [len(fold.validation) for fold in folds] == [5] * 4
    assert (len(uriel().features), len(uriel().names)) == (7970, 245)
    assert dict(zip(uriel().names, uriel().features["tur"], strict=True))["S_SOV"]
