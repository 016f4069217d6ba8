"""The same two sentences in each format that linguists use."""

import io

import docx
import openpyxl
import pytest

from hf_zslm import ZslmError
from hf_zslm.io.reading import read_lines

LINES = ["Mto ni mpana.", "Tunaimba, “usiku”."]
GLOSSES = ["The river is wide.", "We sing at night."]

ELAN = f"""<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT AUTHOR="" DATE="2020-01-01T00:00:00+00:00" FORMAT="3.0" VERSION="3.0"
  xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="EAFv3.0.xsd">
<HEADER MEDIA_FILE="" TIME_UNITS="milliseconds"/>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="ts1" TIME_VALUE="0"/><TIME_SLOT TIME_SLOT_ID="ts2"/>
<TIME_SLOT TIME_SLOT_ID="ts3" TIME_VALUE="900"/></TIME_ORDER>
<TIER LINGUISTIC_TYPE_REF="a" TIER_ID="tx">
<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="ts1" TIME_SLOT_REF2="ts2">
<ANNOTATION_VALUE>{LINES[0]}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>
<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a2" TIME_SLOT_REF1="ts2" TIME_SLOT_REF2="ts3">
<ANNOTATION_VALUE>{LINES[1]}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER LINGUISTIC_TYPE_REF="b" PARENT_REF="tx" TIER_ID="ft">
<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a3" ANNOTATION_REF="a1">
<ANNOTATION_VALUE>{GLOSSES[0]}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>
<TIER LINGUISTIC_TYPE_REF="a" TIER_ID="default"/>
</ANNOTATION_DOCUMENT>"""

ELAN_EXPORT = f"ft\t\t0.0\t0.9\t{GLOSSES[0]}\ntx@A\tA\t0.0\t0.9\t{LINES[0]}\ntx@B\tB\t1.0\t2.5\t{LINES[1]}\n"

FLEX = """<?xml version="1.0" encoding="utf-8"?><document version="2"><interlinear-text>
<item type="title" lang="en">A story</item><paragraphs><paragraph><phrases>
<phrase><item type="txt" lang="swh">Mto ni mpana.</item><item type="segnum" lang="en">1</item>
<item type="gls" lang="en">The river is wide.</item></phrase>
<phrase><words><word><item type="txt" lang="swh">Tunaimba</item>
<morphemes><morph><item type="txt" lang="swh">tu-</item></morph></morphemes>
<item type="gls" lang="en">we.sing</item></word>
<word><item type="punct">,</item></word><word><item type="punct">“</item></word>
<word><item type="txt">usiku</item></word><word><item type="punct">”.</item></word></words></phrase>
</phrases></paragraph></paragraphs></interlinear-text></document>"""

TOOLBOX = r"""\_sh v3.0 400 Text

\id Story
\ref 001
\t Mto   ni
\m m-to  ni
\g river is

\t mpana.
\m m-pana
\f The river is wide.

\ref 002
\t Tunaimba,
“usiku”.
\f We sing at night.
"""

USFM = r"""\id MAT A test
\h Mathayo
\toc1 Injili
\mt1 Injili ya Mathayo
\c 1
\s1 Kichwa
\r (Luka 3:23)
\p
\v 1 \w Mto|lemma="mto"\w* ni\f + \fr 1:1 \ft A note.\f* \nd mpana\nd*.
\v 2 Tunaimba,\x - \xo 1:2 \xt Zab 1:1\x*
\q1 “usiku”.
"""

CONLLU = """# sent_id = 1
# text = Mto ni mpana.
1\tMto\tmto\tNOUN\t_\t_\t0\troot\t_\t_

1-2\tTunaimba\t_\t_\t_\t_\t_\t_\t_\tSpaceAfter=No
1\ttu\t_\t_\t_\t_\t2\tnsubj\t_\t_
2\tnaimba\t_\t_\t_\t_\t0\troot\t_\t_
3\t,\t_\t_\t_\t_\t2\tpunct\t_\t_
4\t“\t_\t_\t_\t_\t2\tpunct\t_\tSpaceAfter=No
5\tusiku\t_\t_\t_\t_\t2\tobl\t_\tSpaceAfter=No
6\t”.\t_\t_\t_\t_\t2\tpunct\t_\t_
"""

