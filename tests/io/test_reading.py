import csv
import gzip
import io
import json
import unicodedata

import pandas
import pyarrow
import pyarrow.parquet
import pytest

from hf_zslm import SAMPLES, ZslmError
from hf_zslm.io import reading
from hf_zslm.io.inputs import iterate_lines
from hf_zslm.io.reading import read_lines

LINES = ["Ça va, l’été?", '"Não", disse ele; NA', "N/A", "007", "=1+1 <s> l'eau"]
TEXT = "\n".join(LINES) + "\n"


def table(delimiter, header=("id", "text"), **options):
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, **options).writerows([header, *enumerate(LINES)])
    return output.getvalue()


def parquet():
    output = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"id": range(6), "text": [*LINES, None]}), output)
    return output.getvalue()


SAME = {
    "bom.txt": TEXT.encode("utf-8-sig"),
    "notepad.txt": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "big-endian.txt": ("\ufeff" + TEXT).encode("utf-16-be"),
    "separators.txt": TEXT.replace("\n", "\u2028", 2).replace("\n", "\u2029", 1).encode(),
    "soft-hyphens.txt": TEXT.replace("dis", "dis\xad").encode(),
    "old-mac.txt": TEXT.replace("\n", "\r").encode(),
    "nfd.txt": unicodedata.normalize("NFD", TEXT).encode(),
    "untidy": ("\n" + TEXT.replace("\n", " \t\n\n").replace(" ", "\u00a0 ")).rstrip().encode(),
    "joined.txt": b"".join((line + "\n").encode("utf-8-sig") for line in LINES),
    "packed.txt.gz": gzip.compress(TEXT.encode()),
    "plain.csv": table(",").encode(),
    "excel.CSV": ("My corpus;\r\n;\r\n" + table(";", ("id", " Text ")) + ";\r\n").encode("utf-8-sig"),
    "titled.tsv": ("Text\n" + table("\t")).encode(),
    "spaced.csv": table(",", quoting=csv.QUOTE_NONNUMERIC).replace(',"', ', "').encode(),
    "one-text-column.csv": table(",", ("id", "sentence")).encode(),
    "numbered.txt": "".join(f"{index}\t{line}\n" for index, line in enumerate(LINES)).encode(),
    "table.txt": table("\t").encode("utf-16"),
    "excel.tsv": table("\t").encode("utf-16"),
    "quoted.tsv": table("\t", quoting=csv.QUOTE_ALL).encode(),
    "unquoted.tsv": ("text\tid\n" + "".join(f"{line}\t1\n" for line in LINES)).encode(),
    "rows.jsonl.gz": gzip.compress("\n\n".join(json.dumps({"text": line}) for line in LINES).encode()),
    "rows.parquet": parquet(),
}


def texts(*sources, **options):
    return [line.text for line in read_lines(sources, **options) if line.text]


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them_read_alike(name, tmp_path):
    (tmp_path / name).write_bytes(SAME[name])
    assert texts(tmp_path / name) == LINES


REFUSED = [
    ("empty.txt", b" \n\n", "is empty"),
    ("empty.csv", b"id,text\n", "is empty"),
    ("a.docx", b"PK\x03\x04", "not a valid Word"),
    ("renamed.txt", b"%PDF-1.7\n", "PDF"),
    ("renamed.txt", b"{\\rtf1 hello}", "Word"),
    ("a.eaf", b"<?xml version='1.0'?>", "ELAN"),
    ("ansi.txt", TEXT.encode("cp1252"), "a line reads .*--encoding"),
    ("polish.txt", "Mówiła, że jutro będzie święto.".encode("cp1250"), "będzie święto.*--encoding"),
    ("koi8.txt", "Дети утром пошли к реке.".encode("koi8-r"), "Дети утром.*--encoding KOI8-R"),
    ("cell.csv", b"id,sentence,type\n1,The river.,text\n2,We sing.,song\n", r"2 'sentence' \(The river.\); 3 'type'"),
    ("export.txt", b"Phrase\tA\t2.8\tThe river.\nPhrase\tA\t5.9\tWe sing.\n", r"--column.* 4 \(The river"),
    ("emoji.jsonl", b'{"text": "a"}\n{"text": "b \\ud83d"}', "line 2 .* surrogate"),
    ("picture.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "media file"),
    (
        "russian.txt",
        "Сегодня хорошая погода, и мы идём гулять в парк.".encode("cp1251"),
        "(?i)--encoding (cp|windows-)1251",
    ),
    ("stray.txt", TEXT.encode() + b"caf\xe9\n", "--encoding"),
    ("cut.gz", gzip.compress(TEXT.encode())[:-12], "gzip"),
    ("commas.csv", b"id,text\n1,a\n2,b, and c\n", "line 3"),
    ("quote.csv", b'id,text\n1,"a\n2,b\n', "line 2"),
    ("twice.csv", b"text,text\na,b\n", "several columns"),
    ("list.json", b'[\n{"text": "a"}]', "JSON Lines"),
    ("nul.jsonl", rb'{"text": "a\u0000"}', "NUL"),
    ("number.jsonl", b'{"text": "a"}\n{"text": 3}', "line 2"),
    ("cut.parquet", parquet()[:200], "damaged Parquet"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=[case[0] for case in REFUSED])
def test_what_cannot_be_read_is_named(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ZslmError, match=cause):
        texts(tmp_path / name)


def test_a_named_encoding_is_used(tiny, tmp_path):
    (tmp_path / "a.txt").write_bytes("Příliš".encode("cp1250"))
    assert texts(tmp_path / "a.txt", encoding="cp1250") == ["Příliš"]
    assert tiny.score(tmp_path / "a.txt", encoding="cp1250") == tiny.score(["Příliš"])
    with pytest.raises(ZslmError, match="unknown encoding"):
        texts(tmp_path / "a.txt", encoding="ansi8")


def test_line_numbers_are_the_files_own(tmp_path):
    (tmp_path / "a.csv").write_text('id,line\n1,"two\nlines"\n\n2,a\u2028b\n', encoding="utf-8")
    found = [(line.number, line.text) for line in read_lines([tmp_path / "a.csv"], "line") if line.text]
    assert found == [(2, "two lines"), (5, "a b")]


def test_directories_and_standard_input(tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    for name, text in {
        "b.txt": "two",
        "a.txt": "one",
        "inner/c.txt": "three",
        ".DS_Store": "\0",
        "blank.txt": "",
    }.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress("fünf".encode("utf-16")))))
    assert texts(tmp_path, "-") == ["one", "two", "three", "fünf"]


