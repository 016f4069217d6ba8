"""The commands and their arguments."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from .. import UNIVERSAL, __version__
from ..io.lines import escape_controls

Parser = argparse.ArgumentParser


class _SingleLineErrorParser(Parser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"zslm: error: {escape_controls(message)} (see `{self.prog} --help`)\n")


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def _add_text_arguments(parser: Parser, name: str = "text") -> None:
    parser.add_argument(name, nargs="+", metavar="TEXT", help="files or directories, a sentence to a line; - for stdin")
    _add_text_format_arguments(parser)


def _add_text_format_arguments(parser: Parser) -> None:
    parser.add_argument("--column", help="the name or number of the column, tier or marker with the text")
    parser.add_argument("--encoding", help="needed only if it is not UTF-8 or UTF-16")


def _add_hardware_arguments(parser: Parser) -> None:
    parser.add_argument("--device", default="auto", help="auto (a GPU if there is one), cpu, mps, cuda or cuda:N")
    parser.add_argument("--precision", default="auto", choices=["auto", "float32", "bfloat16", "float16"])


def _add_model_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--model", default=UNIVERSAL, help="a directory or Hub id (default: the shipped universal prior)"
    )
    parser.add_argument("--revision", help="of a model on the Hub")
    _add_hardware_arguments(parser)


def _add_language_arguments(parser: Parser) -> None:
    parser.add_argument("--language", metavar="CODE", help="an ISO 639 code or English name; optional")


def _add_any_language_arguments(parser: Parser) -> None:
    kinds = "an ISO 639 code, an English name, a blend such as eng:0.6,deu:0.4, or a .json file from fit-vector"
    parser.add_argument("--language", metavar="CODE", help=f"{kinds}; optional")


def _add_replace_arguments(parser: Parser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier file of that name")


def _add_json_arguments(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _add_output_arguments(parser: Parser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="the directory to write")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output in that directory")


def _add_visibility_arguments(parser: Parser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--public", dest="private", action="store_const", const=False, help="let anyone download it")
    choice.add_argument("--private", dest="private", action="store_const", const=True, help="as adapted models are")


def _add_push_arguments(parser: Parser) -> None:
    parser.add_argument("--push-to-hub", metavar="REPO", help="after saving, upload to account/name")
    _add_visibility_arguments(parser)


def _add_effort_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--effort", type=float, default=1.0, help="a factor on the training time; 0 only fills the memory"
    )
    parser.add_argument("--seed", type=int, default=0)


def _add_dataset_arguments(parser: Parser, required: bool = True) -> None:
    parser.add_argument("--dataset", required=required, help="a directory or Hub id made by `zslm dataset`")


def _add_recipe_arguments(
    parser: Parser, default: str | None = "default", kinds: str = "default, tiny, cpu, gpu, universal, paper, ostling"
) -> None:
    parser.add_argument("--recipe", default=default, help=f"{kinds}, or a .toml file")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change one of its settings")


def _add_fast_arguments(parser: Parser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--fast", action="store_true", help="for a huge corpus: distil n-grams first, and use those")
    choice.add_argument("--arpa", metavar="FILE", help="the same, with a character model from `zslm export`")


def _add_runs_arguments(parser: Parser) -> None:
    parser.add_argument("--models", default="runs", metavar="DIR", help="where the trained models are kept")
    parser.add_argument(
        "--results", metavar="FILE", help="default: prose.csv, bible77.csv or papers.csv in benchmarks/results"
    )
    parser.add_argument("--folds", nargs="+", type=int, choices=range(4), default=range(4))
    parser.add_argument("--languages", nargs="+", default=[], metavar="CODE", help="score only these")


def make_parser() -> Parser:
    root = _SingleLineErrorParser(prog="zslm", description="A character-level language model for any language.")
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, summary: str, *groups: Callable[[Parser], None]) -> Parser:
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(module=name.replace("-", "_"))
        for group in groups:
            group(parser)
        return parser

    adapt = command(
        "adapt",
        "make a model of your text's language",
        _add_text_arguments,
        _add_output_arguments,
        _add_language_arguments,
        _add_model_arguments,
        _add_push_arguments,
    )
    adapt.add_argument("--test", metavar="TEXT", help="other text, to score before and after")
    adapt.add_argument("--plain-map", action="store_true", help="train the weights alone, and keep no copy of the text")
    _add_effort_arguments(adapt)

    migrate = command("migrate", "move an older model's text and language to the shipped prior", _add_output_arguments)
    migrate.add_argument("--model", required=True, help="the older model's directory or Hub id; it is not changed")
    migrate.add_argument("--revision", help="of a model on the Hub")
    _add_effort_arguments(migrate)
    _add_hardware_arguments(migrate)

    command("extract", "print the lines as every command reads them", _add_text_arguments)

    score = command(
        "score",
        "measure bits per character",
        _add_text_arguments,
        _add_any_language_arguments,
        _add_model_arguments,
        _add_json_arguments,
    )
    _add_fast_arguments(score)
    score.add_argument("--online", action="store_true", help="learn from each character after scoring it")
    score.add_argument("--per-line", action="store_true", help="a figure for each line, scored as if it came first")
    score.add_argument("--exact", action="store_true", help="one float32 pass; the default is within 0.002 BPC of it")

    complete = command(
        "complete",
        "suggest words or characters",
        _add_any_language_arguments,
        _add_model_arguments,
        _add_json_arguments,
    )
    complete.add_argument("prefix", nargs="?", default="")
    complete.add_argument("--count", type=count, default=5)
    complete.add_argument("--characters", action="store_true", help="next characters in place of whole words")

    complete.add_argument("--known-only", action="store_true", help="only words of the model's text and of --word-list")
    complete.add_argument("--word-list", metavar="FILE", help="further attested words")
    complete.add_argument("--blocklist", metavar="FILE", help="words that are never suggested")

    correct = command(
        "correct",
        "print each line with its typos and OCR errors corrected",
        _add_text_arguments,
        _add_language_arguments,
        _add_model_arguments,
        _add_json_arguments,
    )
    correct.add_argument("--only", choices=["diacritics"], help="add missing marks, and change nothing else")
    correct.add_argument(
        "--examples", nargs=2, metavar=("WRONG", "RIGHT"), help="two files: lines with errors, and their corrections"
    )
    correct.add_argument("--count", type=count, default=3, help="suggestions for each edit in --json")

    decode = command("decode", "decode a CTC acoustic model's scores", _add_model_arguments, _add_json_arguments)
    decode.add_argument("scores", nargs="+", metavar="SCORES", help=".npy files of shape [frames, labels]")
    decode.add_argument("--labels", required=True, metavar="FILE", help="a JSON list of labels, or a vocab.json")
    decode.add_argument("--blank-index", type=int, default=0)
    decode.add_argument("--word-delimiter", metavar="LABEL", help="default: a space, | or _")
    decode.add_argument("--lm-weight", type=float, default=argparse.SUPPRESS)
    decode.add_argument("--insertion-bonus", type=float, default=argparse.SUPPRESS)
    decode.add_argument("--beam-width", type=count, default=argparse.SUPPRESS)
    decode.add_argument("--count", type=count, default=1, help="transcripts for each file")
    decode.add_argument("--tune", metavar="TEXT", help="first tune the weights on these transcripts of the first files")

    generate = command("generate", "sample lines of text", _add_any_language_arguments, _add_model_arguments)
    generate.add_argument("prefix", nargs="?", default="")
    generate.add_argument("--count", type=count, default=1)
    generate.add_argument("--length", type=count, default=200, help="the most symbols to add")
    generate.add_argument("--temperature", type=float, default=0.8, help="0 always takes the likeliest")
    generate.add_argument("--seed", type=int)

    check = command(
        "check",
        "find typos and foreign lines",
        _add_text_arguments,
        _add_language_arguments,
        _add_model_arguments,
        _add_json_arguments,
    )
    _add_fast_arguments(check)
    check.add_argument("--top", type=count, help="how many lines to show (default: 20, or 500 in a report)")
    check.add_argument("--html", metavar="FILE", help="write a report")
    check.add_argument("--overwrite", action="store_true", help="replace an earlier report or output")
    check.add_argument("--filter", action="store_true", help="print, unchanged, only the lines that pass")
    check.add_argument("--max-surprise", type=float, help="a fixed limit for --filter, instead of the calibrated tests")
    check.add_argument("--out", metavar="FILE", help="where --filter writes; repeat the command to resume")

    identify = command(
        "identify", "tell each line's language", _add_text_arguments, _add_hardware_arguments, _add_json_arguments
    )
    identify.add_argument("--model", action="append", help="one of your models; repeat it (default: 567 languages)")

    rescore = command(
        "rescore",
        "rank candidate lines after a context",
        _add_text_arguments,
        _add_any_language_arguments,
        _add_model_arguments,
        _add_json_arguments,
    )
    rescore.add_argument("--context", default="", help="the text just before each candidate, last space included")
    rescore.add_argument("--end", action="store_true", help="the candidates end their line")

    languages = command("languages", "list the 77 languages, or those most like a language or a text")
    _add_text_arguments(languages, "--text")
    languages.add_argument("--model", help="compare by this model's vectors (default: typology, or the shipped model)")
    languages.add_argument("--dendrogram", metavar="FILE", help="draw the languages as a tree")
    languages.add_argument("--map", metavar="FILE", help="draw their first two principal components")
    for group in (_add_replace_arguments, _add_hardware_arguments, _add_json_arguments):
        group(languages)
    languages.add_argument("language", nargs="?", help="a code or name")
    languages.add_argument("--count", type=count, default=5)

    vector = command(
        "fit-vector",
        "find a text's language vector",
        _add_text_arguments,
        _add_any_language_arguments,
        _add_model_arguments,
        _add_replace_arguments,
    )
    vector.add_argument("--out", required=True, metavar="FILE", help="a .json file, to give to --language")
    vector.add_argument("--test", metavar="TEXT", help="other text, to score before and after")

    between = command(
        "interpolate",
        "score a text under blends of two languages",
        _add_text_arguments,
        _add_model_arguments,
        _add_json_arguments,
    )
    between.add_argument("--between", nargs=2, required=True, metavar="CODE")
    between.add_argument("--points", type=count, default=11)
    between.add_argument("--plot", metavar="FILE", help="draw the curve")
    _add_replace_arguments(between)

    export = command(
        "export",
        "write a model as ARPA n-grams, a Keyman project or a web page",
        _add_model_arguments,
        _add_replace_arguments,
    )
    export.add_argument("--format", required=True, choices=["arpa", "keyman", "web"])
    export.add_argument("--out", required=True, metavar="PATH", help="a file for arpa, and otherwise a directory")
    export.add_argument("--unit", choices=["character", "word"], help="for arpa (default: character)")
    export.add_argument("--order", type=count, help="for arpa (default: 6 for characters, 3 for words)")
    export.add_argument("--max-ngrams", type=count, help="for arpa (default: 300000)")
    export.add_argument("--unattested", action="store_true", default=None, help="add likely words that the text lacks")
    export.add_argument("--effort", type=float, help="for arpa and keyman: a factor on the time (default: 1)")
    export.add_argument("--language", metavar="CODE", help="for keyman (default: the model's)")
    export.add_argument(
        "--runtime", metavar="DIR", help="for web: a copy of onnxruntime-web, instead of downloading it"
    )

    push = command(
        "push",
        "upload a saved model, or the universal prior, to the Hub",
        _add_model_arguments,
        _add_visibility_arguments,
    )
    push.add_argument("repo", metavar="REPO", help="account/name")

    dataset = command(
        "dataset", "build a dataset of the 77 Bibles, or of your texts", _add_output_arguments, _add_push_arguments
    )
    source = dataset.add_mutually_exclusive_group()
    source.add_argument(
        "--texts", metavar="DIR", help="your texts: a file CODE.txt or a directory CODE for each language"
    )
    _add_text_format_arguments(dataset)
    source.add_argument("--corpus", metavar="DIR", help="a local copy of the XML files, instead of downloading")
    source.add_argument("--url", help="a mirror of the corpus's `bibles` directory")
    dataset.add_argument("--languages", nargs="+", metavar="CODE", help="only these")

    train = command(
        "train",
        "train a prior; repeat to resume",
        _add_dataset_arguments,
        _add_output_arguments,
        _add_recipe_arguments,
        _add_hardware_arguments,
        _add_push_arguments,
    )
    train.add_argument("--fold", type=int, choices=range(4), help="hold this fold's languages out")
    train.add_argument("--languages", nargs="+", metavar="CODE", help="only these")
    train.add_argument("--model", help="start from this model (a directory, a Hub id or `universal`), not from scratch")

    several = command(
        "adapt-languages",
        "make a model for each of several languages of a dataset",
        _add_dataset_arguments,
        _add_model_arguments,
        _add_push_arguments,
    )
    several.add_argument("languages", nargs="+", metavar="CODE")
    several.add_argument("--out", required=True, metavar="DIR", help="gets a directory for each; REPO must hold {code}")
    several.add_argument("--split", default="train", choices=["train", "few_shot"])

    benchmark = command(
        "benchmark", "run the prose or the Bible benchmark; repeat to resume", _add_runs_arguments, _add_model_arguments
    )
    benchmark.add_argument(
        "suite", nargs="?", choices=["prose", "bible"], help="default: bible with --dataset, else prose"
    )
    benchmark.add_argument("--source", help="a local copy or a mirror of the prose text, in place of downloading it")
    _add_dataset_arguments(benchmark, required=False)
    _add_recipe_arguments(benchmark, "cpu")
    benchmark.add_argument(
        "--settings", nargs="+", default=["main"], help="main, curve, ablation, peers, or one of them"
    )
    benchmark.add_argument("--plot", metavar="FILE", help="draw the results")

    reproduce = command(
        "reproduce", "run a paper's experiments; repeat to resume", _add_dataset_arguments, _add_runs_arguments
    )
    reproduce.add_argument("source", choices=["ponti", "ostling"])
    _add_recipe_arguments(
        reproduce, None, "paper-small or ostling-small (the defaults), paper or ostling for the published size"
    )
    reproduce.add_argument("--pictures", metavar="DIR", help="draw the figures there")
    _add_hardware_arguments(reproduce)
    return root
