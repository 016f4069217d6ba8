"""Fit the classifier behind `zslm identify`, and measure it. Run it when the shipped weights change.

python benchmarks/train_classifier.py TEXTS BIBLE_DATASET [PROSE]

TEXTS is the training corpus, with a directory for each language. A sixth of its lines are held out, to calibrate on and
to measure. The baseline is multinomial naive Bayes on all 1- to 5-grams of the same lines, at its best smoothing.
"""

import random
import sys
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

import hf_zslm
from hf_zslm.data.dataset import LanguageDataset
from hf_zslm.data.prose import ProseDataset, select_names
from hf_zslm.evaluation.claims import format_table
from hf_zslm.io.lines import batch_lines
from hf_zslm.scoring.hardware import reuse_freed_memory
from hf_zslm.tasks import classifier
from hf_zslm.tasks.classifier import Calibration, NgramTable, compute_features, hash_ngrams
from hf_zslm.tasks.identification import extract_words

MAX_CHARACTERS, NGRAMS_PER_LANGUAGE = 150_000, 4300
PROBE_SNIPPETS, CALIBRATION_SNIPPETS, TEST_LENGTH = 110, 30, 30
UNKNOWN_SHARE = 0.03  # of the calibration examples, whose own language is hidden
type Examples = list[tuple[str, int]]


