"""The architecture of a model, and the state of its adaptation. Both are stored as flat keys of `config.json`."""

from dataclasses import dataclass
from typing import Any

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

from .alphabet import BASE_SYMBOLS, LINE_END_ID, PAD_ID
from .vocabulary import UNIVERSAL_SYMBOLS

FORMAT_VERSION = 3
CONDITIONINGS = {"attention": ("bare", "oest", "vectors"), "lstm": ("bare", "oest", "plat", "vectors")}


@dataclass(kw_only=True, repr=False, eq=False)
class AdaptationState:
    """The part of a config that adaptation changes. A recipe cannot set it.

    Args:
        adapted_language: The language to assume when none is given.
        adapted_characters: The size of the text that the model has been adapted to.
        trained_token_count: How many symbols MAP inference has trained on, repeats included.
        memory_size: The number of symbols in the memory.
    """

    adapted_language: str | None = None
    adapted_characters: int = 0
    trained_token_count: int = 0
    memory_size: int = 0


@strict
class ZslmConfig(PreTrainedConfig, AdaptationState):
    """
    Args:
        architecture: `attention` for the LSTM with memory attention, or `lstm` for the paper's plain LSTM.
        vocab_size: By default, the size of the architecture's vocabulary.
        embedding_size: The width of the embeddings and, with `attention`, of the residual stream.
        hidden_size: The width of each LSTM.
        conditioning: `bare`, `oest` or `plat` (Ponti et al.; `plat` needs `lstm`), or `vectors` (Östling).
        language_size: The width of f(t), or of each of Östling's vectors.

        layer_pattern: With `attention`, the layers after the encoder: A is memory attention, M an MLP and L an LSTM.
        intermediate_size: The width of each MLP.
        latent_size: The width of each half of a memory entry.
        attention_orders: The n-gram order of each group of `heads_per_order` heads.
        attention_window: The maximum number of entries that a head attends to.
        memory_capacity: The number of most recent memory symbols that attention can read.
        ngram_orders: The context lengths at which the whole memory is counted.
        ngram_gate_size: The width of the gate that reads those counts; 0 for no gate.
        ngram_min_size: The memory size from which the gate applies. Below the longest episode it gains nothing.

        num_hidden_layers: With `lstm`, the number of layers.
        projection: Whether a linear map takes the last layer to the embeddings' width. If not, the last layer has that
            width itself, as in the paper.

        languages: The codes of the training languages.
        provenance: What the model card says: recipe, base model and measured results.
    """

    model_type = "zslm"
    keys_to_ignore_at_inference = ["cache"]  # noqa: RUF012

    architecture: str = "lstm"
    vocab_size: int = 0
    embedding_size: int = 128
    hidden_size: int = 512
    conditioning: str = "bare"
    language_size: int = 32

    layer_pattern: str = "AMLAM"
    intermediate_size: int = 512
    latent_size: int = 128
    head_size: int = 64
    heads_per_order: int = 2
    attention_orders: list[int] | tuple[int, ...] = (0, 1, 2, 3, 5, 9)
    attention_window: int = 255
    memory_capacity: int = 1 << 17
    ngram_orders: list[int] | tuple[int, ...] = (1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 24)
    ngram_gate_size: int = 0
    ngram_min_size: int = 192 * 256

    num_hidden_layers: int = 2
    projection: bool = True
    embedding_dropout: float = 0.0
    hidden_dropout: float = 0.0
    output_dropout: float = 0.0
    drop_connect: float = 0.0

    languages: list[str] | None = None
    provenance: dict | None = None

    format_version: int = FORMAT_VERSION
    use_cache: bool = True
    tie_word_embeddings: bool = True
    bos_token_id: int | None = LINE_END_ID
    eos_token_id: int | list[int] | None = LINE_END_ID
    pad_token_id: int | None = PAD_ID

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"this model has format version {self.format_version}, and this hf_zslm reads up to "
                f"{FORMAT_VERSION}: upgrade hf_zslm"
            )
        if self.architecture not in CONDITIONINGS:
            raise ValueError(f"architecture must be attention or lstm, not {self.architecture!r}")
        if self.conditioning not in (allowed := CONDITIONINGS[self.architecture]):
            raise ValueError(f"conditioning must be one of {', '.join(allowed)}, not {self.conditioning!r}")
        if "A" not in self.layer_pattern or set(self.layer_pattern) - set("AML"):
            raise ValueError(f"layer_pattern must consist of A, M and L, with an A, not {self.layer_pattern!r}")
        self.vocab_size = self.vocab_size or len(self.symbols)
        super().__post_init__(**kwargs)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        legacy_class = vars(cls).get("legacy_class")  # set by `hf_zslm.legacy`
        if legacy_class and config_dict.get("format_version", FORMAT_VERSION) < FORMAT_VERSION:
            return legacy_class.from_dict(config_dict, **kwargs)
        return super().from_dict(config_dict, **kwargs)

    @property
    def has_attention(self) -> bool:
        return self.architecture == "attention"

    @property
    def symbols(self) -> tuple[str, ...]:
        """The vocabulary, less any tokens that the user has added."""
        return UNIVERSAL_SYMBOLS if self.has_attention else BASE_SYMBOLS

    @property
    def layer_sizes(self) -> list[int]:
        last = self.hidden_size if self.projection else self.embedding_size
        return [self.hidden_size] * (self.num_hidden_layers - 1) + [last]
