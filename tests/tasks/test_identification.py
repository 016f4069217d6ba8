import pytest
from support import generate_lines

import hf_zslm
from hf_zslm.language_model import make_identifier


def test_identify_chooses_a_model_or_none(tiny, adapted, lines):
    other, foreign = generate_lines("other", 90), generate_lines("deu", 420)[400:]
    identifier = make_identifier({"new": adapted, "other": tiny.adapt(other[:80])}, tiny)
    for text, expected in ((lines[80:], "new"), (other[80:], "other"), (foreign, None), (["", "12:30"], None)):
        answers = [answer.language for answer in identifier(text)]
        assert answers.count(expected) >= 0.9 * len(text)


GERMAN = "Die Kinder gingen am Morgen zur großen Straße hinunter."


def test_the_training_languages_are_identified_and_others_declined():
    lines = {
        "eng": "The children walked down to the river in the morning.",
        "deu": GERMAN,
        "rus": "Утром дети пошли к реке, чтобы посмотреть на рыбу.",
        "jpn": "子どもたちは朝、川まで歩いて行きました。",
        None: (hf_zslm.SAMPLES / "kal.txt").read_text("utf-8").splitlines()[0],
    }
    assert [answer.language for answer in hf_zslm.identify(lines.values())] == list(lines)


def test_capitals_addresses_and_numbers_change_nothing(monkeypatch):
    (expected,) = hf_zslm.identify([GERMAN[:16]])
    monkeypatch.setattr("hf_zslm.language_model.load", None)  # the weights are loaded once
    lines = [GERMAN[:16].upper(), f"https://example.org/the/english/page {GERMAN[:16]}", f"12:30 {GERMAN[:16]} 2024"]
    for answer in hf_zslm.identify(lines):
        assert answer == (expected.language, pytest.approx(expected.probability, rel=1e-3))
