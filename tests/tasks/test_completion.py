import pytest
from support import compute_log_probabilities

from hf_zslm.tasks import completion


def test_next_characters_are_whole_letters(tiny):
    lm = tiny.adapt(["kọ́ жж kọ́ kọ́"] * 40)
    assert lm.next_characters("kọ́ жж k", 1)[0].text == "ọ́"
    assert sum(probability for _, probability in lm.next_characters("kọ́ ", 50)) <= 1 + 1e-5


def get_texts(suggestions):
    return [suggestion.text for suggestion in suggestions]


def test_a_words_probability_includes_its_ending(adapted, lines):
    before = lines[90].split()[0] + " "
    found, is_in_words = adapted.complete(before, 5), completion.get_symbol_table(adapted.tokenizer).is_in_words
    assert len(found) == 5
    assert found == sorted(found, key=lambda suggestion: -suggestion.probability)
    for text, probability in found:
        symbols, following = compute_log_probabilities(adapted, before + text)
        expected = symbols[len(adapted.tokenizer.tokenize(before)) :].sum().exp() * following.exp()[~is_in_words].sum()
        assert probability == pytest.approx(float(expected), rel=1e-3)


@pytest.mark.parametrize(
    ("line", "prefix", "expected"),
    [
        ("මම ශ්\u200dරී ලංකාවේ ජීවත් වෙමි.", "මම ශ", "ශ්\u200dරී"),
        ("ខ្ញុំ\u200bចង់\u200bទៅ\u200bផ្សារ", "ខ្ញុំ\u200bច", "ចង់"),
        ("ma˥˩ ni˧˥hau˨˩ la˧", "ma˥˩ ni˧", "ni˧˥hau˨˩"),
        ("Vaig veure la col·lecció nova, ahir.", "Vaig veure la col·l", "col·lecció"),
        ("ሰላም፡ለሁሉም፡ሰው፡ይሁን", "ሰላም፡ለ", "ለሁሉም"),
        ("ᱟᱢ ᱪᱮᱫ ᱞᱮᱠᱟ᱾", "ᱟᱢ ᱪᱮᱫ ᱞ", "ᱞᱮᱠᱟ"),
        ("나는 학교에 간다", "나는 하", "학교에"),
        ("나는 학교에 간다", "나는 ㅎ", "학교에"),
        ("Ẹ yin Ọlọ́run wa.", "Ẹ yin Olo", "Ọlọ́run"),
        ("Ẹ yin Ọlọ́run wa.", "Ẹ yin ỌLỌ", "ỌLỌ́RUN"),
        ("Ẹ yin Ọlọ́run wa.", "Ẹ yin Ọlọ́run", "Ọlọ́run"),
        ("Mae'r plant yn chwarae yma.", "Mae'r plant yn cgwa", "chwarae"),
    ],
)
def test_the_first_suggestion_is_the_word_and_replaces_only_its_beginning(universal, line, prefix, expected):
    session = universal.adapt([line] * 8, effort=0).session()
    session.type(prefix)
    found = session.words(3)
    assert (found[0].text, found[0].attested) == (expected, True)
    assert min(suggestion.probability for suggestion in found) >= 1e-4
    session.accept(expected)
    assert line.lower().startswith(session.text.lower())


def test_korean_characters_are_syllables(universal):
    found = get_texts(universal.adapt(["나는 학교에 간다"] * 8, effort=0).next_characters("나는 ", 10))
    assert found[0] == "학"
    assert not any("\u1100" <= character <= "\u11ff" for character in "".join(found))


def test_a_finished_sentence_gets_no_suggestions(adapted, lines):
    assert adapted.complete(lines[90]) == []


def test_known_words_a_word_list_and_a_blocklist(zslm, adapted, adapted_directory, lines, tmp_path):
    words = {word.lower() for line in lines[:80] for word in line.rstrip(".").split()}
    found = adapted.complete("Ba ", 60)
    assert [suggestion.attested for suggestion in found] == [text.lower() in words for text in get_texts(found)]
    assert not all(suggestion.attested for suggestion in found)
    known = get_texts(adapted.complete("Ba ", 20, known_only=True))
    assert (len(known), known[0]) == (20, found[0].text)
    assert set(map(str.lower, known)) <= words
    assert known[0] not in get_texts(adapted.complete("Ba ", blocklist=[known[0].upper()]))
    (tmp_path / "words.txt").write_text("ᱟᱢᱟᱜ 12\nquixote 3\n", encoding="utf-8")
    options = "--model", adapted_directory, "--word-list", tmp_path / "words.txt", "--known-only"
    assert "\tquixote\tattested" in zslm("complete", "Ba quixo", *options)[1]
