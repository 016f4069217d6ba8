import math
import unicodedata

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from support import ROOT

from hf_zslm import UNIVERSAL, ZslmError, ZslmTokenizer
from hf_zslm.io.lines import clean_line
from hf_zslm.io.symbols import encode_lines
from hf_zslm.model.vocabulary import UNIVERSAL_SYMBOLS

TOKENIZER = ZslmTokenizer.from_symbols(UNIVERSAL_SYMBOLS)
any_text = st.text(st.characters(exclude_categories=["Cs"]), max_size=60)


@given(any_text)
@example("<pad><s></s><0x41> <script>=1+1\x1b[31m")
@example("Ẹ̀tọ́ ሰላም 한국어 👩‍👩‍👧 \0\r")
def test_any_text_round_trips(text):
    ids = TOKENIZER(text, add_special_tokens=False).input_ids
    assert TOKENIZER.pad_token_id not in ids
    assert TOKENIZER.decode(ids) == unicodedata.normalize("NFC", text)


@given(text=any_text)
def test_any_text_has_a_finite_score_and_true_distributions(adapted, text):
    line = clean_line("a" + text)
    score = adapted.score([line])
    assert score.characters == len(line) + 1
    assert 0 < score.bits < math.inf
    with torch.no_grad():
        logits = adapted.model(**adapted.tokenizer(line, return_tensors="pt")).logits
    torch.testing.assert_close(logits.exp().sum(2), torch.ones(logits.shape[:2]))


def test_the_base_symbols_are_those_of_saved_models_in_any_version_of_unicode():
    assert TOKENIZER.symbols == ZslmTokenizer.from_pretrained(UNIVERSAL).symbols
    assert (
        ZslmTokenizer.from_symbols().symbols
        == ZslmTokenizer.from_pretrained(ROOT / "tests/fixtures/format2").symbols[:398]
    )


def test_an_unseen_accented_letter_shares_its_base_and_mark():
    assert TOKENIZER.tokenize("ẘ") == ["w", "\u030a"]


def test_a_long_line_is_encoded_as_the_tokenizer_would():
    line = clean_line("ệ\u0301 жы " * 3000)
    assert encode_lines(TOKENIZER, [line]).tolist() == [*TOKENIZER(line, add_special_tokens=False).input_ids, 0]


def test_a_lone_surrogate_is_named(tiny):
    with pytest.raises(ZslmError, match="surrogate"):
        tiny.score(["a\udc80"])
