"""One group of timings for `speed.py`, in a fresh process, of whichever hf_zslm is on the path. Prints JSON.

The groups that the older release runs too use only the documented interface.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import hf_zslm

type Figures = dict[str, float]


def measure_seconds(job: Callable[[], object], repeats: int = 1) -> float:
    """The shortest of `repeats` runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_rate(job: Callable[[list[str]], object], lines: list[str], repeats: int = 1) -> float:
    return sum(len(line) + 1 for line in lines) / measure_seconds(lambda: job(lines), repeats)


def time_adapted(texts: dict, model: Path) -> Figures:
    prior, test, matrix = hf_zslm.load(device="cpu"), texts["test"], torch.randn(1536, 1536)
    prior.score(test[:2])
    figures = {"ceiling": 2 * 1536**3 / measure_seconds(lambda: matrix @ matrix, 8) / 1e9}
    figures["score_0"] = measure_rate(prior.score, test, 2)
    adapted: list[hf_zslm.LanguageModel] = []
    figures["adapt"] = measure_seconds(lambda: adapted.append(prior.adapt(texts["support"])))
    (lm,) = adapted
    lm.save_pretrained(model)
    prompt, session, lines = lm.tokenizer("A", return_tensors="pt"), lm.session(), iter(test)
    figures |= {"score_100": measure_rate(lm.score, test, 2), "check": measure_rate(lm.check, test, 2)}
    figures["generate"] = 10 * measure_seconds(
        lambda: lm.model.generate(**prompt, min_new_tokens=100, max_new_tokens=100), 2
    )
    start = time.perf_counter()
    figures["symbol"] = 1000 / sum(len(lm.generate(seed=seed)) + 1 for seed in range(3)) * (time.perf_counter() - start)
    keys = test[0] + " " + test[1]
    start = time.perf_counter()
    for key in keys:
        session.type(key)
        session.words(3)
    figures["keystroke"] = 1000 * (time.perf_counter() - start) / len(keys)
    figures["learn"] = 1000 * measure_seconds(lambda: (lm.learn([next(lines)]), lm.score(["a"])), 5)  # type: ignore[func-returns-value]
    return figures


def time_memory(texts: dict, model: Path, line_count: int) -> Figures:
    lm = hf_zslm.load(model, device="cpu")
    seconds = measure_seconds(lambda: (lm.learn(texts["large"][:line_count]), lm.score(["a"])))  # type: ignore[func-returns-value]
    return {f"fill_{line_count}": seconds, f"score_{line_count}": measure_rate(lm.score, texts["test"])}


def time_new_jobs(texts: dict, model: Path) -> Figures:
    import numpy as np
    from jobs import speech
    from jobs.exports import ROOT, drive_page

    from hf_zslm.evaluation.kneser_ney import KneserNey
    from hf_zslm.export.arpa import read_arpa
    from hf_zslm.io.symbols import encode_lines, split_lines
    from hf_zslm.model.segments import Segments
    from hf_zslm.training.step import BatchLoss, EpisodeBatch, Optimization

    prior, lm, test = hf_zslm.load(device="cpu"), hf_zslm.load(model, device="cpu"), texts["test"]
    figures = {"memory_only": measure_seconds(lambda: prior.adapt(texts["support"], effort=0).score(["a"]), 3)}
    figures["correct"] = len(" ".join(test[:40]).split()) / measure_seconds(lambda: lm.correct(test[:40]))
    transcripts = list(map(speech.normalize_transcript, test[:3]))
    labels = ["", "|", *sorted(set("".join(transcripts)) - {" "})]
    utterances = [speech.simulate_scores(text, labels, np.random.default_rng(0)) for text in transcripts]
    decoder, duration = hf_zslm.CtcDecoder(lm, labels), sum(map(len, utterances)) / speech.FRAMES_PER_SECOND
    figures["decode"] = duration / measure_seconds(lambda: list(map(decoder.decode, utterances)))
    figures["decode_batch"] = duration / measure_seconds(lambda: decoder.decode_batch(utterances))
    figures["identify"] = len(test) / measure_seconds(lambda: hf_zslm.identify(test), 2)
    figures["filter"] = measure_rate(lambda lines: list(lm.make_filter([]).iterate_reasons(lines)), test)
    arpa, site = model.with_name("model.arpa"), model.with_name("site")
    figures["export_arpa"] = measure_seconds(lambda: lm.export(arpa, "arpa"))
    figures["score_arpa"] = measure_rate(read_arpa(arpa).score, texts["large"][:20_000])
    figures["score_kneser_ney"] = measure_rate(KneserNey(texts["support"]).bpc, texts["large"][:20_000])
    figures["export_web"] = measure_seconds(
        lambda: lm.export(site, "web", runtime=ROOT / "node_modules/onnxruntime-web")
    )
    figures["web_keystroke"] = float(np.mean(drive_page(site, {"text": test[0].rpartition(" ")[0] + " "})["times"]))

    segments = Segments.from_lines(split_lines(encode_lines(lm.tokenizer, texts["support"][:60])), share_context=True)
    network, loss = prior.model.network, BatchLoss(prior.model.network, Optimization(0), torch.float32)
    batch = EpisodeBatch(segments, network.conditioning.describe(None)[None])
    figures["train"] = batch.symbol_count / measure_seconds(lambda: loss(batch)[0].backward(), 2)

    def adapt_and_score() -> None:
        prior.adapt(texts["support"][:20]).score(test[:40])

    idle = measure_seconds(adapt_and_score)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            figures["busy"] = measure_seconds(adapt_and_score) / idle
        finally:
            busy.kill()
    return figures | {"operations": 2 * sum(weight.numel() for weight in network.parameters())}


if __name__ == "__main__":
    group, inputs = sys.argv[1], (json.loads(Path(sys.argv[2]).read_bytes()), Path(sys.argv[3]))
    groups = {"adapted": time_adapted, "new": time_new_jobs}
    print(json.dumps(groups[group](*inputs) if group in groups else time_memory(*inputs, int(group))))
