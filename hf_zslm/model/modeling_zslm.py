"""The model as transformers sees it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import GenerationMixin, StoppingCriteriaList
from transformers import initialization as init
from transformers.utils import ModelOutput, can_return_tuple

from .alphabet import LINE_END_ID, resize_traits
from .attention_cache import AttentionCache, read_rows
from .attention_network import AttentionNetwork, MemoryIndex
from .conditioning import Language
from .configuration_zslm import ZslmConfig
from .memory import Memory
from .network import Network
from .persistence import ZslmPreTrainedModel
from .state import CONTEXT_LENGTH, LstmCache, ZslmCache, unfold_contexts
from .stopping import StopSequences

Languages = Language | Sequence[Language]
OUTPUT_BLOCK = 512  # positions whose whole distributions are computed at once


@dataclass
class ZslmModelOutput(ModelOutput):
    last_hidden_state: Tensor | None = None
    cache: ZslmCache | None = None
    hidden_states: tuple[Tensor, ...] | None = None


@dataclass
class ZslmOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: ZslmCache | None = None
    hidden_states: tuple[Tensor, ...] | None = None


class _Pass(NamedTuple):
    """The result of reading a batch. The outputs, each [batch, time, size], are computed on request."""

    get_hidden_states: Callable[[], tuple[Tensor, ...]]
    compute_logits: Callable[[slice], Tensor]
    cache: ZslmCache | None
    mask: Tensor


def compute_summed_loss(logits: Tensor, labels: Tensor, real: Tensor | None) -> tuple[Tensor, Tensor]:
    """The nats of the shifted labels, and how many they are. Padding predicts nothing, on whichever side it is."""
    targets = labels[:, 1:]
    if real is not None:
        targets = targets.masked_fill(~real[:, 1:] | (real.cumsum(1)[:, :-1] == 0), -100)
    total = nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), targets.flatten(), reduction="sum")
    return total, (targets != -100).sum()


class ZslmModel(ZslmPreTrainedModel):
    """A `network`, its Laplace `prior`, and a `memory` of the text that it has learned. Returns hidden states."""

    _tied_weights_keys = {"network.head.weight": "network.embedding.weight"}  # noqa: RUF012
    memory_class = Memory

    def __init__(self, config: ZslmConfig) -> None:
        super().__init__(config)
        self.network: Any = AttentionNetwork(config) if config.has_attention else Network(config)
        self.memory = self.memory_class(config)
        self.add_output_modules()
        self.post_init()

    def add_output_modules(self) -> None:
        """For subclasses that override `predict`."""

    @torch.no_grad()
    def _init_weights(self, module: Any) -> None:
        # Children are initialized before their parents, whose `reset_parameters` may override them.
        if isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.3)
        elif isinstance(module, nn.Linear):
            bound = module.in_features**-0.5
            if module is not self.network.head and self.config.has_attention:
                init.uniform_(module.weight, -bound, bound)
            elif module is not self.network.head:
                init.normal_(module.weight, std=bound / 2)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif not isinstance(module, nn.LSTM) and hasattr(module, "reset_parameters"):
            module.reset_parameters()

    def fork(self) -> Self:
        """Return a copy that shares what is never modified in place: the prior, and the memory's text and index."""
        shared = [self.prior, *self.memory.snapshot()]
        return copy.deepcopy(self, {id(part): part for part in shared})

    def get_input_embeddings(self) -> nn.Embedding:
        return self.network.embedding

    def set_input_embeddings(self, value: Any) -> None:
        self.network.embedding = value

    def get_output_embeddings(self) -> nn.Linear:
        return self.network.head

    def set_output_embeddings(self, value: Any) -> None:
        self.network.head = value

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> nn.Embedding:
        embedding = super().resize_token_embeddings(*args, **kwargs)
        self.memory.resize(embedding.num_embeddings)
        if self.config.has_attention:
            self.network.traits = resize_traits(self.network.traits, embedding.num_embeddings, 0)
        self.prior = self.prior and self.prior.resized(self)
        return embedding

    def language_vectors(self, language: Languages = None, rows: int = 1) -> Tensor:
        """[rows, width]. Several languages are repeated evenly, as `generate` repeats each prompt for its beams."""
        if isinstance(language, Tensor) and language.ndim == 2:
            language = list(language)
        languages: list = list(language) if isinstance(language, list | tuple) else [language]
        if not languages or rows % len(languages):
            raise ValueError(f"got {len(languages)} languages for {rows} rows")
        own = self.config.adapted_language
        vectors = self.network.conditioning.vectors([own if item is None else item for item in languages])
        return vectors.to(self.network.head.bias).repeat_interleave(rows // len(languages), dim=0)

    def filter_language(self, code: str | None) -> str | None:
        """The code, unless the model can only be conditioned on its training languages and this is not one."""
        return None if self.config.conditioning == "vectors" and code not in (self.config.languages or ()) else code

    @property
    def has_memory(self) -> bool:
        """Whether text in `memory` affects the predictions."""
        return self.config.has_attention

    def get_memory_index(self) -> MemoryIndex:
        """Empty in training mode, where the training text may be the text in memory."""
        return MemoryIndex() if self.training else self.memory.get_index(self.network)

    def start(self, rows: int = 1, language: Languages = None) -> Any:
        """The cache before anything is read."""
        vectors = self.language_vectors(language, rows)
        if self.config.has_attention:
            return AttentionCache.create(self.network, vectors)
        history = torch.full((rows, CONTEXT_LENGTH - 1), LINE_END_ID, device=vectors.device)
        return LstmCache(vectors, 0, self.network.start(rows), history)

    def predict(self, outputs: Tensor, contexts: Tensor) -> Tensor:
        """A plain LSTM's logits [positions, vocabulary], from its outputs and [positions, CONTEXT_LENGTH] symbols."""
        return self.network.head(outputs)

    def _read(
        self,
        input_ids: Tensor | None,
        attention_mask: Tensor | None,
        inputs_embeds: Tensor | None,
        language: Languages,
        cache: Any,
        use_cache: bool | None,
    ) -> _Pass:
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("pass exactly one of input_ids and inputs_embeds")
        if input_ids is None:
            # Buckets, pointers and line ends are discrete, so they use the symbol with the nearest embedding.
            assert inputs_embeds is not None
            table = self.network.embedding.weight.detach().float()
            input_ids = torch.cdist(inputs_embeds.detach().float(), table[None]).argmin(2)
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask[:, -input_ids.shape[1] :]
        mask = mask.to(input_ids.device, torch.bool)
        if not mask.any():
            raise ValueError("the input has no unmasked tokens: a sequence starts with the newline token")
        use_cache = self.config.use_cache and not self.training if use_cache is None else use_cache
        if hasattr(cache, "compute_logits"):  # from `accelerate_cache`
            logits, after = cache.compute_logits(input_ids, mask)
            return _Pass(tuple, lambda kept: logits[:, kept], after, mask)
        read = self._read_with_attention if self.config.has_attention else self._read_with_lstm
        return read(input_ids, mask, inputs_embeds, cache or self.start(len(input_ids), language), use_cache)

    def _read_with_attention(
        self, ids: Tensor, mask: Tensor, embeddings: Tensor | None, cache: AttentionCache, use_cache: bool
    ) -> _Pass:
        inputs = ids.numpy(force=True), mask.numpy(force=True), cache, self.get_memory_index(), embeddings
        prediction, positions, after = read_rows(self.network, *inputs, use_cache)

        def compute_logits(kept: slice) -> Tensor:
            selected = positions[:, kept].ravel()
            blocks = np.split(selected, range(OUTPUT_BLOCK, len(selected), OUTPUT_BLOCK))
            logits = torch.cat([self.network.compute_log_probabilities(prediction, block) for block in blocks])
            return logits.unflatten(0, (len(ids), -1))

        return _Pass(lambda: tuple(state[positions] for state in prediction.hidden_states), compute_logits, after, mask)

    def _read_with_lstm(
        self, ids: Tensor, mask: Tensor, embeddings: Tensor | None, cache: LstmCache, use_cache: bool
    ) -> _Pass:
        # Each row's tokens are moved to its front, read there, and their results moved back.
        rows = torch.arange(len(ids), device=ids.device)[:, None]
        packed, unpacked = (rows, (~mask).argsort(dim=1, stable=True)), (rows, (mask.cumsum(1) - 1).clamp(min=0))
        lengths = mask.sum(1)
        inputs = self.network.embedding(ids) if embeddings is None else embeddings
        layers = self.network.run_layers(
            inputs[packed].transpose(0, 1),
            cache.vectors,
            cache.layers,
            lengths if use_cache and not mask.all() else None,
        )
        outputs = self.network.project(layers[-1][0], cache.vectors)
        text = torch.cat([cache.history, ids[packed]], dim=1)
        history = text[rows, lengths[:, None] + torch.arange(CONTEXT_LENGTH - 1, device=text.device)]
        after = LstmCache(cache.vectors, cache.length + ids.shape[1], [state for _, state in layers], history)

        def get_hidden_states() -> tuple[Tensor, ...]:
            return tuple(values.transpose(0, 1)[unpacked] for values in [*(output for output, _ in layers), outputs])

        def compute_logits(kept: slice) -> Tensor:
            index = rows, unpacked[1][:, kept]
            logits = self.predict(
                outputs.transpose(0, 1)[index].flatten(0, 1), unfold_contexts(text)[index].flatten(0, 1)
            )
            return logits.unflatten(0, (len(ids), -1))

        return _Pass(get_hidden_states, compute_logits, after if use_cache else None, mask)

    def _select_hidden_states(self, result: _Pass, requested: bool | None) -> tuple[Tensor, ...] | None:
        requested = self.config.output_hidden_states if requested is None else requested
        return result.get_hidden_states() if requested else None

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        language: Languages = None,
        cache: ZslmCache | None = None,
        use_cache: bool | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
    ) -> ZslmModelOutput:
        """`language` is one for all rows or a list. Padding may be on either side."""
        result = self._read(input_ids, attention_mask, inputs_embeds, language, cache, use_cache)
        hidden_states = self._select_hidden_states(result, output_hidden_states)
        return ZslmModelOutput((hidden_states or result.get_hidden_states())[-1], result.cache, hidden_states)


