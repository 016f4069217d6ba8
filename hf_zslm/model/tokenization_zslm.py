"""An open-vocabulary character tokenizer: one symbol for each decomposed code point, or else its UTF-8 bytes."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, processors
from transformers import PreTrainedTokenizerFast

from .alphabet import BASE_SYMBOLS, LINE_END, LINE_END_ID, PAD


class ZslmTokenizer(PreTrainedTokenizerFast):
    """The line end, a plain newline, is also the start and end token: a stream is just the text."""

    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012

    @classmethod
    def from_symbols(cls, symbols: Sequence[str] = BASE_SYMBOLS) -> "ZslmTokenizer":
        vocabulary = {symbol: index for index, symbol in enumerate(symbols)}
        backend = Tokenizer(models.BPE(vocabulary, merges=[], byte_fallback=True))
        backend.normalizer = normalizers.NFD()
        backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
        backend.post_processor = processors.TemplateProcessing(
            single=[LINE_END, "$A"], pair=[LINE_END, "$A", LINE_END, "$B"], special_tokens=[(LINE_END, LINE_END_ID)]
        )
        return cls(
            tokenizer_object=backend,
            bos_token=LINE_END,
            eos_token=LINE_END,
            pad_token=PAD,
            padding_side="left",
            split_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )

    @property
    def symbols(self) -> list[str]:
        return list(self.convert_ids_to_tokens(list(range(len(self)))))

    def pad(self, encoded_inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Pass a `language` column through as a list, so that transformers' data collators accept it."""
        rows = encoded_inputs if isinstance(encoded_inputs, list | tuple) else ()
        if not rows or not all(isinstance(row, Mapping) and "language" in row for row in rows):
            return super().pad(encoded_inputs, *args, **kwargs)
        batch = super().pad([{key: row[key] for key in row if key != "language"} for row in rows], *args, **kwargs)
        batch["language"] = [row["language"] for row in rows]
        return batch

    def _decode(self, *args: Any, **kwargs: Any) -> str:
        kwargs["clean_up_tokenization_spaces"] = False  # pipelines ask for it, but every space here is real
        # The backend has no way to put a letter and its marks back together.
        return unicodedata.normalize("NFC", super()._decode(*args, **kwargs))
