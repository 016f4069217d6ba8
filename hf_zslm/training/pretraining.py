"""From a dataset to a prior: the weights, the n-gram gate and the Fisher information."""

import os
from dataclasses import asdict
from pathlib import Path

import torch
from accelerate import Accelerator

from ..io.atomic import MODEL_MARKER, check_output
from ..io.errors import ZslmError
from ..io.models import load_model, save_model
from ..model import ZslmConfig, ZslmForCausalLM, ZslmTokenizer
from ..model.configuration_zslm import FORMAT_VERSION
from ..scoring.hardware import choose_device, choose_precision, reuse_freed_memory
from .checkpoint import hash_weights
from .corpus import TrainingCorpus
from .loop import fit_weights
from .ngram_gate import train_gate
from .prior import estimate_laplace_prior
from .recipe import Recipe
from .validation import validate


def start_processes(device: str) -> Accelerator:
    chosen = choose_device(device)
    if chosen.index is not None:
        os.environ["ACCELERATE_TORCH_DEVICE"] = str(chosen)
    accelerator = Accelerator(cpu=chosen.type == "cpu", mixed_precision="no")
    if accelerator.num_processes != int(os.environ.get("WORLD_SIZE", 1)):
        raise ZslmError("the launcher started several processes, but accelerate joined none: launch with torchrun")
    return accelerator


def _load_initial_model(recipe: Recipe, source: str | Path) -> ZslmForCausalLM:
    model, tokenizer = load_model(source)
    config = model.config
    if config.format_version < FORMAT_VERSION:
        raise ZslmError(f"{source} has format version {config.format_version}: convert it with `zslm migrate` first")
    if config.has_attention != (recipe.batching == "episodes"):
        raise ZslmError(f"the recipe {recipe.name} cannot train {source}, whose architecture is {config.architecture}")
    if len(tokenizer) != len(config.symbols):
        raise ZslmError(f"{source} has added tokens, so train it with transformers' Trainer instead")
    return model


def _reset_adaptation(model: ZslmForCausalLM, languages: list[str]) -> dict:
    """Make `model` a prior for `languages` and its own training languages. Return the provenance that it passes on."""
    config = model.config
    if config.conditioning == "vectors" and (unknown := set(languages) - set(config.languages or ())):
        raise ZslmError(f"the initial model has no language vector for {min(unknown)}")
    known = [*(config.languages or ()), *filter(None, [model.filter_language(config.adapted_language)]), *languages]
    config.languages = list(dict.fromkeys(known))
    config.adapted_language, config.adapted_characters, config.trained_token_count = None, 0, 0
    model.memory.replace(torch.zeros(0))
    history = {"base_model": model.hub_id, "corpus_credit": (config.provenance or {}).get("corpus_credit")}
    model.hub_id = None
    return {key: value for key, value in history.items() if value} | {
        "initial_weights": hash_weights(model.parameters())
    }


def train(
    dataset: str | Path,
    out: str | Path,
    recipe: Recipe,
    fold: int | None = None,
    languages: list[str] | None = None,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
    initial_model: str | Path | None = None,
) -> ZslmForCausalLM:
    """Train, and save to `out`. The same call goes on from the checkpoint beside `out`, if it was stopped.

    With `initial_model`, training starts from its weights, and its architecture replaces the recipe's.
    """
    out = Path(out)
    check_output(out, overwrite, MODEL_MARKER)
    accelerator = start_processes(device)
    dtype = choose_precision(precision, accelerator.device)
    reuse_freed_memory(include_large_buffers=accelerator.device.type == "cpu" and dtype == torch.float32)
    torch.manual_seed(recipe.seed)
    initial = _load_initial_model(recipe, initial_model) if initial_model else None
    tokenizer = ZslmTokenizer.from_symbols((initial.config if initial else ZslmConfig(**recipe.model)).symbols)
    with accelerator.local_main_process_first():
        corpus = TrainingCorpus.open(dataset, tokenizer, fold, languages)
    model = initial or ZslmForCausalLM(ZslmConfig(**recipe.model, languages=corpus.languages))
    inherited = {"personal": True} if corpus.dataset.is_personal or (initial and model.is_personal) else {}
    if initial:
        inherited |= _reset_adaptation(model, corpus.languages)
    model.to(accelerator.device)  # type: ignore[arg-type]

    checkpoint = out.resolve().with_name(f"{out.resolve().name}.checkpoint")
    run = (
        f"recipe {recipe.signature}, corpus {corpus.dataset.content_hash}, fold {fold}, "
        f"languages {'+'.join(languages or ['all'])}, initial weights {inherited.get('initial_weights')}, "
        f"{accelerator.num_processes} processes, {dtype}"
    )
    progress = fit_weights(model, corpus, recipe, accelerator, dtype, checkpoint, run, from_scratch=not initial)
    texts = corpus.validation_lines()
    bpc = validate(model, corpus.tokenizer, texts, recipe.validation_characters)
    # A trained gate reads only probabilities and counts, so it transfers.
    if model.config.has_attention and not initial:
        train_gate(model.network, corpus.documents, recipe)
    # The last bits of a weight are noise, and without them the saved files compress to half the size.
    model.network.half().float()
    model.prior = estimate_laplace_prior(model, corpus.tokenizer, corpus.documents, recipe, distribute=True)

    model.config.provenance = inherited | {
        "recipe": asdict(recipe),
        "signature": recipe.signature,
        "corpus": corpus.dataset.content_hash,
        "fold": fold,
        "steps": progress.step,
        "symbols": progress.symbols,
        "validation_languages": [code for code, _ in texts],
        "validation_bpc": round(bpc, 4),
    }
    if accelerator.is_main_process:
        save_model(model, tokenizer, out, overwrite)
        checkpoint.unlink()
    accelerator.wait_for_everyone()
    return model
