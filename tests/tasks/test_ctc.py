import json
import math
from itertools import product

import numpy as np
import pytest
import torch
from rapidfuzz.distance import Levenshtein
from support import compute_log_probabilities, random_attention_model

from hf_zslm import CtcDecoder, LanguageModel, ZslmError
from hf_zslm.tasks import ctc


@pytest.fixture(scope="module")
def speech(lines):
    """Labels in capitals, transcripts, and noisy scores."""
    texts, rng = [line[:-1].upper() for line in lines[80:88]], np.random.default_rng(0)
    labels = ["<pad>", "<unk>", "|", *sorted(set("".join(texts)) - {" "})]
    targets = ([index for c in text.replace(" ", "|") for index in (labels.index(c), 0)] for text in texts)
    return (
        labels,
        texts,
        [3 * (3.3 * np.eye(len(labels))[row] + rng.normal(size=(len(row), len(labels)))) for row in targets],
    )


def count_errors(decoder, texts, scores):
    return sum(
        Levenshtein.distance(found[0].text, text)
        for found, text in zip(decoder.decode_batch(scores), texts, strict=True)
    )


def test_scores_are_torchs_ctc_likelihood_plus_the_language_models(monkeypatch):
    monkeypatch.setattr(ctc, "MARGIN", 1e3)
    lm, labels = LanguageModel(random_attention_model()), ["a", "", "É"]
    scores = torch.randn(4, 3, generator=torch.Generator().manual_seed(0)).log_softmax(1)
    is_ending = torch.tensor(
        [s == "\n" or (len(s) == 1 and ctc.unicodedata.category(s)[0] == "P") for s in lm.tokenizer.symbols]
    )
    expected = {}
    for target in (each for length in range(5) for each in product([0, 2], repeat=length)):
        loss = torch.nn.functional.ctc_loss(
            scores, torch.tensor(target, dtype=torch.long), [4], [len(target)], 1, "sum"
        )
        symbols, following = compute_log_probabilities(lm, text := "".join(labels[index] for index in target))
        if loss.isfinite():
            expected[text] = float(0.3 * (symbols.sum() + following[is_ending].logsumexp(0)) - loss) + 0.2 * len(text)
    decoder = CtcDecoder(lm, labels, 1, lm_weight=0.3, insertion_bonus=0.2, beam_width=100)
    assert dict(decoder.decode_nbest(scores, 100)) == pytest.approx(expected, abs=1e-3)


def test_the_model_halves_the_errors_whatever_the_labels_form(adapted, speech):
    labels, texts, scores = speech
    decoder = CtcDecoder(adapted, labels)
    assert (
        count_errors(decoder, texts, scores)
        < count_errors(CtcDecoder(adapted, labels, lm_weight=0, insertion_bonus=0), texts, scores) / 2
    )
    expected = decoder.decode(scores[0])
    for delimiter in (" ", "_", "▁", "<space>"):
        vocabulary = {
            label.lower().replace("|", delimiter): len(labels) - 1 - index for index, label in enumerate(labels)
        }
        assert CtcDecoder(adapted, vocabulary, -1).decode(scores[0][:, ::-1]) == expected.lower()
    tensor = torch.tensor(scores[0], requires_grad=True)
    assert decoder.decode(tensor[None]) == decoder.decode(tensor.softmax(1)) == expected
    assert decoder.decode(scores[0][:0]) == ""


def test_word_pieces(adapted):
    scores = 20 * np.eye(4)[[1, 2, 2, 0, 2, 3]]
    assert CtcDecoder(adapted, ["<blk>", "▁ko", "la", "▁ba"]).decode(scores) == "kolala ba"


def test_tuning_reports_the_errors_of_the_weights_that_it_sets(adapted, speech, lines):
    labels, texts, scores = (part[:2] if index else part for index, part in enumerate(speech))
    decoder = CtcDecoder(adapted, labels, lm_weight=0)
    before, rate = count_errors(decoder, texts, scores), decoder.tune(scores, lines[80:82])
    assert count_errors(decoder, texts, scores) == round(rate * sum(map(len, texts))) < before


@pytest.mark.parametrize(
    ("labels", "scores", "cause"),
    [
        (["", "a"], np.zeros((2, 5)), "shape"),
        (["", "a"], np.zeros(2), "shape"),
        (["", "a"], [[0, 0], [0, math.nan]], "frame 1"),
        (["", "a"], [[-math.inf, -math.inf]], "frame 0"),
        (["", "a"], [["x", "y"]], "numbers"),
        (["", "a", "a"], None, "more than once"),
        (["", 1], None, "strings"),
        ({"": 0, "a": 2}, None, "each index"),
    ],
)
def test_bad_labels_and_scores_are_named(adapted, labels, scores, cause):
    with pytest.raises(ZslmError, match=cause):
        CtcDecoder(adapted, labels).decode(scores)


def test_the_command(zslm, run_failing, adapted, adapted_directory, speech, tmp_path):
    labels, _, scores = speech
    (tmp_path / "vocab.json").write_text(json.dumps(labels))
    np.save(tmp_path / "a.npy", scores[0])
    options = "--labels", tmp_path / "vocab.json", "--model", adapted_directory
    found = json.loads(zslm("decode", tmp_path / "a.npy", *options, "--count", 2, "--json")[1])["transcripts"]
    assert [each["text"] for each in found] == [
        each.text for each in CtcDecoder(adapted, labels).decode_nbest(scores[0], 2)
    ]
    assert "not a .npy file" in run_failing("decode", tmp_path / "vocab.json", *options)
