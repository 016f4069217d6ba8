"""Bits per character as an `evaluate` metric, for any causal language model."""

import os
from typing import Any

import datasets
import evaluate
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from ..io.errors import ZslmError
from ..io.inputs import iterate_lines
from ..language_model import LanguageModel, load
from ..model import ZslmConfig, ZslmForCausalLM
from ..scoring.causal import score_causal
from ..scoring.hardware import choose_device
from ..scoring.score import Score, align_scores

_INPUTS = """
Args:
    predictions: The lines of text.
    model: A causal language model or an `hf_zslm.LanguageModel`, or the directory or Hub id of one.
    model_id: The same, under the name that the perplexity metric uses.
    tokenizer: Needed only with another package's model object that does not know where it was loaded from.
    language: For hf_zslm models.
    per_line: Score each line alone, not as one stream, and list the lines' figures.
    batch_size, device: These change only the speed.
Returns:
    bpc, bits and characters; with `per_line`, also lines.
"""


class BitsPerCharacter(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Total bits, divided by the text's NFC code points plus one for each line.",
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features({"predictions": datasets.Value("string")}),
        )

    def _compute(
        self,
        predictions: list[str],
        model: Any = None,
        model_id: str | None = None,
        tokenizer: Any = None,
        language: str | None = None,
        per_line: bool = False,
        batch_size: int = 4,
        device: str = "auto",
    ) -> dict[str, Any]:
        model = model_id if model is None else model
        if model is None or batch_size < 1:
            raise ZslmError("pass a model or its id as `model`, and a batch size of 1 or more")
        if isinstance(model, str | os.PathLike):
            ours = isinstance(AutoConfig.from_pretrained(model), ZslmConfig)
            model = (
                load(model, device) if ours else AutoModelForCausalLM.from_pretrained(model).to(choose_device(device))
            )
        network = model.model if isinstance(model, LanguageModel) else model
        training = network.training
        try:
            score = _score(model, tokenizer, list(iterate_lines(predictions)), language, per_line, batch_size)
        finally:
            network.train(training)
        lines = {"lines": [line.bpc for line in score.lines]} if per_line else {}
        return {**score.figures, **lines}


def _score(model: Any, tokenizer: Any, lines: list[str], language: str | None, per_line: bool, batch: int) -> Score:
    if isinstance(model, ZslmForCausalLM):
        model = LanguageModel(model, tokenizer)
    if isinstance(model, LanguageModel):
        return model.score(lines, language, per_line=per_line)
    if not any(lines):
        raise ZslmError("there is no text to score")
    tokenizer = tokenizer or AutoTokenizer.from_pretrained(model.name_or_path)
    score = score_causal(model.eval(), tokenizer, list(filter(None, lines)), per_line, batch)
    return Score.total(align_scores(lines, iter(score.lines)), keep=True) if per_line else score