SRT = (
    "1\n00:00:01,000 --> 00:00:02,000\n<i>Mto ni</i>\nmpana.\n\n2\n00:00:03,000 --> 00:00:04,000\nTunaimba, “usiku”.\n"
)
VTT = """WEBVTT

NOTE A comment

first
00:01.000 --> 00:02.000 align:start
<v Asha>Mto <00:01.500>ni&nbsp;mpana.</v>

second
00:03.000 --> 00:04.000
<c.loud>Tunaimba,</c> “usiku”.
"""


def make_textgrid():
    text = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'
    text += "xmin = 0\nxmax = 3\ntiers? <exists>\nsize = 2\nitem []:\n"
    for number, (name, values) in enumerate({"speech": [LINES[0], "", LINES[1]], "gloss": [*GLOSSES, ""]}.items(), 1):
        text += f'    item [{number}]:\n        class = "IntervalTier"\n        name = "{name}"\n'
        text += "        xmin = 0\n        xmax = 3\n        intervals: size = 3\n"
        for index, value in enumerate(values):
            text += f"        intervals [{index + 1}]:\n            xmin = {index}\n            xmax = {index + 1}\n"
            text += f'            text = "{value}"\n'
    return text


def save_to_bytes(document):
    document.save(output := io.BytesIO())
    return output.getvalue()


def make_word(with_table):
    document = docx.Document()
    document.sections[0].header.add_paragraph("Draft")
    for line in ["A title"] if with_table else LINES:
        paragraph = document.add_paragraph(line[:4])
        paragraph.add_run(line[4:]).bold = True
    if with_table:
        table = document.add_table(0, 2)
        for values in [("Swahili", "English"), *zip(LINES, GLOSSES, strict=True)]:
            for cell, value in zip(table.add_row().cells, values, strict=True):
                cell.text = value
    return save_to_bytes(document)


def make_workbook():
    workbook = openpyxl.Workbook()
    for row in [["My corpus"], [], ["No", "Swahili", "English"], *zip([1, 2], LINES, GLOSSES, strict=True)]:
        workbook.active.append(row)
    workbook.create_sheet("Notes").append(["Recorded in May."])
    return save_to_bytes(workbook)


# The content, and the columns that select the sentences. Without None among them, the file is ambiguous.
FILES = {
    "a.eaf": (ELAN, ["tx", "1"]),
    "export.txt": (ELAN_EXPORT, ["tx@*"]),
    "front.sfm": ("\\id FRT\n\\mt Title\n" + "".join(f"\\p {line}\n" for line in LINES), [None]),
    "a.flextext": (FLEX, [None]),
    "toolbox.txt": (TOOLBOX, ["t", "\\t"]),
    "41MAT.SFM": (USFM, [None]),
    "a.conllu": (CONLLU, [None]),
    "a.srt": (SRT, [None]),
    "a.vtt": (VTT, [None]),
    "a.TextGrid": (make_textgrid(), ["speech", "1"]),
    "a.docx": (make_word(False), [None]),
    "table.docx": (make_word(True), ["Swahili"]),
    "a.xlsx": (make_workbook(), ["Swahili"]),
}


def read_texts(path, column=None):
    return [line.text for line in read_lines([path], column) if line.text]


@pytest.mark.parametrize("name", FILES)
def test_only_the_sentences_are_read(name, tmp_path):
    content, columns = FILES[name]
    variants = [content]
    if isinstance(content, str):
        variants = [
            content.encode(),
            content.replace("\n", "\r\n").encode("utf-8-sig" if "xml" in content else "utf-16"),
        ]
    for path in (tmp_path / name, tmp_path / "renamed.txt"):
        for variant in variants:
            path.write_bytes(variant)
            assert [read_texts(path, column) for column in columns] == [LINES] * len(columns)
            if None not in columns:
                with pytest.raises(ZslmError, match=r"--column.*(The river is wide|English)"):
                    read_texts(path)


@pytest.mark.parametrize("name", ["a.eaf", "a.flextext", "a.docx", "a.xlsx"])
def test_a_truncated_file_is_named(name, tmp_path, run_failing):
    content = FILES[name][0]
    (tmp_path / name).write_bytes((content.encode() if isinstance(content, str) else content)[:400])
    assert f"{name} is not a valid" in run_failing("extract", tmp_path / name)


def test_a_directory_may_mix_formats(zslm, tmp_path):
    for name, content in {"a.eaf": ELAN, "a.pfsx": "<?xml ?>", "b.srt": SRT, "c.txt": "\n".join(LINES)}.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    assert zslm("extract", tmp_path, "--column", "tx")[1].splitlines() == LINES * 3
