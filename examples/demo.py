"""Adapt the universal prior to a language that it has never seen, and try the result on unseen paragraphs."""

import sys
import time

from transformers.utils.logging import disable_progress_bar

import hf_zslm
from hf_zslm.data.languages import get_language_name
from hf_zslm.data.udhr import SAMPLE_LANGUAGES
from hf_zslm.evaluation.kneser_ney import KneserNey

code = sys.argv[1] if len(sys.argv) > 1 else "yor"
if code not in SAMPLE_LANGUAGES:
    sys.exit(f"there is no sample for {code}: choose from {', '.join(SAMPLE_LANGUAGES)}")
train, test = ((hf_zslm.SAMPLES / f"{code}{end}").read_text("utf-8").splitlines() for end in (".txt", ".test.txt"))

disable_progress_bar()
universal = hf_zslm.load()
start = time.perf_counter()
adapted = universal.adapt(train, language=code)
print(f"Adapted to {len(train)} lines of {get_language_name(code)} in {time.perf_counter() - start:.1f} s.\n")

print(f"Bits per character on {len(test)} unseen lines (lower is better)")
print(f"  before  {universal.score(test, language=code).bpc:.2f}")
print(f"  after   {adapted.score(test).bpc:.2f}")
print(f"  a Kneser-Ney model of the same lines: {KneserNey(train).bpc(test):.2f}\n")

print("Completions")
for start, line in enumerate(test[:4]):
    *before, word = line.split()[: 5 + 2 * start][-5:]  # many lines begin alike
    prefix = " ".join([*before, word[:1]])
    print(f"  {prefix}…  {', '.join(f'{text} ({share:.0%})' for text, share in adapted.complete(prefix, 3))}")
