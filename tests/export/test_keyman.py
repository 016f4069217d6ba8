from xml.etree import ElementTree

import pytest
from support import needs_node, run_node

from hf_zslm import ZslmError


def read_weights(directory):
    rows = (directory / "source/wordlist.tsv").read_text("utf-8").splitlines()
    return {word: int(count) for word, count in (row.split("\t") for row in rows)}


def test_unattested_forms_are_listed_only_on_request(adapted, lines, tmp_path):
    adapted.export(tmp_path / "known", "keyman", effort=0.03)
    adapted.export(tmp_path / "more", "keyman", effort=0.03, unattested=True, language="Welsh")
    words = {word.lower() for line in lines[:80] for word in line[:-1].split()}
    assert (
        set(map(str.lower, read_weights(tmp_path / "known")))
        == words
        < set(map(str.lower, read_weights(tmp_path / "more")))
    )
    for name, tag in {"known": "yo", "more": "cy"}.items():
        assert (
            ElementTree.parse(tmp_path / f"{name}/source/zslm.{tag}.words.model.kps").find(".//Language").get("ID")
            == tag
        )


@needs_node
def test_the_real_compiler_builds_the_project(tiny, tmp_path):
    lm = tiny.adapt(["كتب፡al·lot፡</script>፡#سلام፡الكتاب፡جديد፡na'a", "سلام፡كتب፡هذه፡قصير"] * 5, effort=0)
    lm.export(tmp_path, "keyman", effort=0.01)
    model = run_node("compile_keyman.mjs", {}, source := tmp_path / "source/zslm.und.words.model.ts")
    assert (model["messages"], model["weights"]) == ([], read_weights(tmp_path))
    assert {"na'a", "سلام", "al·lot"} <= set(model["weights"])
    assert (model["punctuation"]["insertAfterWord"], model["punctuation"]["isRTL"]) == ("፡", True)
    assert "\\u00b7" in source.read_text()


def test_a_failed_export_leaves_nothing(tiny, tmp_path):
    with pytest.raises(ZslmError, match="keeps no text"):
        tiny.export(tmp_path / "out", "keyman")
    assert not list(tmp_path.iterdir())
