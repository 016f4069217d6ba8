import json
import math
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

import hf_zslm
from hf_zslm.evaluation.kneser_ney import KneserNey
from hf_zslm.export.arpa import escape_token, read_arpa, unescape_token
from hf_zslm.export.distillation import fit_student
from hf_zslm.export.ngrams import encode_characters, estimate_ngrams

KENLM = ROOT / ".kenlm/query"
ODD = "Ba <s> a|b </s> &#124; </script> \x01 kọ́ ᱟᱢ."


@pytest.fixture(scope="module")
def files(adapted, tmp_path_factory):
    directory, lm = tmp_path_factory.mktemp("arpa"), adapted.adapt([ODD] * 2, effort=0)
    for unit in ("character", "word"):
        lm.export(directory / unit, "arpa", unit=unit, effort=0.08, max_ngrams=4000 if unit == "word" else 8000)
    return directory


def parse_arpa(path):
    rows = [[*line.split("\t"), 0] for line in path.read_text("utf-8").split("\n") if "\t" in line]
    return {tuple(row[1].split(" ")): (float(row[0]), float(row[2])) for row in rows}


def look_up(table, ngram):
    return table[ngram][0] if ngram in table else table.get(ngram[:-1], (0, 0))[1] + look_up(table, ngram[1:])


@pytest.mark.parametrize(("unit", "limit"), [("character", 8000), ("word", 4000)])
def test_each_contexts_probabilities_sum_to_1(files, unit, limit):
    table = parse_arpa(files / unit)
    tokens = [ngram for ngram in table if len(ngram) == 1]
    assert 0.9 * limit < len(table) <= limit
    assert all(ngram[:-1] in table and ngram[1:] in table for ngram in table if len(ngram) > 1)
    for context in [(), *list({ngram[:-1]: None for ngram in table})[::3]]:
        assert sum(10 ** look_up(table, context + token) for token in tokens) == pytest.approx(1, abs=1e-4)


def test_our_reading_is_the_back_off_recursion(files, lines):
    table, model = parse_arpa(files / "character"), read_arpa(files / "character")
    for line, bits in zip([ODD, "Q", *lines[80:85]], model.iterate_bits([ODD, "Q", *lines[80:85]]), strict=True):
        tokens = ("<s>", *(token if (token,) in table else "<unk>" for token in map(escape_token, line)), "</s>")
        assert bits == pytest.approx(
            [-look_up(table, tokens[:end]) * math.log2(10) for end in range(2, len(tokens) + 1)]
        )
    assert set(ODD) <= set(model.vocabulary)


def test_the_distilled_model_beats_kneser_ney_in_a_language_with_marks(universal):
    train, test = ((hf_zslm.SAMPLES / name).read_text("utf-8").splitlines() for name in ("yor.txt", "yor.test.txt"))
    ngrams = universal.adapt(train[:10], effort=0).distill(effort=0.15)
    assert ngrams.score(test).bpc < 0.97 * KneserNey(train[:10]).bpc(test)


@pytest.mark.skipif(not KENLM.exists(), reason="needs KenLM: make .kenlm/query")
@pytest.mark.parametrize("unit", ["character", "word"])
def test_kenlm_loads_the_file_and_agrees(files, lines, unit):
    model = read_arpa(files / unit)
    sentences = [list(line) if unit == "character" else line.split() for line in [ODD, *lines[80:]]]
    text = "".join(" ".join(map(escape_token, tokens)) + "\n" for tokens in sentences)
    output = subprocess.run(
        [KENLM, "-v", "sentence", files / unit], input=text, capture_output=True, text=True, check=True
    )
    ids = {token: index for index, token in enumerate(model.vocabulary)}
    bits = [
        model.compute_bits(np.array([1, *(ids.get(token, 0) for token in tokens), 2]))[1:].sum() for tokens in sentences
    ]
    totals = [float(line.split()[1]) for line in output.stdout.splitlines() if line.startswith("Total")]
    assert totals == pytest.approx(np.array(bits) / -math.log2(10), abs=1e-3)


@given(st.lists(st.sampled_from([*"<>|&#;s/1\t", "<s>", "<unk>", "&#60;"]), min_size=1).map("".join))
def test_any_token_survives_escaping(token):
    escaped = escape_token(token)
    assert (unescape_token(escaped), escaped.split()) == (token, [escaped])
    assert escaped not in ("|", "<s>", "</s>", "<unk>")


def test_the_estimator_is_the_baselines_kneser_ney(lines):
    text = [line.encode("ascii", "ignore").decode() for line in lines]
    vocabulary = ["", "", "", *sorted(set("".join(text[:80])))]
    model = estimate_ngrams(encode_characters(text[:80], vocabulary), vocabulary, 4, 10**6)
    baseline, test = KneserNey(text[:80], 4), [line for line in text[80:] if set(line) <= set(vocabulary)]
    baseline.vocabulary = len(vocabulary) - 1
    np.testing.assert_allclose(np.concatenate(list(model.iterate_bits(test))), baseline.symbol_bits(test), atol=0.02)


def test_the_student_recovers_a_markov_source():
    rng = np.random.default_rng(0)
    source, text = rng.dirichlet(np.full(4, 3), (4, 4)), [0, 0]
    source[:, 0] = source[0, 0]  # a newline ends every context
    for _ in range(6000):
        text.append(rng.choice(4, p=source[text[-2], text[-1]]))
    text = np.array(text)
    student = fit_student(text[2:], source[text[:-2], text[1:-1]].astype(np.float32), 2, 0.01)
    states = student.transitions[student.transitions[0]]
    np.testing.assert_allclose(student.probabilities[states], source, atol=0.01)
    sample = student.sample(60_000, rng)
    np.testing.assert_allclose(np.bincount(sample) / len(sample), np.bincount(text) / len(text), atol=0.03)


def test_the_commands(zslm, run_failing, files, adapted_directory, tiny_directory, lines, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join([*lines[80:], "Qxj zzqx wvvq xq jjx."]), encoding="utf-8")
    text, fast = tmp_path / "a.txt", ("--arpa", files / "character")
    assert json.loads(zslm("score", text, *fast, "--json")[1])["bpc"] == read_arpa(fast[1]).score(text).bpc
    assert zslm("check", text, *fast)[1].startswith("41\t")
    assert "41\timprobable" in zslm("check", text, *fast, "--filter")[2]
    assert "word model" in run_failing("score", text, "--arpa", files / "word")
    assert "not a whole ARPA file" in run_failing("score", text, "--arpa", text)
    command = "export", "--format", "arpa", "--effort", 0.01, "--model"
    assert "holds words and phrases" in zslm(*command, adapted_directory, "--out", tmp_path / "new")[2]
    assert "already exists" in run_failing(*command, adapted_directory, "--out", text)
    assert "keeps no text" in run_failing(*command, tiny_directory, "--out", tmp_path / "none")
    assert "no option runtime" in run_failing(*command, adapted_directory, "--out", tmp_path / "none", "--runtime", ".")
    assert "zslm migrate" in run_failing(*command, ROOT / "tests/fixtures/format2", "--out", tmp_path / "none")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "new"]
