"""The exports: ARPA against Kneser-Ney, Keyman's list against a frequency list, and the web page against Python."""

import json
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from hf_zslm.evaluation.kneser_ney import KneserNey
from hf_zslm.export.arpa import read_arpa
from hf_zslm.tasks.lexicon import Lexicon

from . import Case
from .completion import WordList, compute_saving, count_words

ROOT = Path(__file__).parents[2]
WORD_COUNT, KEYSTROKE_COUNT = 2000, 100


def measure_arpa(case: Case) -> dict[str, float]:
    with TemporaryDirectory() as directory:
        case.lm.export(Path(directory, "model.arpa"), "arpa")
        ngrams = read_arpa(Path(directory, "model.arpa"))
    return {
        "bpc": ngrams.score(case.test).bpc,
        "bpc_baseline": KneserNey(case.support).bpc(case.test),
    }


def measure_keyman(case: Case) -> dict[str, float]:
    with TemporaryDirectory() as directory:
        case.lm.export(Path(directory, "project"), "keyman", unattested=True)
        rows = Path(directory, "project/source/wordlist.tsv").read_text("utf-8").splitlines()
    weights, lexicon = {word: float(count) for word, count in (row.split("\t") for row in rows)}, Lexicon(case.support)
    counts = count_words(lexicon, case.support)
    lists = {
        "attested": {word: weight for word, weight in weights.items() if word in counts},
        "unattested": weights,
        "attested_baseline": counts,
    }
    figures = {name: compute_saving(lexicon, case.test, WORD_COUNT, WordList(words)) for name, words in lists.items()}
    return figures | {"unattested_baseline": figures["attested_baseline"]}


def run_node(script: str, job: dict, *arguments: object) -> Any:
    command = ["node", str(ROOT / "tests/export" / script), *map(str, arguments)]
    return json.loads(
        subprocess.run(command, input=json.dumps(job), text=True, stdout=subprocess.PIPE, check=True).stdout
    )


def drive_page(site: Path, job: dict) -> Any:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=str(site))) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            return run_node("drive_page.mjs", job, shutil.which("chromium"), f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()


def measure_web(case: Case) -> dict[str, float]:
    text, lines = max(case.test[:10], key=len)[:KEYSTROKE_COUNT], case.test[10:30]
    prefixes = [text[:length] for length in range(len(text))]
    with TemporaryDirectory() as directory:
        case.lm.export(site := Path(directory, "site"), "web", runtime=ROOT / "node_modules/onnxruntime-web")
        size = sum(path.stat().st_size for path in site.iterdir() if not path.name.startswith("ort."))
        found = run_node("run_module.mjs", {"lines": lines, "prefixes": prefixes}, site)
    expected = [[word.text for word in case.lm.complete(prefix, 3)[:1]] for prefix in prefixes]
    firsts = [[word["text"] for word in words[:1]] for words in found["suggestions"]]
    return {
        "difference": 1000 * abs(found["bpc"] - case.lm.score(lines).bpc),
        "agreement": 100 * mean(map(list.__eq__, firsts, expected, strict=True)),
        "size": size / 1e6,
    }
