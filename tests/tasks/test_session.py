import unicodedata

import pytest
import torch
from support import compute_log_probabilities


def test_a_session_is_the_same_however_its_text_was_typed(adapted, lines):
    session = adapted.session(learn=False)
    for key in " " + unicodedata.normalize("NFD", "Bé  n") + "xy\nz":
        session.type(key)
    session.backspace(4)
    session.type("ó")
    session.type("\u0323")
    assert session.text == " Bé  nọ́"
    torch.testing.assert_close(
        session.probabilities, compute_log_probabilities(adapted, "Bé nọ́")[1].exp(), atol=1e-5, rtol=1e-3
    )
    for key in " ".join(lines[:12]):
        session.type(key)
    session.backspace(10_000)
    torch.testing.assert_close(session.probabilities, compute_log_probabilities(adapted, "")[1].exp())


def test_a_session_learns_finished_lines_and_forgets_deleted_ones(adapted):
    session, size = adapted.session(), adapted.model.config.memory_size
    session.type("Ba quixo ba quixo.\nBa quixo ba quixo.\nBa q")
    assert session.words(1)[0].text == "quixo"
    session.type("u")
    assert "quixo" not in [word.text for word in session.words(3)]
    session.accept("quixo")
    assert session.text.endswith("\nBa quixo")
    assert (session.lm.model.config.memory_size, adapted.model.config.memory_size) == (size + 38, size)
    session.backspace(9)
    assert session.lm.model.config.memory_size == size + 19


def test_text_learned_beside_a_session_survives_typing_and_undo(adapted):
    session, size = adapted.session(), adapted.model.config.memory_size
    session.type("".join(f"Line {number}.\n" for number in range(9)))
    session.lm.learn(["Quixo."])
    session.type("Ba")
    session.backspace(2 + 7 * 8)
    assert session.lm.tokenizer.decode(session.lm.model.memory.symbols[size:]) == "Line 0.\nLine 1.\nQuixo.\n"


def test_a_learning_session_predicts_as_a_prompt_of_its_text_does(adapted, lines):
    session, text = adapted.session(), "\n".join(lines[80:84]) + "\nBa n"
    session.type("\n".join(lines[80:85]) + "\n")
    session.backspace(len(lines[84]) + 1)
    session.type("Ba n")
    torch.testing.assert_close(
        session.probabilities, compute_log_probabilities(adapted, text)[1].exp(), atol=1e-5, rtol=1e-3
    )


def test_undo_returns_into_lines_that_were_pasted_at_once(adapted, lines):
    session = adapted.session()
    session.type("\n".join(lines[80:84]) + "\n")
    session.backspace(len(lines[83]) + len(lines[82]) + 2)
    expected = compute_log_probabilities(adapted, "\n".join(lines[80:82]) + "\n")[1].exp()
    torch.testing.assert_close(session.probabilities, expected, atol=1e-5, rtol=1e-3)


def test_suggestions_do_not_depend_on_earlier_searches(adapted, lines):
    session = adapted.session(learn=False)
    for key in lines[90].rpartition(" ")[0] + " ":
        session.words(3)
        session.type(key)
    found, expected = dict(session.words(3)), dict(adapted.complete(session.text, 3))
    assert found == pytest.approx(expected, rel=1e-3)
