"""Convert a checkpoint of the `universal` recipe's separate implementation into a model directory.

python benchmarks/convert_reference.py CHECKPOINT.safetensors DATASET OUT [--fold 0]

The checkpoint has no n-gram gate and no prior. The gate is copied from the shipped model, and the prior is estimated
on DATASET, less the languages that `--fold` holds out.
"""

import argparse
import json
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

import hf_zslm
from hf_zslm import LanguageModel, ZslmConfig, ZslmForCausalLM
from hf_zslm.training.corpus import TrainingCorpus
from hf_zslm.training.prior import estimate_laplace_prior
from hf_zslm.training.recipe import Recipe
from hf_zslm.training.symbol_features import load_symbol_features

_NAMES = {
    "head.weight": "projection.weight",
    "bias": "head.bias",
    "typology.0.weight": "conditioning.encoder.weight",
    "typology.0.bias": "conditioning.encoder.bias",
    "typology.2.weight": "language.weight",
    "features.weight": "embedding.features",
}


def rename_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {_NAMES.get(name, name): values.float() for name, values in weights.items()}


def convert(checkpoint: Path) -> ZslmForCausalLM:
    with safe_open(checkpoint, "pt") as file:
        shape = json.loads(file.metadata()["config"])
    sizes = {
        "embedding_size": shape["model_size"],
        "hidden_size": shape["hidden_size"],
        "intermediate_size": shape["mlp_size"],
    }
    model = ZslmForCausalLM(ZslmConfig(**Recipe.load("universal").model | sizes)).eval()
    weights, feature_ids = rename_weights(load_file(checkpoint)), torch.from_numpy(load_symbol_features().feature_ids)
    weights["embedding.weight"] = weights.pop("embedding.features")[feature_ids.long()].sum(1)
    if unexpected := model.network.load_state_dict(weights, strict=False).unexpected_keys:
        raise ValueError(f"{checkpoint} has the unknown weight {unexpected[0]}")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("checkpoint", "dataset", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--fold", type=int)
    parser.add_argument("--fisher-lines", type=int, default=800)
    options = parser.parse_args()
    lm = LanguageModel(convert(options.checkpoint))
    lm.model.network.ngram_gate.load_state_dict(hf_zslm.load().model.network.ngram_gate.state_dict())
    corpus = TrainingCorpus.open(options.dataset, lm.tokenizer, options.fold)
    lm.model.config.languages = corpus.languages
    recipe = Recipe.load("universal", [f"fisher_lines={options.fisher_lines}"])
    lm.model.prior = estimate_laplace_prior(lm.model, lm.tokenizer, corpus.documents, recipe)
    lm.save_pretrained(options.out)


if __name__ == "__main__":
    main()
