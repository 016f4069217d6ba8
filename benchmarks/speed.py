"""Time every feature, beside an older release, Kneser-Ney and the processor's matrix products, in one run.

git worktree add ../release b94a397
python benchmarks/speed.py --dataset bible --release ../release

Nothing else should run meanwhile. Each group of timings has a process of its own, whose peak memory is recorded.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

from hf_zslm.data.dataset import LanguageDataset

RESULTS = Path(__file__).with_name("results") / "speed.json"
LARGE_LANGUAGES = ("spa", "por", "ita", "fra", "ron")  # joined, since no one Bible has 100,000 verses
# A figure's label and unit. A rate is better when it is higher, and any other figure when it is lower.
ROWS = {
    "ceiling": "Matrix products, GFLOP/s",
    "adapt": "Adapt to 100 lines, s",
    "memory_only": "The same with `effort=0`, and predict, s",
    "score_0": "Score with no memory, characters/s",
    "score_100": "Score with 100 lines in memory, characters/s",
    "score_10000": "Score with 10,000 lines, characters/s",
    "score_100000": "Score with 100,000 lines, characters/s",
    "fill_10000": "Learn 10,000 lines and predict, s",
    "fill_100000": "Learn 100,000 lines and predict, s",
    "10000_memory": "Peak memory with 10,000 lines, MB",
    "100000_memory": "Peak memory with 100,000 lines, MB",
    "learn": "Learn one line and predict, ms",
    "check": "Check, characters/s",
    "filter": "Filter, with its calibration, characters/s",
    "symbol": "One symbol in `lm.generate`, ms",
    "generate": "One symbol in transformers' `generate`, ms",
    "keystroke": "A keystroke with three suggestions, ms",
    "correct": "Correct, words/s",
    "decode": "Decode one utterance, seconds of speech/s",
    "decode_batch": "Decode three at once, seconds of speech/s",
    "identify": "Identify, lines/s",
    "export_arpa": "Export ARPA, s",
    "score_arpa": "Score with it, characters/s",
    "score_kneser_ney": "Score with Kneser-Ney, characters/s",
    "export_web": "Export a web page, s",
    "web_keystroke": "A keystroke on it in Chromium, ms",
    "train": "Training's forward and backward pass, symbols/s",
    "busy": "Slowdown of adapting and scoring beside a busy process, times",
    "complete_command": "`zslm complete`, s",
    "complete_command_memory": "Its peak memory, MB",
    "small_command": "`zslm score`, 50 lines, s",
    "small_command_memory": "Its peak memory, MB",
    "large_command": "`zslm score`, 500 lines, s",
    "large_command_memory": "Its peak memory, MB",
}


def run_python(package: Path, *arguments: object) -> tuple[bytes, float, float]:
    """The output, seconds and peak megabytes of a process that imports hf_zslm from the directory `package`."""
    start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(package.resolve()), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=package, env=environment) as process:
        assert process.stdout is not None
        output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} exited with status {status}")
    return output, time.perf_counter() - start, usage.ru_maxrss / 1024


def summarize(results: dict[str, dict[str, float]]) -> str:
    def format_number(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"

    rows, current = ["| Job | hf_zslm | Release b94a397 | Times better |", "|---|---|---|---|"], results["current"]
    for name, label in ROWS.items():
        own, other = current[name], results["release"].get(name)
        ratio = (
            "" if other is None or name == "ceiling" else f"{own / other if label.endswith('/s') else other / own:.2f}"
        )
        rows.append(f"| {label} | {format_number(own)} | {'' if other is None else format_number(other)} | {ratio} |")
    shares = (
        current[name] * passes * current["operations"] / current["ceiling"] / 1e9
        for name, passes in (("score_100", 1), ("train", 3))
    )
    return "\n".join(
        rows
    ) + "\n\nScoring with 100 lines runs at {:.0%} of the matrix products' rate, and training at {:.0%}.".format(
        *shares
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--release", type=Path, required=True, help="a checkout of the release to compare with")
    options = parser.parse_args()
    dataset, packages = (
        LanguageDataset.open(options.dataset),
        {"current": Path(__file__).parents[1], "release": options.release},
    )
    test, results = dataset.lines("spa", "validation"), {name: dict[str, float]() for name in packages}
    large = list(chain.from_iterable(dataset.lines(code, "train") for code in LARGE_LANGUAGES))[:100_000]
    with tempfile.TemporaryDirectory() as temporary:
        texts, worker = Path(temporary, "texts.json"), Path(__file__).with_name("speed_worker.py").resolve()
        texts.write_text(json.dumps({"support": dataset.lines("spa", "few_shot"), "test": test[:150], "large": large}))
        commands: dict[str, list] = {"complete_command": ["complete", "En el pri"]}
        for name, count in {"small": 50, "large": 500}.items():
            Path(temporary, name).write_text("\n".join(test[:count]), encoding="utf-8")
            commands[f"{name}_command"] = ["score", Path(temporary, name)]
        for group in ("adapted", *commands, "10000", "100000", "new"):
            for name, package in list(packages.items())[: 1 if group == "new" else 2]:
                model = Path(temporary, name)
                if group in commands:
                    _, results[name][group], memory = run_python(
                        package, "-m", "hf_zslm", *commands[group], "--model", model
                    )
                else:
                    output, _, memory = run_python(package, worker, group, texts, model)
                    results[name] |= json.loads(output)
                results[name][f"{group}_memory"] = memory
                RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    print(summarize(results))


if __name__ == "__main__":
    main()