def read_splits(directory: Path, rng: random.Random) -> list[list[str]]:
    """The training, calibration and test lines."""
    lines = [line for path in sorted(directory.iterdir()) for line in path.read_text("utf-8").split("\n")]
    distinct = sorted(set(map(extract_words, next(batch_lines(rng.sample(lines, len(lines)), MAX_CHARACTERS)))) - {""})
    distinct.sort(key=lambda line: zlib.crc32(line.encode()))
    size = max(1, len(distinct) // 12)
    return [distinct[2 * size :] or distinct, distinct[:size], distinct[size : 2 * size] or distinct]


def sample_snippets(texts: dict[int, list[str]], count: int, low: int, high: int, rng: random.Random) -> Examples:
    examples = []
    for label, lines in texts.items():
        for line in rng.choices(lines, list(map(len, lines)), k=count):
            length = round(low * (high / low) ** rng.random())
            start = line.rfind(" ", 0, rng.randint(0, max(0, len(line) - length))) + 1
            examples.append((line[start : start + length].strip(), label))
    return sorted(examples, key=lambda example: len(example[0].encode()))


def select_ngrams(counts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Sorted keys and quantized weights: for each language, the n-grams that give the most evidence for it."""
    background, keys, weights = np.zeros(1 << classifier.HASH_BITS), [], []
    for hashes, values in counts:
        background[hashes] += values / values.sum() / len(counts)
    for label, (hashes, values) in enumerate(counts):
        evidence = np.log1p(values / values.sum() / (0.05 * background[hashes] + 2e-7))
        best = np.argsort(-(values - 0.5) * evidence)[:NGRAMS_PER_LANGUAGE]
        keys.append(hashes[best] * len(counts) + label)
        weights.append((evidence[best] / classifier.WEIGHT_STEP).round().astype(np.uint8))
    order = np.argsort(np.concatenate(keys))
    return np.concatenate(keys)[order], np.concatenate(weights)[order]


def fit_probe(features: Tensor, labels: Tensor, language_count: int) -> tuple[Tensor, Tensor]:
    center, spread, steps = features.mean(0), features.std(0) + 1e-3, 1800
    layer = torch.nn.Linear(features.shape[1], language_count)
    optimizer = torch.optim.AdamW(layer.parameters(), weight_decay=0.3)
    for step in range(steps):
        optimizer.param_groups[0]["lr"], rows = 5e-3 * (1 - step / steps), torch.randint(len(labels), (384,))
        F.cross_entropy(layer(F.dropout((features[rows] - center) / spread, 0.2)), labels[rows]).backward()
        optimizer.step()
        optimizer.zero_grad()
    weight = layer.weight.detach() / spread
    return weight, layer.bias.detach() - weight @ center


def fit_calibration(inputs: list[Tensor], labels: Tensor, language_count: int) -> Calibration:
    calibration, steps = Calibration(language_count), 1500
    optimizer = torch.optim.Adam(calibration.parameters())
    for step in range(steps):
        optimizer.param_groups[0]["lr"], rows = 0.03 * (1 - step / steps), torch.randint(len(labels), (256,))
        is_unknown = torch.rand(len(rows)) < UNKNOWN_SHARE
        mask = -1e4 * F.one_hot(labels[rows], language_count + 1) * is_unknown[:, None]
        sums, probe, lengths = (part[rows] for part in inputs)
        logits = calibration(sums, (probe + mask[:, :-1]).log_softmax(1), lengths) + mask
        loss = F.cross_entropy(logits, labels[rows].masked_fill(is_unknown, language_count))
        (loss + 0.02 * calibration.language_offsets.var()).backward()
        optimizer.step()
        optimizer.zero_grad()
    return calibration


def compute_baseline_errors(counts: list[tuple[np.ndarray, np.ndarray]], tests: list[Examples]) -> list[float]:
    keys = np.concatenate([hashes * len(counts) + label for label, (hashes, _) in enumerate(counts)])
    order, values = np.argsort(keys), np.concatenate([values for _, values in counts]).astype(np.float32)
    totals, errors = np.array([values.sum() for _, values in counts]), []
    for smoothing in (0.001, 0.01, 0.1):
        table = NgramTable.from_keys(keys[order], np.log1p(values[order] / np.float32(smoothing)), len(counts))
        offsets, row = classifier.ORDER * np.log(smoothing / (totals + smoothing * len(table.hashes))), []
        for examples in tests:
            lines, labels = map(list, zip(*examples, strict=True))
            scores = table.sum_weights(lines).sum(2) + np.array([[len(line) + 1] for line in lines]) * offsets
            row.append(100 * (scores.argmax(1) != labels).mean())
        errors.append(row)
    return np.min(errors, axis=0).tolist()


def main() -> None:
    lm, rng = hf_zslm.load(device="cpu"), random.Random(0)
    codes = lm.model.config.languages or []
    reuse_freed_memory()
    torch.manual_seed(0)
    train, held_out, test = (
        dict(enumerate(split))
        for split in zip(*(read_splits(Path(sys.argv[1], code), rng) for code in codes), strict=True)
    )
    counts = [np.unique(hash_ngrams(lines)[0], return_counts=True) for lines in train.values()]
    keys, weights = select_ngrams(counts)

    def encode_examples(examples: Examples) -> tuple[list[str], Tensor, Tensor]:
        lines = [line for line, _ in examples]
        return lines, compute_features(lm.model, lm.tokenizer, lines), torch.tensor([label for _, label in examples])

    weight, bias = fit_probe(*encode_examples(sample_snippets(train, PROBE_SNIPPETS, 15, 60, rng))[1:], len(codes))
    lines, features, labels = encode_examples(sample_snippets(held_out, CALIBRATION_SNIPPETS, 8, 200, rng))
    sums = NgramTable.from_keys(keys, weights * np.float32(classifier.WEIGHT_STEP), len(codes)).sum_weights(lines)
    inputs = [
        torch.from_numpy(sums),
        F.linear(features, weight, bias),
        torch.tensor([[len(line) + 1.0] for line in lines]),
    ]
    arrays = {name: values.numpy() for name, values in fit_calibration(inputs, labels, len(codes)).state_dict().items()}
    scale = weight.abs().amax(0) / 127
    arrays |= {
        "probe": (weight / scale).round().char().numpy(),
        "probe_scale": scale.numpy(),
        "probe_bias": bias.numpy(),
    }
    steps = np.diff(keys, prepend=0).astype("<u4")[:, None].view(np.uint8).T.copy()
    np.savez_compressed(classifier.CLASSIFIER_FILE, languages=codes, key_steps=steps, weights=weights, **arrays)

    bibles, prose = LanguageDataset.open(sys.argv[2]), ProseDataset.open([*sys.argv, None][3], select_names([]))

    def label_texts(texts: dict[str, list[str]]) -> dict[int, list[str]]:
        return {
            codes.index(code): list(filter(None, map(extract_words, lines[:200])))
            for code, lines in texts.items()
            if code in codes
        }

    texts = {
        "Held-out lines of the corpus": (test, 8),
        "Bible test verses": (label_texts({code: bibles.lines(code, "test") for code in bibles.languages}), 30),
        "Prose, `seen`": (label_texts({name[:3]: prose.lines(name, "test") for name in select_names(["seen"])}), 100),
    }
    tests = [sample_snippets(*pair, TEST_LENGTH, TEST_LENGTH, rng) for pair in texts.values()]
    rows = []
    for name, examples, baseline in zip(texts, tests, compute_baseline_errors(counts, tests), strict=True):
        lines, expected = [line for line, _ in examples], np.array([label for _, label in examples])
        probabilities = (
            classifier.load_classifier().compute_log_probabilities(lm.model, lm.tokenizer, lines).exp().numpy()
        )
        is_right, confidence = probabilities.argmax(1) == expected, probabilities.max(1)
        is_wrong = probabilities[:, :-1].argmax(1) != expected  # the baseline cannot answer "none" either
        gap = np.abs(np.bincount((10 * confidence).astype(int), is_right - confidence)).sum() / len(lines)
        errors = f"{100 * is_wrong.mean():.1f} ± {196 * is_wrong.std() / len(lines) ** 0.5:.1f}"
        cells = baseline, 100 * (probabilities.argmax(1) == len(codes)).mean(), 100 * gap
        rows.append(" | ".join([name, str(len(texts[name][0])), errors, *(f"{cell:.1f}" for cell in cells)]))
    print(format_table("Text | Languages | Errors, % | Naive Bayes | `none`, % | Calibration error, %", rows))
    unseen = hf_zslm.identify([line for name in select_names(["test"]) for line in prose.lines(name, "test")[:40]])
    print(f"`none` for {np.mean([answer.language is None for answer in unseen]):.0%} of lines in unseen languages")


if __name__ == "__main__":
    main()