def test_a_letter_may_straddle_the_sniffed_head(tmp_path):
    lines = ["a" + "é" * 600_000, "ŋ"]
    (tmp_path / "a.txt").write_text("\n".join(lines), encoding="utf-8")
    assert texts(tmp_path / "a.txt") == lines


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_LINE_LENGTH", 100)
    (tmp_path / "a.txt").write_text("ok\n" + "a" * 1000)
    with pytest.raises(ZslmError, match=r"line 2 .* over the limit"):
        texts(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("content", "column", "expected"),
    [
        (
            'id\ttext\n1\t"She said ""come"", and left."\n2\t"two\nlines"\n',
            None,
            ['She said "come", and left.', "two lines"],
        ),
        ('id\ttext\n1\t"Come\n2\there."\n3\t"Go."\n', None, ['"Come', 'here."', '"Go."']),
        ('id\ttext\n1\t"Yes, we came."\n2\tNo.\n', None, ["Yes, we came.", "No."]),
        ("Phrase\tA\t2.8\tThe river.\nPhrase\tA\t5.9\tWe sing.\n", "4", ["The river.", "We sing."]),
        ("Swahili\tEnglish\nMto ni mpana.\tThe river is wide.\n", "1", ["Mto ni mpana."]),
        ("word\tcount\nmto\t12\nni\t7\n", None, ["mto", "ni"]),
        ("mto 12\nni 7\nusiku 1\n", None, ["mto", "ni", "usiku"]),
        ("     12 mto\n      7 ni\n      1 usiku\n", None, ["mto", "ni", "usiku"]),
        ("Psalm 1\nPsalm 2\nPsalm 3\n", None, ["Psalm 1", "Psalm 2", "Psalm 3"]),
        ("\tIndented, with a comma.\n\tAnd again, too.\n", None, ["Indented, with a comma.", "And again, too."]),
        ("ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ oui\u202f!\n", None, ["ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ oui !"]),
    ],
)
def test_tables_and_word_lists_in_a_text_file(content, column, expected, tmp_path):
    (tmp_path / "a.txt").write_text(content, encoding="utf-8")
    assert texts(tmp_path / "a.txt", column=column) == expected


@pytest.mark.parametrize("encoding", ["cp1250", "cp1252", "cp1257", "mac-roman", "iso8859-14", "cp1251", "koi8-u"])
def test_a_legacy_encoding_is_read_correctly_or_refused(encoding, tmp_path):
    for path in SAMPLES.glob("*.test.txt"):
        lines = [
            line
            for line in path.read_text("utf-8").splitlines()
            if line.encode(encoding, "replace").decode(encoding) == line
        ]
        (tmp_path / "a.txt").write_text("\n".join([*lines, "© 1"]), encoding=encoding)
        try:
            assert texts(tmp_path / "a.txt") == [*lines, "© 1"]
        except ZslmError as error:
            assert "--encoding" in str(error)


@pytest.mark.parametrize("make", [pandas.DataFrame, pyarrow.table])
def test_a_data_frame_is_read_by_its_column(make):
    table = make({"id": [1, 2, 3], "text": ["a b", None, "c"], "gloss": ["x", "y", "z"]})
    assert list(iterate_lines(table)) == list(iterate_lines(table["text"])) == ["a b", "", "c"]
    assert list(iterate_lines(table, "gloss")) == ["x", "y", "z"]


def test_a_directory_reports_what_is_read_and_skipped(zslm, adapted_directory, tmp_path):
    corpus, linked = tmp_path / "corpus", tmp_path / "linked"
    skipped = ["README.md", "Desktop.ini", "a.txt.bak", "a.txt~", "scan.pdf", "story.wav"]
    for directory, names in ((corpus, ["a.txt", *skipped]), (linked, ["b.txt"])):
        directory.mkdir()
        for name in names:
            (directory / name).write_text(f"From {name}")
    for name, target in {"link": linked, "loop": corpus, "model": adapted_directory}.items():
        (corpus / name).symlink_to(target)
    status, output, errors = zslm("extract", corpus)
    assert (status, output) == (0, "From a.txt\nFrom b.txt\n")
    assert all(
        any("skipped" in line and name in line for line in errors.splitlines()) for name in [*skipped, "loop", "model"]
    )
    assert f"read 1 lines from {corpus / 'a.txt'}" in errors
