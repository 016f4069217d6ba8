import json
import math
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import datasets
import pytest
from support import bits_from_logits, generate_lines, random_legacy_model, with_memory
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_zslm
from hf_zslm import ZslmError
from hf_zslm.scoring import attention, score
from hf_zslm.scoring import lstm as lstm_scoring


@pytest.fixture(scope="module")
def lstm(lines):
    return hf_zslm.LanguageModel(with_memory(random_legacy_model(), lines[:80]))


@pytest.mark.parametrize("directory", ["tiny_directory", "adapted_directory"])
def test_the_command_prints_what_the_logits_give(directory, request, lines, tmp_path, zslm):
    directory, test = request.getfixturevalue(directory), [*lines[80:], "Ẹ̀tọ́ мир"]
    (tmp_path / "test.txt").write_text("\n".join(test), encoding="utf-8")
    printed = json.loads(zslm("score", tmp_path / "test.txt", "--model", directory, "--json")[1])
    bits = bits_from_logits(
        AutoModelForCausalLM.from_pretrained(directory), AutoTokenizer.from_pretrained(directory), test
    )
    assert printed["characters"] == sum(len(line) + 1 for line in test)
    assert printed["bpc"] == pytest.approx(bits / printed["characters"], abs=1e-4)


def test_pieces_and_blocks_stay_close_to_one_pass(lstm, monkeypatch):
    text = generate_lines("new", 600)
    exact = lstm.score(text, exact=True)
    assert exact.bits == pytest.approx(bits_from_logits(lstm.model, lstm.tokenizer, text), rel=1e-5)
    assert lstm.score(text).bpc == pytest.approx(exact.bpc, abs=0.002)
    for module in (lstm_scoring, score):
        monkeypatch.setattr(module, "BLOCK", 3001)
    assert lstm.score(text, exact=True).bits == pytest.approx(exact.bits, rel=1e-5)
    assert lstm.score([" ".join(text)]).bpc == pytest.approx(lstm.score([" ".join(text)], exact=True).bpc, abs=0.002)


@pytest.mark.parametrize("block", [8, 9, 50, 64])
def test_a_line_gets_its_own_bits_wherever_a_block_ends(lstm, lines, monkeypatch, block):
    text = ["abc def", *lines[80:85], "мир " * 40 + "мир", "a", "b"]
    whole = list(lstm.scores(text))
    monkeypatch.setattr(score, "BLOCK", block)
    parts = list(lstm.scores(text))
    assert [part.characters for part in parts] == [len(line) + 1 for line in text]
    assert [part.bits for part in parts] == pytest.approx([part.bits for part in whole], rel=1e-4)


def test_per_line_scores_each_line_alone_and_stays_aligned(adapted, lines):
    given = [*lines[80:110], "", " ".join(lines), "a"]
    result = adapted.score(given, per_line=True, exact=True)
    for line, part in zip(given, result.lines, strict=True):
        expected = bits_from_logits(adapted.model, adapted.tokenizer, [line]) if line else 0
        assert part.bits == pytest.approx(expected, rel=1e-4)
    assert math.isnan(result.lines[30].bpc)


def test_every_kind_of_input_gives_one_result(adapted, lines, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(lines), encoding="utf-8")
    table = datasets.Dataset.from_dict({"id": range(len(lines)), "text": lines})
    untidy = [unicodedata.normalize("NFD", f"  {line}\t\n") for line in lines]
    kinds = [
        "\r\n\r\n".join(lines),
        iter(lines),
        untidy,
        tmp_path / "text.txt",
        table,
        table["text"],
        table.to_iterable_dataset(),
    ]
    assert {adapted.score(text) for text in kinds} == {adapted.score(lines)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [([], "no text"), ([" "], "no text"), ("notes.txt", "Path"), ([3], "int"), ({"train": []}, "one split")],
)
def test_bad_input_is_named(tiny, text, cause):
    for call in (tiny.score, tiny.adapt):
        with pytest.raises(ZslmError, match=cause):
            call(text)


def test_a_line_longer_than_a_batch_is_read_in_parts(adapted, lines, monkeypatch):
    line = " ".join(lines[80:100])
    monkeypatch.setattr(attention, "get_batch_size", lambda _: 61)
    expected = bits_from_logits(adapted.model, adapted.tokenizer, [line])
    assert adapted.score([line]).bits == pytest.approx(expected, rel=1e-5)


def test_a_prompt_of_several_lines_gives_the_online_score(adapted, lines):
    ids = adapted.tokenizer("\n".join(lines[80:]) + "\n", return_tensors="pt").input_ids
    bits = float(adapted.model(ids, labels=ids).loss.detach()) * (ids.shape[1] - 1) / math.log(2)
    assert adapted.score(lines[80:], online=True).bits == pytest.approx(bits, rel=1e-5)


def test_threads_share_one_model(adapted_directory, lines):
    lm = hf_zslm.load(adapted_directory)
    texts = [lines[start::4] for start in range(4)] * 3
    with ThreadPoolExecutor(4) as pool:
        together = [result.bits for result in pool.map(lm.score, texts)]
    assert together == pytest.approx([lm.score(text).bits for text in texts], rel=1e-6)


def test_online_learns_and_never_looks_ahead(tiny, lines, monkeypatch):
    monkeypatch.setattr("hf_zslm.adaptation.online.BLOCK", 300)
    monkeypatch.setattr("hf_zslm.adaptation.online.MIN_CHARACTERS", 500)
    frozen = tiny.score(lines)
    online = tiny.score(lines, online=True, per_line=True)
    assert online.bpc < 0.85 * frozen.bpc
    assert tiny.score(lines) == frozen
    other_end = tiny.score([*lines[:50], *["Жук жук."] * 30], online=True, per_line=True)
    assert [line.bits for line in other_end.lines[:50]] == pytest.approx(
        [line.bits for line in online.lines[:50]], abs=0.02
    )
