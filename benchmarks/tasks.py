"""Measure the users' jobs on the prose benchmark, each beside a baseline that gets the same lines. Repeat to resume.

python benchmarks/tasks.py [--source PROSE] [--jobs correction ...] [--languages test] [--sizes 100 701]
"""

import argparse
from pathlib import Path

import numpy as np
from jobs import Case
from jobs.completion import measure_completion
from jobs.correction import measure_correction, measure_diacritics
from jobs.exports import measure_arpa, measure_keyman, measure_web
from jobs.filtering import measure_filtering
from jobs.speech import measure_speech
from transformers.utils.logging import disable_progress_bar

import hf_zslm
from hf_zslm.data.prose import ProseDataset, select_names
from hf_zslm.evaluation.claims import bootstrap_interval, format_table
from hf_zslm.evaluation.report import Scores, read_scores
from hf_zslm.evaluation.results import Result, add_result
from hf_zslm.scoring.hardware import reuse_freed_memory

RESULTS = Path(__file__).with_name("results") / "tasks.csv"
SIZES = (100, 701)
JOBS = {
    "correction": measure_correction,
    "diacritics": measure_diacritics,
    "completion": measure_completion,
    "speech": measure_speech,
    "filtering": measure_filtering,
    "arpa": measure_arpa,
    "keyman": measure_keyman,
    "web": measure_web,
}
ROWS = {
    "correction.right": "Typos whose first suggestion is right, %",
    "correction.alarms": "Correct words flagged, %",
    "correction.changed": "Correct words changed, %",
    "diacritics.errors": "Word errors after restoring diacritics, %",
    "completion.exact": "Keystrokes saved, %",
    "completion.unmarked": "The same, typed without marks",
    "completion.wrong_key": "The same, with a wrong second key",
    "speech.errors_greedy": "Character errors with no language model, %",
    "speech.errors": "Character errors after CTC decoding, %",
    "filtering.good": "Good lines kept, %",
    "filtering.foreign": "Foreign lines dropped, %",
    "filtering.junk": "Junk lines dropped, %",
    "arpa.bpc": "BPC of the ARPA character model",
    "keyman.attested": "Keystrokes saved by the Keyman list, %",
    "keyman.unattested": "The same, with `--unattested`",
    "web.difference": "Web BPC's distance from Python's, in thousandths",
    "web.agreement": "First suggestions equal to Python's, %",
    "web.size": "Megabytes, less the runtime",
}


def format_mean(values: list[float]) -> str:
    low, high = bootstrap_interval(np.array(values), np.mean) if len(set(values)) > 1 else values[:1] * 2
    digits = 0 if np.mean(values) > 100 else 2 if np.mean(values) < 4 else 1
    return f"{np.mean(values):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def summarize(scores: Scores) -> str:
    """Means over the languages, with 95% bootstrap intervals."""
    rows = []
    for name, label in ROWS.items():
        for size in SIZES:
            if own := list(scores.get(f"{name}@{size}", {}).values()):
                baseline = list(scores.get(f"{name}_baseline@{size}", {}).values())
                rows.append(
                    f"{label} | {size} | {len(own)} | {format_mean(own)} | {(baseline and format_mean(baseline)) or ''}"
                )
    return format_table("Measure | Lines | Languages | hf_zslm | Baseline", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--source", help="a local copy of the prose benchmark")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--languages", nargs="+", default=["test"])
    parser.add_argument("--sizes", nargs="+", type=int, choices=SIZES, default=SIZES)
    parser.add_argument("--models", type=Path, default=Path("runs/prose"), help="where the adapted models are kept")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    prose = ProseDataset.open(options.source, select_names([]))
    disable_progress_bar()
    reuse_freed_memory()
    for size in options.sizes:
        for name in select_names(options.languages):
            support, directory = (
                prose.sample_support(name, size if size < 701 else None),
                options.models / f"{name}-{size}",
            )
            done = {
                setting.partition(".")[0]
                for setting, values in read_scores(options.results).items()
                if name in values and setting.endswith(f"@{size}")
            }
            if not directory.exists():
                hf_zslm.load().adapt(support).save_pretrained(directory)
            # Foreign lines are in the same script, where the benchmark has another language in it.
            others = [other for other in prose.texts if other != name]
            others = [other for other in others if other[4:] == name[4:]] or others
            foreign = [line for other in others for line in prose.lines(other, "test")[100:]]
            case = Case(hf_zslm.load(directory), support, prose.lines(name, "test"), foreign)
            for job in (job for job in options.jobs if job not in done):
                for figure, value in JOBS[job](case).items():
                    add_result(
                        options.results, Result(name, f"{job}.{figure}@{size}", value, f"corpus:{prose.hashes[name]}")
                    )
    print(summarize(read_scores(options.results)))


if __name__ == "__main__":
    main()
