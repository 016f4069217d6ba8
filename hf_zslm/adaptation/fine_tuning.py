"""For training a model with other code, such as transformers' `Trainer`: the prior's penalty, and a new prior."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from ..data.languages import resolve_language
from ..io.errors import ZslmError
from ..io.inputs import Text, iterate_lines
from ..io.lines import limit_text_size
from ..io.symbols import encode_lines
from ..model import LaplacePrior, ZslmForCausalLM
from ..model.modeling_zslm import compute_summed_loss
from ..training.corpus import Document
from ..training.prior import estimate_laplace_prior
from ..training.recipe import Recipe


def map_loss(model: ZslmForCausalLM, characters: int) -> Callable[..., Tensor]:
    """A `compute_loss_func` for MAP inference on a training set of this many characters."""
    prior = model.prior
    if prior is None:
        raise ZslmError("this model has no prior.safetensors, so there is no penalty to add")

    def loss(outputs: Any, labels: Tensor, num_items_in_batch: Tensor | int | None = None) -> Tensor:
        total, count = compute_summed_loss(outputs.logits, labels, labels != -100)
        # Each symbol carries its share of the penalty, so accumulating gradients does not multiply it.
        return (total + count * prior.penalty(model) / characters) / (num_items_in_batch or count)

    return loss


def estimate_prior(
    model: Any,
    text: Text | Mapping[str, Text],
    *,
    line_count: int = 200,
    column: str | None = None,
    encoding: str | None = None,
    seed: int = 0,
) -> LaplacePrior:
    """Estimate a Laplace prior around the present weights of `model`, which is not changed.

    Args:
        model: A trained `ZslmForCausalLM` or `LanguageModel`.
        text: Text like the model's training text: anything that `adapt` takes, a dataset with a `language` column, or
            a mapping from language codes to texts.
        line_count: The number of sampled lines whose gradients make the Fisher information.
        column: The column of a table that holds the text.
        encoding: The encoding of a file, if it is not UTF-8 or UTF-16.
        seed: The seed of that sample.

    Returns:
        The prior, to assign to `model.prior`.

    Raises:
        ZslmError: If `text` is empty or `line_count` is not positive.
    """
    model = (model if isinstance(model, ZslmForCausalLM) else model.model).fork().eval()
    tokenizer, known = model.make_tokenizer(), [model.config.adapted_language, *(model.config.languages or ())]
    lines_by_code: dict[str | None, list[str]] = defaultdict(list)
    if "language" in (getattr(text, "column_names", None) or ()):
        for code, line in zip(text["language"], limit_text_size(iterate_lines(text, column)), strict=True):  # type: ignore[index, arg-type]
            lines_by_code[code].append(line)
    else:
        for code, part in text.items() if isinstance(text, Mapping) else [(model.config.adapted_language, text)]:
            lines_by_code[code] += limit_text_size(iterate_lines(part, column, encoding))
    documents = [
        Document(
            model.filter_language(code and resolve_language(code, known)), encode_lines(tokenizer, filter(None, lines))
        )
        for code, lines in lines_by_code.items()
        if any(lines)
    ]
    if not documents or line_count < 1:
        raise ZslmError(f"estimate_prior needs some text and a line_count of at least 1; got line_count={line_count}")
    recipe = Recipe.load("default", ["augmented_share=0.0", f"fisher_lines={line_count}", f"seed={seed}"])
    return estimate_laplace_prior(model, tokenizer, documents, recipe)
