"""`zslm dataset`."""

from argparse import Namespace

from .common import print_row
lazy from ..data.bible_dataset import build_dataset
lazy from ..data.download import CORPUS_URL
lazy from ..data.publishing import push_dataset
lazy from ..data.text_dataset import build_text_dataset


def run(arguments: Namespace) -> None:
    shared = arguments.languages, arguments.overwrite
    if arguments.texts:
        rows = build_text_dataset(arguments.out, arguments.texts, *shared, arguments.column, arguments.encoding)
        for row in rows:
            print_row(row["code"], f"{row['train_lines']:,} training lines")
    else:
        rows = build_dataset(arguments.out, arguments.corpus, *shared, arguments.url or CORPUS_URL)
    print_row(f"saved {len(rows)} languages to {arguments.out}")
    if arguments.push_to_hub:
        print_row(f"pushed to {push_dataset(arguments.out, arguments.push_to_hub, arguments.private).repo_url}")
