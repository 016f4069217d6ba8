"""The `zslm` command. Nothing heavy is imported until the arguments have been checked."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from ..io.lines import escape_controls
from .parser import make_parser

INFERENCE_COMMANDS = {"check", "complete", "correct", "decode", "generate", "identify", "rescore", "score"}


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"zslm: {escape_controls(record.getMessage())}", file=sys.stderr)


_HANDLER = _StderrHandler()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    logger = logging.getLogger("hf_zslm")
    logger.setLevel(logging.INFO)
    logger.addHandler(_HANDLER)
    try:
        import_module(f".{arguments.module}", __name__).run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("zslm: interrupted", file=sys.stderr)
        return 130
    except (ValueError, OSError, MemoryError) as error:
        print(f"zslm: error: {escape_controls(_format_error(error))}", file=sys.stderr)
        return 1
    return 0


def run() -> None:
    """The installed command."""
    # Importing torch and transformers makes a million objects that never die. Not searching them for garbage,
    # during the imports and again at exit, saves over a second.
    gc.set_threshold(200_000, 20, 100)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial outputs are removed
    if INFERENCE_COMMANDS.intersection(sys.argv[1:2]):
        # transformers imports torch's compiler, distributed training and SciPy, none of which inference uses. The
        # filter also decides on explicitly lazy imports, so it has to include this package.
        sys.set_lazy_imports_filter(lambda importer, *_: (importer or "").startswith(("transformers.", "hf_zslm")))
        sys.set_lazy_imports("all")
    status = None

    @atexit.register  # before the libraries register theirs, so that it runs after them
    def skip_teardown() -> None:
        if status == 0:  # so the output has been flushed
            os._exit(0)

    status = main()
    sys.exit(status)


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(str(error).split()) or "out of memory"
