import unicodedata

import pytest
from support import generate_lines

from hf_zslm.cli import main
from hf_zslm.tasks.filtering import LineFilter


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_filter_passes_kept_lines_byte_for_byte(encoding, adapted_directory, lines, tmp_path, capfdbinary):
    kept = ["id,text\r\n", f"1,{unicodedata.normalize('NFD', lines[90])}  \r\n", "\r\n", f'3,"{lines[91]}"']
    (tmp_path / "a.csv").write_bytes(
        "".join([*kept[:2], "2,Quixotic jumbo xylophone?\r\n", *kept[2:]]).encode(encoding)
    )
    assert main(["check", str(tmp_path / "a.csv"), "--model", str(adapted_directory), "--filter"]) == 0
    assert capfdbinary.readouterr().out == "".join(kept).encode(encoding)


JUNK = {"-" * 40: "non-text", "12 345 6789 0 17": "non-text", "ba" * 25: "repetitive"}


def test_foreign_and_junk_lines_are_dropped_with_their_reasons(adapted, lines):
    foreign = [line for line in generate_lines("deu", 430)[400:] if len(line) > 25]
    reasons = [line.reason for line in adapted.filter([*JUNK, *foreign, *lines[80:]])]
    assert reasons[: len(JUNK)] == list(JUNK.values())
    assert reasons[len(JUNK) : -40].count("foreign") >= 0.95 * len(foreign)
    assert reasons[-40:].count(None) >= 37


def test_a_model_without_text_is_calibrated_on_the_input(tiny, lines):
    dropped = [line.number for line in tiny.filter([*lines[:50], "", *JUNK]) if line.reason]
    assert dropped[-3:] == [52, 53, 54]
    assert len(dropped) <= 5


def test_an_interrupted_filter_resumes_and_notices_changed_lines(zslm, adapted_directory, lines, tmp_path, monkeypatch):
    text, out, classified = [*lines[80:100], "=" * 30, *lines[100:]], tmp_path / "kept.txt", []
    (tmp_path / "a.txt").write_text("\n".join(text) + "\n", encoding="utf-8")
    command = "check", tmp_path / "a.txt", "--model", adapted_directory, "--filter"
    monkeypatch.setattr("hf_zslm.cli.filtering.CALIBRATION_LINES", 5)
    original = LineFilter.iterate_reasons

    def iterate_reasons(self, texts):
        texts = list(texts)
        classified.append(len(texts))
        yield from list(original(self, texts))[:30]
        if len(texts) > 30:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LineFilter, "iterate_reasons", iterate_reasons)
        assert (zslm(*command, "--out", out)[0], out.exists()) == (130, False)
        text[25] = "=" * 31
        (tmp_path / "a.txt").write_text("\n".join(text) + "\n", encoding="utf-8")
        status, _, errors = zslm(*command, "--out", out)
    assert (status, classified) == (0, [41, 16])
    assert {f"21\tnon-text\t{text[20]}", f"26\tnon-text\t{text[25]}"} < set(errors.splitlines())
    assert out.read_text("utf-8") == zslm(*command)[1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "kept.txt"]
