import pytest
import torch
from support import bits_from_logits

from hf_zslm.tasks.checking import compute_max_excess


def test_worst_stretch_is_the_best_of_all_stretches():
    bits = torch.rand(30, generator=torch.Generator().manual_seed(0)).numpy() * 8
    assert compute_max_excess(bits, 4) == pytest.approx(
        max((bits[a:b] - 4).sum() for a in range(30) for b in range(a, 31))
    )


def test_check_finds_a_typo_even_in_the_text_that_was_adapted_to(tiny, lines):
    text = [*lines[:40], "", lines[40][:5] + "qxj" + lines[40][5:], *lines[41:]]
    lm = tiny.adapt(text)
    worst = lm.check(text)[0]
    assert worst.number == 42
    assert "q" in "".join(run for run, marked in worst.spans if marked)
    assert "".join(run for run, _ in worst.spans) == worst.text
    assert worst.bits.sum() > lm.score([worst.text]).bits + 10
    assert lm.check(["Ẹ̀ жa"])[0].bits.sum() == pytest.approx(
        bits_from_logits(lm.model, lm.tokenizer, ["Ẹ̀ жa"]), rel=1e-4
    )


def test_users_text_stays_text_in_the_report_and_the_terminal(zslm, run_failing, adapted_directory, tmp_path):
    (tmp_path / "a.txt").write_text("<script>alert(1)</script> $rows \x1b[2J\u202e\n", encoding="utf-8")
    command = "check", tmp_path / "a.txt", "--model", adapted_directory
    assert not {"\x1b", "\u202e"} & set(zslm(*command)[1])
    assert zslm(*command, "--html", tmp_path / "a.html")[0] == 0
    page = (tmp_path / "a.html").read_text("utf-8").replace("<mark>", "").replace("</mark>", "")
    assert "&lt;script&gt;alert(1)&lt;/script&gt; $rows \\x1b[2J\\u202e" in page
    assert "already exists" in run_failing(*command, "--html", tmp_path / "a.html")
