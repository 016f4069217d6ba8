"""Decode a real acoustic model's output on synthesized speech. It needs the program espeak-ng.

python benchmarks/wav2vec2.py --dataset bible

The acoustic model is English, which the prior has trained on, so this shows the decoder on real scores and is not a
few-shot result. The weights are tuned on other utterances than those measured.
"""

import argparse
import subprocess

import numpy as np
import torch
from jobs.speech import KneserNeyScorer, compute_error_rate, normalize_transcript
from scipy.signal import resample_poly
from transformers import AutoModelForCTC, AutoProcessor

import hf_zslm
from hf_zslm.data.dataset import LanguageDataset

ACOUSTIC_MODEL, TUNING_COUNT, TEST_COUNT = "facebook/wav2vec2-base-960h", 4, 16


def synthesize(text: str) -> np.ndarray:
    """At 16 kHz."""
    wave = subprocess.run(
        ["espeak-ng", "-v", "en-us", "--stdout"], input=text.encode(), capture_output=True, check=True
    ).stdout
    return resample_poly(np.frombuffer(wave[44:], "<i2") / 32768, 16_000, 22_050)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dataset", required=True)
    dataset = LanguageDataset.open(parser.parse_args().dataset)
    support = dataset.lines("eng", "few_shot")
    lines = [line for line in dataset.lines("eng", "test")[::20] if len(line) < 110 and "'" not in line][
        : TUNING_COUNT + TEST_COUNT
    ]
    processor, acoustic = AutoProcessor.from_pretrained(ACOUSTIC_MODEL), AutoModelForCTC.from_pretrained(ACOUSTIC_MODEL)
    with torch.no_grad():
        scores = [
            acoustic(**processor(synthesize(line), sampling_rate=16_000, return_tensors="pt")).logits[0]
            for line in lines
        ]
    labels, expected = (
        processor.tokenizer.get_vocab(),
        [normalize_transcript(line).upper() for line in lines[TUNING_COUNT:]],
    )
    found = {"no language model": [processor.decode(each.argmax(1)) for each in scores[TUNING_COUNT:]]}
    baseline = KneserNeyScorer(list(map(normalize_transcript, support)), [label for label in labels if len(label) == 1])
    for name, lm in {"Kneser-Ney": baseline, "hf_zslm": hf_zslm.load().adapt(support, "eng")}.items():
        decoder = hf_zslm.CtcDecoder(lm, labels)
        decoder.tune(scores[:TUNING_COUNT], lines[:TUNING_COUNT])
        name = f"{name} (weight {decoder.lm_weight}, bonus {decoder.insertion_bonus})"
        found[name] = [each[0].text for each in decoder.decode_batch(scores[TUNING_COUNT:])]
    for name, texts in found.items():
        words = compute_error_rate([text.split() for text in texts], [text.split() for text in expected])
        print(f"{name}: {compute_error_rate(texts, expected):.1f}% character errors, {words:.1f}% word errors")


if __name__ == "__main__":
    main()
