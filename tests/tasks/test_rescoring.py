import json
import math

import pytest
from support import compute_log_probabilities

from hf_zslm.model.attention_network import AttentionNetwork


def test_rescoring_reads_the_context_once(adapted, lines, monkeypatch):
    context, candidates = "\n".join(lines[80:90]) + "\nBa ", ["na", "", "kɔ́ ж", "na"]
    start = len(adapted.tokenizer.tokenize(context))
    expected = [
        float(compute_log_probabilities(adapted, context + text + "\n")[0][start:].sum()) for text in candidates
    ]
    encode, read = AttentionNetwork.encode, []
    monkeypatch.setattr(
        AttentionNetwork, "encode", lambda self, rows, *rest: read.append(len(rows.ids)) or encode(self, rows, *rest)
    )
    assert adapted.rescore(candidates, context, end=True) == pytest.approx(expected, abs=1e-3)
    assert sum(read) < start + 50
    assert adapted.rescore([""]) == [0]
    assert adapted.rescore([" na  ko\xadla"], " Ba  ") == adapted.rescore(["na kola"], "Ba ")


def test_the_commands_print_the_python_results(zslm, adapted_directory, adapted, tmp_path):
    model = "--model", adapted_directory
    assert [row["text"] for row in json.loads(zslm("complete", "Ba ", *model, "--json")[1])] == [
        word.text for word in adapted.complete("Ba ")
    ]
    assert zslm("generate", "Ba", *model, "--seed", "3")[1] == adapted.generate("Ba", seed=3) + "\n"
    (tmp_path / "a.txt").write_text("xq\n" + adapted.complete("Ba ")[0].text, encoding="utf-8")
    best = json.loads(zslm("rescore", tmp_path / "a.txt", "--context", "Ba ", *model, "--json")[1].splitlines()[0])
    assert best["line"] == 2
    assert math.isclose(best["log_probability"], adapted.rescore([best["text"]], "Ba ")[0], rel_tol=1e-4)
