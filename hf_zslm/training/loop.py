"""Maximises the likelihood of the training languages (equation 4), on any number of processes."""

import math
from pathlib import Path

import torch
from accelerate import Accelerator
from tqdm.auto import tqdm

from ..io.errors import ZslmError
from ..model import ZslmForCausalLM
from .batches import PaperBatches, Passages
from .checkpoint import Progress, load_checkpoint, save_checkpoint
from .corpus import TrainingCorpus
from .episodes import Episodes
from .recipe import Recipe
from .step import Learner, Optimization
from .validation import validate

_REPORT_EVERY = 20  # reading the loss makes a GPU wait


def make_batches(
    model: ZslmForCausalLM, corpus: TrainingCorpus, recipe: Recipe, rank: int, ranks: int
) -> Episodes | Passages | PaperBatches:
    if recipe.batching == "episodes":
        return Episodes(corpus.documents, recipe, model.network.conditioning, rank)
    shared = corpus, recipe, model.network.conditioning, model.device, rank
    return PaperBatches(*shared, ranks) if recipe.batching == "paper" else Passages(*shared)


def fit_weights(
    model: ZslmForCausalLM,
    corpus: TrainingCorpus,
    recipe: Recipe,
    accelerator: Accelerator,
    dtype: torch.dtype,
    checkpoint: Path,
    run: str,
    from_scratch: bool,
) -> Progress:
    """Train `model` in place, from the checkpoint if there is one."""
    rank, ranks = accelerator.process_index, accelerator.num_processes
    for name, weight in model.network.named_parameters():
        weight.requires_grad_(not name.startswith("ngram_gate."))  # episodes have no counts, so it is trained later
    settings, factorize = Optimization(**recipe.optimization), from_scratch and model.config.has_attention
    learner = Learner(model.network, settings, dtype, accelerator.prepare_model, factorize)
    batches = make_batches(model, corpus, recipe, rank, ranks)
    progress = load_checkpoint(checkpoint, learner, run) if checkpoint.exists() else Progress(run)
    texts = corpus.validation_lines()
    stops = {math.ceil(batches.steps * (part + 1) / recipe.validations) for part in range(recipe.validations)}
    losses, max_stalled = [], recipe.max_validations_without_improvement
    with tqdm(total=batches.steps, initial=progress.step, desc="training", disable=bool(rank) or None) as bar:
        while progress.step < batches.steps and not 0 < max_stalled <= progress.since_best:
            model.train()
            torch.manual_seed(hash((recipe.seed, rank, progress.step)))  # dropout too depends on the step alone
            batch = batches[progress.step]
            losses.append(learner.step(batch, recipe.rate_at(progress.step, batches.steps)))
            progress.step += 1
            progress.symbols += batch.symbol_count * ranks
            bar.update()
            if len(losses) == _REPORT_EVERY or progress.step in stops:
                bits = float(accelerator.reduce(torch.stack(losses).mean(), "mean")) / math.log(2)
                _check_finite(bits, progress, checkpoint)
                bar.set_postfix(bits=f"{bits:.3f}")
                losses.clear()
            if progress.step in stops:
                bpc = validate(model.eval(), corpus.tokenizer, texts, recipe.validation_characters)
                _check_finite(bpc, progress, checkpoint)
                progress.history.append((progress.step, bpc))
                if max_stalled and not progress.since_best:
                    progress.best = {
                        name: weight.detach().to("cpu", copy=True) for name, weight in learner.weights.items()
                    }
                save_checkpoint(checkpoint, learner, progress)
                if not rank:
                    bar.write(f"step {progress.step}: {bits:.3f} bits a symbol in training, validation BPC {bpc:.3f}")
    learner.load_weights(progress.best)
    model.eval().requires_grad_()
    return progress


def _check_finite(value: float, progress: Progress, checkpoint: Path) -> None:
    if not math.isfinite(value):
        kept = f"The last good checkpoint is {checkpoint}" if checkpoint.exists() else "No checkpoint was written yet"
        raise ZslmError(f"the loss became {value} by step {progress.step}: lower the learning rates. {kept}")
