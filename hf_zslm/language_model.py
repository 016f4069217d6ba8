"""The interface that users hold: a model with its tokenizer and prior."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import CommitInfo
from torch import Tensor

from . import UNIVERSAL
from .data.corpus import sample_few_shot
from .data.languages import resolve_language
from .io.errors import ZslmError
from .io.inputs import Text, iterate_lines, iterate_nonempty_lines, iterate_raw_lines
from .io.lines import clean_line, limit_text_size
from .io.models import load_model, save_model
from .io.reading import read_lines
from .io.symbols import decode_lines, encode_lines, encode_text, split_lines
from .model import LaplacePrior, ZslmForCausalLM, ZslmTokenizer
from .model.conditioning import Language
from .scoring.hardware import choose_device, choose_precision
from .scoring.incremental import IncrementalScorer
from .scoring.score import Score, Scorer, align_scores, make_scorer, score_lines
from .tasks.checking import CheckedLine, check_lines
from .tasks.completion import Suggestion, WordOptions
from .tasks.filtering import CALIBRATION_LINES, MIN_CALIBRATION_LINES, FilteredLine, LineFilter, ScoreLines
from .tasks.folds import MemoryFolds
from .tasks.lexicon import Lexicon, WordSet, get_lexicon
from .tasks.sampling import sample_symbols
from .tasks.session import Session, check_count, collapse_spaces, normalize_typed_text
lazy from .adaptation.adapt import AdaptationConfig, adapt_in_place
lazy from .adaptation.online import score_online
lazy from .export.arpa import distill_ngrams
lazy from .export.formats import check_exportable, export_model
lazy from .export.ngrams import NgramModel
lazy from .tasks.correction import CorrectedLine, Corrector
lazy from .tasks.error_model import ErrorModel
lazy from .tasks.identification import Identified, Identifier
lazy from .vectors.fitting import fit_vector
lazy from .vectors.queries import get_training_vectors, rank_by_text, rank_by_vector
lazy from .vectors.space import Neighbour

MAX_GENERATION_LENGTH = 100_000
MAX_POINTS = 101


def load(
    source: str | os.PathLike = UNIVERSAL, device: str = "auto", precision: str = "auto", **hub_options: Any
) -> LanguageModel:
    """The shipped universal prior, a directory, or a Hub id. Hub options are transformers': `revision`, `token` ..."""
    chosen = choose_device(device)
    choose_precision(precision, chosen)
    model, tokenizer = load_model(source, **hub_options)
    return LanguageModel(model.to(chosen), tokenizer, precision)  # type: ignore[arg-type]


def _read_text(text: Text, column: str | None, encoding: str | None, purpose: str = "read") -> list[str]:
    if lines := list(limit_text_size(iterate_nonempty_lines(text, column, encoding))):
        return lines
    raise ZslmError(f"there is no text to {purpose}")


def _read_numbered_lines(text: Text, column: str | None, encoding: str | None) -> list[tuple[int, str]]:
    if isinstance(text, os.PathLike):
        return [(line.number, line.text) for line in read_lines([Path(text)], column, encoding) if line.text]
    return [(number, line) for number, line in enumerate(iterate_lines(text, column, encoding), 1) if line]


@cache
def _load_background() -> LanguageModel:
    return load()


def make_identifier(models: Mapping[str, LanguageModel] | None, background: LanguageModel) -> Identifier:
    scorers = None if models is None else {name: (lm.make_scorer(), lm.tokenizer) for name, lm in models.items()}
    return Identifier(scorers, (background.make_scorer(), background.tokenizer))


def identify(
    text: Text,
    models: Mapping[str, LanguageModel] | None = None,
    *,
    column: str | None = None,
    encoding: str | None = None,
) -> list[Identified]:
    """An answer for each line: one of the names of `models`, or with None a training language of the shipped model."""
    return list(make_identifier(models, _load_background())(iterate_lines(text, column, encoding)))


