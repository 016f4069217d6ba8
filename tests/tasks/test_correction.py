import json
import math
import random
import unicodedata

import pytest

from hf_zslm import ZslmError
from hf_zslm.tasks.error_model import ErrorModel, iterate_differences
from hf_zslm.tasks.lexicon import Lexicon, strip_marks

TEXT = [
    "Mae'r plant yn chwarae yn yr ardd bob bore.",
    "Roedd y tywydd yn braf iawn ddoe.",
    "Mae mam yn darllen llyfr wrth y tân.",
    "Aeth y dyn i'r siop i brynu bara.",
]


@pytest.fixture(scope="module")
def welsh(universal):
    return universal.adapt(TEXT * 4, effort=0)


def apply_edits(line, edits):
    for edit in reversed(edits):
        assert line[edit.start : edit.end] == edit.original
        line = line[: edit.start] + edit.suggestions[0].text + line[edit.end :]
    return line


@pytest.mark.parametrize(
    ("written", "original", "intended"),
    [
        ("chwarae", "chwarse", "chwarae"),
        ("chwarae", "chwrae", "chwarae"),
        ("chwarae", "chwaarae", "chwarae"),
        ("chwarae", "cwharae", "chwarae"),
        ("chwarae", "chwa rae", "chwarae"),
        ("bob bore", "bobbore", "bob bore"),
        ("bore", "bor", "bore"),
    ],
)
def test_each_kind_of_error_is_corrected(welsh, written, original, intended):
    (result,) = welsh.correct([TEXT[0].replace(written, original)])
    assert result.text == TEXT[0]
    assert [(edit.original, edit.suggestions[0].text) for edit in result.edits] == [(original, intended)]


def test_untouched_text_stays_as_it_was_written(welsh):
    line = unicodedata.normalize("NFD", "\t Mae  mam yn dar\xadllen\xa0llyfyr wrth y tâan.  www.chwarse.cymru 1234 ")
    first, blank, second = welsh.correct([line, " ", TEXT[1]])
    assert (
        first.text == line.replace("llyfyr", "llyfr").replace("\u0302an", "\u0302n") == apply_edits(line, first.edits)
    )
    assert (blank.text, second.text, second.edits) == (" ", TEXT[1], [])


def test_offsets_hold_for_any_noise(adapted, lines, monkeypatch):
    rng = random.Random(0)
    noise = [*"  \t\xad\u0301.-'7éŋX", "", "", ""]
    written = ["".join(rng.choice(noise) if rng.random() < 0.08 else c for c in line) for line in lines[80:110]]
    results = adapted.correct([*written, " ".join(written)], count=2)
    assert sum(len(result.edits) for result in results) > 10
    for result in results:
        assert apply_edits(result.original, result.edits) == result.text
        for edit in result.edits + result.uncertain:
            probabilities = [suggestion.probability for suggestion in edit.suggestions]
            assert probabilities == sorted(probabilities, reverse=True)[:2]
            assert sum(probabilities) <= 1 + 1e-6


def test_a_line_in_another_language_is_left_alone(adapted):
    (result,) = adapted.correct([line := "Every child went down quickly, with joyful shouts."])
    assert (result.text, result.edits) == (line, [])
    assert len(result.uncertain) > 3


def test_a_typo_in_the_adapted_text_does_not_vouch_for_itself(universal):
    wrong = TEXT[0].replace("chwarae", "chwarqe")
    text = [wrong, *(f"{line} {number}" for number in range(5) for line in TEXT)]
    assert universal.adapt(text, effort=0).correct([wrong])[0].text == TEXT[0]


def test_confusions_are_learned_from_examples(welsh):
    def scan(line):
        return line.replace("m", "rn").replace("d", "cl")

    assert list(iterate_differences("rnarn cat", "mam cart")) == [("rn", "m"), ("rn", "m"), ("t", "rt")]
    (rule,) = ErrorModel(Lexicon(TEXT), [("rna rna ma", "ma ma ma")]).get_rules("rn")[:1]
    assert rule == ("m", pytest.approx(math.log(1.5 / 5)))
    examples = [(scan(line), line) for line in ("mae dau ddyn yma", "dim ond am y dydd")]
    assert welsh.correct([scan(TEXT[2])])[0].text != TEXT[2]
    assert welsh.correct([scan(TEXT[2])], examples=examples)[0].text == TEXT[2]


def test_diacritics_are_added_and_nothing_else_changes(universal):
    text = ["Ẹ yin Ọlọ́run wa.", "Ọmọ náà ti lọ sí ọjà."]
    lm = universal.adapt(text * 4, effort=0)
    results = lm.correct([strip_marks(text[1]), "Ẹ yin Olọrun wa.", "Qmo naaa  ti"], only="diacritics")
    assert [result.text for result in results[:2]] == text[::-1]
    assert strip_marks(results[2].text) == "Qmo naaa  ti"
    with pytest.raises(ZslmError, match="keeps no text"):
        universal.correct(text, only="diacritics")


def test_the_command_keeps_lines_and_never_changes_its_input(zslm, run_failing, welsh, tmp_path):
    welsh.save_pretrained(tmp_path / "model")
    content = f"{TEXT[1]}\r\n\r\n  {TEXT[0].replace('plant', 'plnat')} \r\n{TEXT[3]}"
    (tmp_path / "a.txt").write_bytes(content.encode())
    command = "correct", tmp_path / "a.txt", "--model", tmp_path / "model"
    assert zslm(*command)[1] == content.replace("plnat", "plant")
    row = json.loads(zslm(*command, "--json")[1].splitlines()[2])
    assert (row["line"], row["edits"][0]["start"], row["edits"][0]["suggestions"][0]["text"]) == (3, 8, "plant")
    assert (tmp_path / "a.txt").read_bytes() == content.encode()
    (tmp_path / "b.txt").write_text("one line")
    assert "same lines" in run_failing(*command, "--examples", tmp_path / "a.txt", tmp_path / "b.txt")
