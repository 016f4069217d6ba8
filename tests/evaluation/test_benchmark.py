import csv
import json
import lzma
import random
import shutil
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pytest
from support import generate_lines, serving

from hf_zslm.adaptation.adapt import AdaptationConfig
from hf_zslm.data.dataset import LanguageDataset
from hf_zslm.evaluation.kneser_ney import PADDED_VOCABULARY, KneserNey
from hf_zslm.evaluation.results import read_results
from hf_zslm.evaluation.run import GROUPS
from hf_zslm.evaluation.settings import PROSE_MAIN, Setting


@pytest.fixture
def command(dataset, tiny_directory, tmp_path):
    for name in ("fold0", "fold1"):
        shutil.copytree(tiny_directory, tmp_path / name)
    return (
        "benchmark",
        "--dataset",
        dataset,
        "--models",
        tmp_path,
        "--results",
        tmp_path / "results.csv",
        "--model",
        tiny_directory,
        "--device",
        "cpu",
    )


def test_the_benchmark_follows_the_protocol_and_resumes(command, zslm, tiny, dataset, tmp_path, monkeypatch):
    everything = (
        *command,
        "--languages",
        "acu",
        "--settings",
        "main",
        "curve",
        "few_shot_twice_no_fisher",
        "zero_shot_no_typology",
    )
    status, table, _ = zslm(*everything, "--plot", tmp_path / "curve.png")
    assert status == 0
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    bpc = {setting: result.bpc for (_, setting), result in read_results(tmp_path / "results.csv").items()}
    few, test = (LanguageDataset.open(dataset).lines("acu", split) for split in ("few_shot", "test"))
    assert bpc["zero_shot"] == pytest.approx(tiny.score(test, "acu").bpc, abs=0.002)
    assert bpc["few_shot"] == pytest.approx(tiny.adapt(few, "acu").score(test).bpc, abs=0.02)
    assert bpc["full_data"] < bpc["few_shot"] < bpc["lines_10"] < bpc["zero_shot"]
    monkeypatch.setattr(Setting, "measure", None)
    assert zslm(*everything)[:2] == (0, table)


def test_the_live_peers_beside_kneser_ney(command, zslm, tmp_path):
    pytest.importorskip("varikn", reason="needs the peers extra")
    assert zslm(*command, "--languages", "acu", "--settings", "peers", "kneser_ney_100")[0] == 0
    bpc = {setting: result.bpc for (_, setting), result in read_results(tmp_path / "results.csv").items()}
    assert bpc["varikn_few_shot"] == pytest.approx(bpc["kneser_ney_100"], rel=0.15)
    assert bpc["kneser_ney_100"] < bpc["ppmd_online"] < 8  # it starts from nothing, on a short text


@pytest.fixture
def prose(tmp_path):
    """The same text as an archive and as the source's files."""
    texts = {}
    for name in ("kac_Latn", "szl_Latn"):
        lines = [*generate_lines(name, 130), '"Ba," ko "na".']
        texts[name] = {"train": lines[:110], "test": lines[110:]}
        for split, part in texts[name].items():
            (tmp_path / "sib/data/annotated" / name).mkdir(parents=True, exist_ok=True)
            with (tmp_path / "sib/data/annotated" / name / f"{split}.tsv").open(
                "w", encoding="utf-8", newline=""
            ) as file:
                csv.writer(file, delimiter="\t").writerows(
                    [("index_id", "category", "text"), *((1, "x", s) for s in part)]
                )
    (tmp_path / "prose.json.xz").write_bytes(lzma.compress(json.dumps(texts).encode()))
    return texts


def test_the_prose_benchmark_follows_the_protocol_from_any_source(
    prose, zslm, tiny, tiny_directory, tmp_path, monkeypatch
):
    command = (
        "benchmark",
        "--model",
        tiny_directory,
        "--results",
        tmp_path / "r.csv",
        "--languages",
        "kac",
        "--device",
        "cpu",
    )
    status, table, _ = zslm(*command, "--source", tmp_path / "prose.json.xz", "--plot", tmp_path / "curve.png")
    assert status == 0
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    support, test = random.Random(0).sample(prose["kac_Latn"]["train"], 100)[:10], prose["kac_Latn"]["test"]
    results = read_results(tmp_path / "r.csv")
    assert results["kac_Latn", "lines_10"].bpc == pytest.approx(tiny.adapt(support).score(test).bpc, abs=1e-3)
    assert results["kac_Latn", "kneser_ney_10"].bpc == pytest.approx(KneserNey(support).bpc(test), abs=1e-4)
    monkeypatch.setattr(Setting, "measure", None)  # equal text has equal signatures, so nothing is measured again
    assert zslm(*command, "--source", tmp_path / "sib")[:2] == (0, table)
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path / "sib/data/annotated")) as server:
        assert zslm(*command, "--source", f"http://127.0.0.1:{server.server_port}")[:2] == (0, table)


def test_stale_rows_are_computed_again_or_deleted(
    prose, zslm, tiny_directory, adapted_directory, tmp_path, monkeypatch
):
    def run(model, *languages):
        options = "--results", tmp_path / "r.csv", "--source", tmp_path / "sib", "--settings", "lines_1", "kneser_ney_1"
        assert zslm("benchmark", "prose", "--model", model, *options, "--languages", *languages)[0] == 0
        return {key: result.bpc for key, result in read_results(tmp_path / "r.csv").items()}

    first, other_weights = run(tiny_directory, "kac", "szl"), run(adapted_directory, "kac")
    assert set(first) - set(other_weights) == {("szl_Latn", "lines_1")}
    assert first["kac_Latn", "lines_1"] != other_weights["kac_Latn", "lines_1"]
    monkeypatch.setitem(
        GROUPS["prose"]["main"], "lines_1", replace(PROSE_MAIN["lines_1"], adaptation=AdaptationConfig(counts=False))
    )
    assert run(adapted_directory, "kac")["kac_Latn", "lines_1"] != other_weights["kac_Latn", "lines_1"]


def test_bad_benchmark_arguments(run_failing, tmp_path):
    (tmp_path / "a.json.xz").write_text("{}")
    assert "not a whole copy" in run_failing("benchmark", "--source", tmp_path / "a.json.xz")
    assert "not in the prose benchmark" in run_failing("benchmark", "--languages", "eng")
    assert "needs --dataset" in run_failing("benchmark", "bible")


def test_a_model_that_saw_the_language_is_refused(command, run_failing):
    assert "was trained on afr" in run_failing(*command, "--languages", "afr", "--settings", "zero_shot")


@pytest.mark.parametrize("context", ["", "Ba", "zzz", "a k"])
def test_kneser_ney_is_a_distribution(context, lines):
    model = KneserNey([line for line in lines if line.isascii()] + ["Ba ka na"], order=4)
    symbols = [chr(point) for point in range(32, 127)]
    probabilities = [
        2 ** -bits[len(context)] for bits in model.line_bits([context, *(context + s for s in symbols), context + "ж"])
    ]
    assert np.sum(probabilities[:-1]) + probabilities[-1] * (PADDED_VOCABULARY - len(symbols) - 1) == pytest.approx(1)