class LanguageModel:
    """Only `learn` and `record` change it. Everything else may be called from several threads at once."""

    def __init__(self, model: ZslmForCausalLM, tokenizer: ZslmTokenizer | None = None, precision: str = "auto") -> None:
        self.model, self.precision = model.eval(), precision
        self.tokenizer = tokenizer or model.make_tokenizer()

    @property
    def prior(self) -> LaplacePrior | None:
        return self.model.prior

    @property
    def language(self) -> str | None:
        """The code of the language that it was adapted to."""
        return self.model.config.adapted_language

    @property
    def _dtype(self) -> torch.dtype:
        return choose_precision(self.precision, self.model.device)

    def resolve_code(self, name: str) -> str:
        """The code of a language's name or tag. A code that the model knows is kept, even if it is not in ISO 639."""
        return resolve_language(name, [self.language, *(self.model.config.languages or ())])

    def _resolve_language(self, language: Language) -> Language:
        if isinstance(language, str):
            language = self.resolve_code(language)
        elif isinstance(language, Mapping):
            names, language = list(language), {self.resolve_code(name): weight for name, weight in language.items()}
            if len(language) < len(names):
                raise ZslmError(f"the blend of {', '.join(names)} names a language twice")
        # A model that was adapted with no language named has learned to do without one.
        if isinstance(language, str) and self.model.config.trained_token_count and self.language is None:
            return None
        return language

    def language_vector(self, language: Language = None) -> Tensor:
        try:
            return self.model.language_vectors([self._resolve_language(language)])[0].detach()
        except ValueError as error:
            raise ZslmError(str(error)) from error

    def _get_conditioning(self, language: Language) -> Language:
        vector = self.language_vector(language)
        return vector if len(vector) else None

    def make_scorer(self, language: Language = None, exact: bool = False) -> Scorer:
        return make_scorer(self.model, self._get_conditioning(language), self._dtype, exact)

    def score(
        self,
        text: Text,
        language: Language = None,
        *,
        online: bool = False,
        per_line: bool = False,
        exact: bool = False,
        column: str | None = None,
        encoding: str | None = None,
    ) -> Score:
        """Bits per character of the lines. Each line is predicted from the memory and its own prefix.

        Args:
            online: Learn from each character after scoring it. The model itself is unchanged.
            per_line: Fill `Score.lines`, one for each line given. A plain LSTM then restarts its state at each line.
            exact: One float32 pass. The default may use half precision on long texts, and is within 0.002 BPC.
        """
        lines, originals = (
            tee(iterate_lines(text, column, encoding))
            if per_line
            else (iterate_lines(text, column, encoding), iter(()))
        )
        scores = self.scores(filter(None, lines), language, online=online, separately=per_line, exact=exact)
        return Score.total(align_scores(originals, scores) if per_line else scores, keep=per_line)

    def scores(
        self,
        lines: Iterable[str],
        language: Language = None,
        *,
        online: bool = False,
        separately: bool = False,
        exact: bool = False,
    ) -> Iterator[Score]:
        """`score` for clean, non-empty lines, one at a time and in bounded memory."""
        if not online:
            return score_lines(self.make_scorer(language, exact), self.tokenizer, lines, separately)
        code = self._resolve_language(language) if isinstance(language, str | None) else language
        if not isinstance(code, str | None):
            raise ZslmError("online learning takes one language, not a blend or a vector")
        return score_online(self.model, self.tokenizer, limit_text_size(lines), code or self.language, self._dtype)

    def adapt(
        self,
        text: Text,
        language: str | None = None,
        *,
        counts: bool = True,
        effort: float = 1.0,
        seed: int = 0,
        column: str | None = None,
        encoding: str | None = None,
        progress: bool = False,
    ) -> LanguageModel:
        """A new model for this text's language, which can be adapted again.

        Args:
            counts: Keep the text in the model's memory. If false, only the weights learn from it.
            effort: A factor on the training time of MAP inference. 0 skips it, and only fills the memory.
        """
        if not 0 <= effort <= 1000 or seed < 0:
            raise ZslmError(f"effort must be from 0 to 1000, and seed not negative; got {effort} and {seed}")
        if not effort and not (counts and self.model.has_memory):
            raise ZslmError("effort=0 only fills the memory, so it needs counts=True and a model with a memory")
        code = self.resolve_code(language) if language else self.language
        lines = _read_text(text, column, encoding, "adapt to")
        model = self._fork_model()
        model.config.adapted_language = model.filter_language(code)
        adapt_in_place(model, self.tokenizer, lines, AdaptationConfig(counts, effort, seed=seed), self._dtype, progress)
        return LanguageModel(model, self.tokenizer, self.precision)

    def _fork_model(self) -> ZslmForCausalLM:
        model = self.model.fork()
        history = {key: value for key, value in (model.config.provenance or {}).items() if key != "results"}
        model.config.provenance = history | ({"base_model": self.model.hub_id} if self.model.hub_id else {})
        model.hub_id = None
        return model

    def learn(self, text: Text, *, column: str | None = None, encoding: str | None = None) -> None:
        """Add lines to the memory, in place and in milliseconds. The weights do not change."""
        if not self.model.has_memory:
            raise ZslmError("this model is a plain LSTM, which has no memory: call `adapt` instead")
        self.model.memory.extend(
            torch.from_numpy(
                encode_lines(self.tokenizer, limit_text_size(iterate_nonempty_lines(text, column, encoding)))
            )
        )

    def incremental_scorer(self, language: Language = None) -> IncrementalScorer:
        """A scorer of batched states that can be extended, forked and reordered, for your own search."""
        return IncrementalScorer(self.model, self.tokenizer, self.language_vector(language))

    def session(
        self,
        language: Language = None,
        *,
        learn: bool = True,
        known_only: bool = False,
        word_list: Text | None = None,
        blocklist: Text | None = None,
    ) -> Session:
        """A keyboard's view of this model.

        Args:
            learn: Learn each finished line into a copy of this model, `session.lm`, which you can save.
            known_only: Suggest only words of the model's text and of `word_list`.
            word_list: Further attested words, one to a line. They are preferred to unattested forms.
            blocklist: Words that are never suggested, in any case.
        """
        learn = learn and self.model.has_memory
        own = LanguageModel(self._fork_model(), self.tokenizer, self.precision) if learn else self
        lists = (
            None if text is None else WordSet(" ".join(limit_text_size(iterate_lines(text))).split())
            for text in (word_list, blocklist)
        )
        return Session(own, self._get_conditioning(language), learn, WordOptions(known_only, *lists))

    def complete(self, prefix: str = "", count: int = 5, language: Language = None, **options: Any) -> list[Suggestion]:
        """At most `count` whole words for the end of `prefix`; after a space, next words. `options` are `session`'s."""
        session = self.session(language, learn=False, **options)
        session.type(prefix)
        return session.words(count)

    def next_characters(self, prefix: str = "", count: int = 5, language: Language = None) -> list[Suggestion]:
        """The likeliest characters after `prefix`, each with its marks."""
        session = self.session(language, learn=False)
        session.type(prefix)
        return session.characters(count)

    def correct(
        self,
        text: Text,
        count: int = 3,
        language: Language = None,
        *,
        only: str | None = None,
        examples: Iterable[tuple[str, str]] = (),
        column: str | None = None,
        encoding: str | None = None,
    ) -> list[CorrectedLine]:
        """Correct typos and OCR errors. There is one result for each line, blank ones too.

        Args:
            count: The maximum number of suggestions for each edit.
            only: `"diacritics"` adds missing marks and changes nothing else.
            examples: Pairs of a line with errors and its correction, from which to learn the typical errors.

        Raises:
            ZslmError: If an argument is invalid.
        """
        return list(
            self.iterate_corrections(iterate_raw_lines(text, column, encoding), count, language, only, examples)
        )

    def iterate_corrections(
        self,
        lines: Iterable[str],
        count: int,
        language: Language,
        only: str | None,
        examples: Iterable[tuple[str, str]],
    ) -> Iterator[CorrectedLine]:
        """`correct`, in bounded memory."""
        examples = list(examples)
        if only not in (None, "diacritics") or (only and examples):
            raise ZslmError(f"only must be None or 'diacritics', which takes no examples; got {only!r}")
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in examples):
            raise ZslmError("each example must be a pair of a line with errors and its correction")
        lexicon, lines = get_lexicon(self.model, self.tokenizer), iter(lines)
        if not lexicon.letters and only:
            raise ZslmError("this model keeps no text to take the diacritics from: adapt it to some that has them")
        if not lexicon.letters:  # then the alphabet is that of the input
            head = list(islice(lines, CALIBRATION_LINES))
            lexicon, lines = Lexicon(map(clean_line, head)), chain(head, lines)
        errors = None if only else ErrorModel(lexicon, (tuple(iterate_lines(pair)) for pair in examples))  # type: ignore[misc]
        return Corrector(self.incremental_scorer(language), lexicon, errors, check_count(count)).correct_lines(lines)

    def generate(
        self,
        prefix: str = "",
        language: Language = None,
        *,
        length: int = 200,
        temperature: float = 0.8,
        seed: int | None = None,
    ) -> str:
        """`prefix` and a sampled rest of its line, of at most `length` symbols."""
        if not 0 <= length <= MAX_GENERATION_LENGTH or not (temperature == 0 or 1e-6 <= temperature < math.inf):
            raise ZslmError(f"length must be from 0 to {MAX_GENERATION_LENGTH:,}, and temperature 0 or more")
        prompt = collapse_spaces(normalize_typed_text(prefix))
        sampled = sample_symbols(self.incremental_scorer(language), prompt, length, temperature, seed)
        return self.tokenizer.decode(self._symbols(prompt).tolist() + sampled)  # type: ignore[return-value]

    def _symbols(self, text: str) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.int16), *encode_text(self.tokenizer, text)])

    def rescore(
        self, candidates: Sequence[str], context: str = "", language: Language = None, *, end: bool = False
    ) -> list[float]:
        """The natural log probability of each candidate straight after `context`, which is read only once.

        With `end`, each candidate also pays for ending the line.
        """
        if isinstance(candidates, str):
            raise ZslmError("candidates must be a list of strings, not one string")
        scorer = self.make_scorer(language)
        if context := collapse_spaces(normalize_typed_text(context)):
            scorer.advance(self._symbols(context))
        texts = [collapse_spaces(normalize_typed_text(text), context) for text in candidates]
        encoded = [self._symbols(text.rstrip(" ") + "\n" if end else text) for text in texts]
        bits = iter(scorer.score_branches([symbols for symbols in encoded if len(symbols)]))
        return [-math.log(2) * float(next(bits).sum(dtype=np.float64)) if len(symbols) else 0.0 for symbols in encoded]

    def check(
        self, text: Text, language: Language = None, *, column: str | None = None, encoding: str | None = None
    ) -> list[CheckedLine]:
        """The lines, the one least like the language first."""
        numbered = _read_numbered_lines(text, column, encoding)
        bits = self.make_checker(language)(line for _, line in numbered)
        checked = [
            CheckedLine(number, line, line_bits) for (number, line), line_bits in zip(numbered, bits, strict=True)
        ]
        return sorted(checked, key=lambda line: -line.surprise)

    def make_checker(self, language: Language = None) -> ScoreLines:
        """A function from clean lines to the bits of their characters, never from a line's copy in the memory."""
        return partial(check_lines, MemoryFolds(self.make_scorer(language)), self.tokenizer)

    def make_filter(self, sample: Sequence[str], language: Language = None) -> LineFilter:
        """Calibrated on the model's text or, if it has too little, on `sample` of the lines to filter."""
        own = decode_lines(
            self.tokenizer,
            np.concatenate(
                [
                    np.zeros(0, np.int16),
                    *sample_few_shot(split_lines(self.model.memory.symbols.numpy(force=True)), CALIBRATION_LINES),
                ]
            ),
        )
        weights = LanguageModel(self.model.fork(), self.tokenizer, self.precision)
        weights.model.memory.replace(torch.zeros(0))
        calibration = own if len(own) >= MIN_CALIBRATION_LINES else [*own, *sample]
        return LineFilter(self.make_checker(language), weights.make_checker(language) if own else None, calibration)

    def filter(
        self, text: Text, language: Language = None, *, column: str | None = None, encoding: str | None = None
    ) -> list[FilteredLine]:
        """Each non-empty line in order, with the reason to drop it, or None to keep it."""
        if not (numbered := _read_numbered_lines(text, column, encoding)):
            return []
        numbers, lines = zip(*numbered, strict=True)
        reasons = self.make_filter(lines[:CALIBRATION_LINES], language).iterate_reasons(lines)
        return list(map(FilteredLine, numbers, lines, reasons, strict=True))

    def fit_vector(
        self, text: Text, start: Language = None, *, column: str | None = None, encoding: str | None = None
    ) -> Tensor:
        """The language vector that suits this text best, to pass as `language`. No weight changes."""
        spread = float(np.std(list(get_training_vectors(self.model).values()), axis=0).mean()) or 1.0
        return fit_vector(
            self.model,
            self.tokenizer,
            _read_text(text, column, encoding),
            self.language_vector(start),
            spread,
            self._dtype,
        )

    def nearest_languages(
        self,
        language: str | None = None,
        text: Text | None = None,
        *,
        column: str | None = None,
        encoding: str | None = None,
    ) -> list[Neighbour]:
        """The training languages, nearest first: to a language by its vector, or to a text by its BPC under theirs."""
        if text is not None and language is None:
            return rank_by_text(self.model, self.tokenizer, _read_text(text, column, encoding))
        if text is not None or language is None:
            raise ZslmError("give either a language or a text")
        return rank_by_vector(self.model, self.resolve_code(language))

    def interpolate(
        self,
        text: Text,
        first: str,
        second: str,
        points: int = 11,
        *,
        column: str | None = None,
        encoding: str | None = None,
    ) -> list[tuple[float, float]]:
        """Pairs of the second language's share and the text's BPC, along the line between the two vectors."""
        if not 2 <= points <= MAX_POINTS:
            raise ZslmError(f"the number of points must be from 2 to {MAX_POINTS}, not {points}")
        lines, shares = _read_text(text, column, encoding), np.linspace(0, 1, points).round(6).tolist()
        start, end = (self.language_vector({code: 1.0}) for code in (first, second))
        return [(share, self.score(lines, start.lerp(end, share)).bpc) for share in shares]

    def distill(self, effort: float = 1.0) -> NgramModel:
        """A character n-gram model of this model, whose `score` is hundreds of times faster and less accurate."""
        check_exportable(self.model)
        return distill_ngrams(self.model, self.tokenizer, effort=effort)

    def export(self, path: str | os.PathLike, format: str, overwrite: bool = False, **options: Any) -> None:
        """Write the model for use outside Python, whole or not at all. The result holds the model's text or words.

        Args:
            format: `arpa` writes a file; `keyman` and `web` write a directory.
            options: For `arpa`: `unit`, `order`, `max_ngrams`, `unattested` and `effort`. For `keyman`: `language`,
                `unattested` and `effort`. For `web`: `runtime`.

        Raises:
            ZslmError: If an option is invalid, a dependency is missing, or `path` exists and `overwrite` is not set.
        """
        if format == "keyman":
            options["code"] = self.resolve_code(name) if (name := options.pop("language", None)) else self.language
        export_model(self.model, self.tokenizer, Path(path), format, overwrite, **options)

    def record(self, description: str, bpc: float) -> None:
        """Put a measured result on the model's card."""
        history = self.model.config.provenance or {}
        results = [*history.get("results", []), {"text": clean_line(description), "bpc": round(bpc, 3)}]
        self.model.config.provenance = history | {"results": results}

    def save_pretrained(
        self, save_directory: str | os.PathLike, overwrite: bool = False, push_to_hub: bool = False, **push_options: Any
    ) -> None:
        """Whole or not at all. An existing model is replaced only with `overwrite`."""
        if push_options and not push_to_hub:
            raise TypeError(f"{min(push_options)} is an option of push_to_hub=True")
        save_model(self.model, self.tokenizer, Path(save_directory), overwrite)
        if push_to_hub:
            self.push_to_hub(push_options.pop("repo_id", Path(save_directory).name), **push_options)

    def push_to_hub(self, repo_id: str, private: bool | None = None, **options: Any) -> CommitInfo:
        """In one commit. A model that has learned from your text becomes public only with `private=False`."""
        return self.model.push_to_hub(repo_id, private, tokenizer=self.tokenizer, **options)