class ZslmForCausalLM(ZslmModel, GenerationMixin):
    """`ZslmModel` with next-symbol logits. The output layer is tied to the embeddings, so the weights are the same."""

    _is_stateful = True
    accepts_loss_kwargs = True
    # Set by hf_zslm, if it is installed: converts a cache to one with a faster kernel for single steps.
    accelerate_cache: ClassVar[Callable[[Any, Any], Any] | None] = None

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def prepare_inputs_for_generation(  # type: ignore[override]
        self,
        input_ids: Tensor,
        next_sequence_length: int | None = None,
        is_first_iteration: bool = False,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """The inherited method serves every kind of model, and takes a large share of a step's time."""
        if inputs_embeds is not None and is_first_iteration:
            return kwargs | {"inputs_embeds": inputs_embeds, "labels": None}
        if type(self).accelerate_cache and not (kwargs.get("output_hidden_states") or self.config.output_hidden_states):
            kwargs["cache"] = self.accelerate_cache(kwargs.get("cache"))  # type: ignore[call-arg, misc]
        unread = input_ids[:, -(next_sequence_length or 0) :]
        return kwargs | {"input_ids": unread.to(self.network.head.bias.device), "labels": None}

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, except that `stop_strings` are matched as token sequences, so they need no tokenizer."""
        settings = kwargs.get("generation_config") or self.generation_config
        tokenizer = kwargs.pop("tokenizer", None)
        if stop_strings := kwargs.pop("stop_strings", settings.stop_strings):
            if settings.stop_strings:
                kwargs["generation_config"] = copy.deepcopy(settings)
                kwargs["generation_config"].stop_strings = None
            strings = [stop_strings] if isinstance(stop_strings, str) else list(stop_strings)
            sequences = (tokenizer or self.make_tokenizer())(strings, add_special_tokens=False).input_ids
            criteria = [*(kwargs.get("stopping_criteria") or ()), StopSequences(sequences)]
            kwargs["stopping_criteria"] = StoppingCriteriaList(criteria)
        return super().generate(*args, **kwargs)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        language: Languages = None,
        cache: ZslmCache | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int = 0,
        num_items_in_batch: Tensor | int | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
    ) -> ZslmOutput:
        """`language` is one for all rows or a list. Labels are shifted here. Padding may be on either side."""
        result = self._read(input_ids, attention_mask, inputs_embeds, language, cache, use_cache)
        logits, loss = result.compute_logits(slice(-logits_to_keep, None)), None
        if labels is not None:
            total, count = compute_summed_loss(logits, labels, result.mask)
            loss = total / (count if num_items_in_batch is None else num_items_in_batch)
        return ZslmOutput(loss, logits, result.cache, self._select_hidden_states(result, output_hidden_states))
