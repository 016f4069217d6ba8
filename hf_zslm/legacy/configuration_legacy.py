"""The config fields that only formats 1 and 2 have."""

from typing import Any

from huggingface_hub.dataclasses import strict

from ..model.alphabet import BASE_SYMBOLS
from ..model.configuration_zslm import ZslmConfig


@strict
class LegacyConfig(ZslmConfig):
    """
    Args:
        combiner_size: The width of the network that joins the LSTM with counts; 0 for none.
        combiner_candidates: How many of the likeliest symbols it corrects.
        lexicon_words: How many words of each training language it may read; 0 for no lexicon.
        lexicon_size: The size of their lists, in bytes.
        added_symbols: The characters that adaptation added to the vocabulary, in order.
        kinship: The weights of the languages' lists, and each symbol's romanization.
        lstm_worth: This number over `memory_size` is the LSTM's weight in a geometric mean with the combiner.
    """

    _auto_class = None  # `LegacyModel.save_pretrained` writes the remote code

    combiner_size: int = 0
    combiner_candidates: int = 12
    lexicon_words: int = 0
    lexicon_size: int = 0
    added_symbols: str = ""
    kinship: dict | None = None
    lstm_worth: int | None = None
    format_version: int = 2

    def __post_init__(self, **kwargs: Any) -> None:
        self.trained_token_count = kwargs.pop("practised_symbols", self.trained_token_count)
        super().__post_init__(**kwargs)

    def to_dict(self) -> dict[str, Any]:
        settings = super().to_dict()
        settings["practised_symbols"] = settings.pop("trained_token_count")
        return settings

    @property
    def symbols(self) -> tuple[str, ...]:
        return (*BASE_SYMBOLS, *self.added_symbols)

    @property
    def lstm_share(self) -> float:
        return self.lstm_worth / max(self.lstm_worth, self.memory_size) if self.lstm_worth else 0.0
