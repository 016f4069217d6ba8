"""Format 2: the lexicon's hashed table against lists of strings."""

import re
from collections import Counter

import pytest
import torch
from support import ROOT, generate_lines

import hf_zslm
from hf_zslm.io.symbols import encode_lines
from hf_zslm.legacy.contexts import HISTORY
from hf_zslm.model.state import unfold_contexts


@pytest.fixture
def lm():
    return hf_zslm.load(ROOT / "tests/fixtures/format2", "cpu")


def test_evidence_equals_a_search_of_the_lists(lm):
    model = lm.model
    kinship, weights = model.config.kinship, {kind: Counter() for kind in ("words", "pairs", "names")}
    for kind, entries in weights.items():
        for code, levels in model.lexicon.lists(kind):
            share = kinship["names" if kind == "names" else "words"].get(code, 0)
            for level, listed in enumerate(levels):
                entries.update(dict.fromkeys(listed, share * (2**level / 1000) ** 0.7))

    ids = torch.from_numpy(encode_lines(lm.tokenizer, [*generate_lines("deu", 53)[50:], "“Kusa Tamára, tamar."])).long()
    read = unfold_contexts(torch.nn.functional.pad(ids[:-1], (HISTORY, 0)))
    _, (features, _) = model.lexicon.evidence(read.numpy(), ids[:, None].numpy())
    text, expected = "".join(kinship["romanised"][symbol] for symbol in ids), []
    for position, letter in enumerate(text.lower().replace(".", " ")):
        *_, previous, word = re.sub("[.?]", "", " " + text[:position]).split(" ")
        starts = word.lower(), f"{previous} {word}".lower(), word.lower() if word[:1].isupper() else "?"
        expected.append(
            [
                sum(weight for entry, weight in entries.items() if (entry + " ").startswith(start + letter))
                for start, entries in zip(starts, weights.values(), strict=True)
            ]
        )
    assert (torch.tensor(expected) > 0).sum(0).min() >= 5
    torch.testing.assert_close(torch.from_numpy(features[:3, :, 0].T), 0.3 * (100 * torch.tensor(expected)).log1p())


def test_a_damaged_lexicon_is_named(lm):
    lm.model.lexicon.archive[50:90] = 0
    with pytest.raises(ValueError, match=r"lexicon .* is damaged"):
        list(lm.model.lexicon.lists("words"))
